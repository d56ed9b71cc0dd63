"""Measurement of each search method's accuracy and latency on a common set of queries."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from facesearch.core import metrics
from facesearch.core.arrays import Floats, Ids
from facesearch.core.embedding import embed_classifier, embed_faces, flatten_classifier
from facesearch.core.labels import sample_query_rows
from facesearch.core.pca import Pca
from facesearch.core.pool import Classifier
from facesearch.evaluation.gallery import Gallery
from facesearch.index.options import IndexOptions

_REDUCED_SIZES = (100, 200, 500)  # the first paper's PCA dimensions and truncated stump counts
_ACCURACY_K = 1000  # the service's maximum page size
_LATENCY_K = 20  # the service's default page size
_TIMED_QUERY_COUNT = 50
_MAX_EXAMPLE_QUERIES = 10_000
_MAX_PCA_FACES = 20_000
_CURVE_POINT_COUNT = 60

Search = Callable[[int, int], Ids]  # (query index, k) -> gallery rows by descending score
MethodResult = dict[str, Any]  # one entry of `methods` in report.json


@dataclass(frozen=True, eq=False)
class RetrievalTask:
    """A gallery and its queries. Query q should retrieve the faces labelled `query_labels[q]`."""

    features: Floats  # (n, dimension)
    labels: Ids  # (n,)
    query_labels: Ids  # (queries,)
    query_rows: Ids | None = None  # (queries,) if each query is itself a face of the gallery

    def evaluate_search(self, name: str, search: Search) -> MethodResult:
        query_ranks = [self._run_query(search, index) for index in range(len(self.query_labels))]
        grid = np.geomspace(1, min(_ACCURACY_K, len(self.labels)), _CURVE_POINT_COUNT)
        cutoffs = np.unique(grid.round()).astype(np.int64)
        precision, recall = metrics.compute_precision_recall(query_ranks, cutoffs)
        return {
            "name": name,
            "map": metrics.compute_mean_average_precision(query_ranks),
            "top1": metrics.compute_top_k_accuracy(query_ranks, 1),
            "top5": metrics.compute_top_k_accuracy(query_ranks, 5),
            "ms": self._measure_median_ms(search),
            "queries": len(query_ranks),
            "curve": {"precision": precision.tolist(), "recall": recall.tolist()},
        }

    def _run_query(self, search: Search, query_index: int) -> Floats:
        """Return the ranks of the query's relevant faces."""
        relevant = self.labels == self.query_labels[query_index]
        result_rows = search(query_index, max(_ACCURACY_K, 2 * int(relevant.sum())))
        if self.query_rows is not None:
            relevant[self.query_rows[query_index]] = False
            result_rows = result_rows[result_rows != self.query_rows[query_index]]
        return metrics.compute_result_ranks(result_rows, relevant)

    def _measure_median_ms(self, search: Search) -> float:
        durations = []
        for index in range(_TIMED_QUERY_COUNT):
            start = time.perf_counter()
            search(index % len(self.query_labels), _LATENCY_K)
            durations.append(time.perf_counter() - start)
        return 1000 * float(np.median(durations))


def evaluate_brute_force(
    task: RetrievalTask, classifiers: Sequence[Classifier], name: str
) -> MethodResult:
    """Evaluate the first paper's equation 7 on every face, with precomputed embeddings."""
    pool = classifiers[0].pool
    embedded = embed_faces(pool, pool.encode(task.features))
    queries = [flatten_classifier(classifier).astype(np.float32) for classifier in classifiers]
    return task.evaluate_search(name, lambda index, k: _select_top_k(embedded @ queries[index], k))


def evaluate_distance_filter(
    task: RetrievalTask, classifiers: Sequence[Classifier], dimensions: int
) -> MethodResult:
    """Evaluate the first paper's filter: Euclidean distance after a plain PCA of the embedding."""
    pool = classifiers[0].pool
    embedded = embed_faces(pool, pool.encode(task.features))
    pca = Pca.fit(embedded[:: len(embedded) // _MAX_PCA_FACES + 1], dimensions)
    queries = pca.project(np.array([embed_classifier(classifier) for classifier in classifiers]))
    search = make_euclidean_search(pca.project(embedded), queries)
    return task.evaluate_search(f"distance-{dimensions}", search)


def evaluate_classifier_methods(
    task: RetrievalTask,
    classifiers: Sequence[Classifier],
    truncate_classifiers: Callable[[int], Sequence[Classifier]],
) -> Iterator[MethodResult]:
    """Evaluate brute force, each index kind, and `truncate_classifiers(max_stumps)`."""

    def evaluate_index(name: str, options: IndexOptions) -> MethodResult:
        gallery = Gallery.build(classifiers[0].pool, task.features, options)
        is_pca = options.kind == "pca"
        search = gallery.search_without_rescoring if is_pca else gallery.search_by_classifier
        return task.evaluate_search(name, lambda index, k: search(classifiers[index], k))

    yield evaluate_brute_force(task, classifiers, "brute-force")
    yield evaluate_index("scan", IndexOptions("scan"))
    yield evaluate_index("coarse-to-fine", IndexOptions("coarse-to-fine"))
    for size in _REDUCED_SIZES:
        yield evaluate_index(f"pca-{size}", IndexOptions("pca", dimensions=size, refine=0))
    for size in _REDUCED_SIZES:
        yield evaluate_brute_force(task, truncate_classifiers(size), f"truncated-{size}")


def evaluate_example_methods(gallery: Gallery, labels: Ids) -> Iterator[MethodResult]:
    """Evaluate leave-one-out search by example, by brute force and with the index of `gallery`."""
    features = gallery.features.rows
    rows = sample_query_rows(labels, _MAX_EXAMPLE_QUERIES)
    task = RetrievalTask(features, labels, labels[rows], rows)
    yield task.evaluate_search("by-example", make_euclidean_search(features, features[rows]))
    yield task.evaluate_search(
        "by-example-coarse-to-fine", lambda index, k: gallery.search_by_example(rows[index], k)
    )


def make_euclidean_search(features: Floats, probes: Floats) -> Search:
    """Return a brute-force search of `features` in which query q is the vector `probes[q]`."""
    half_squared_norms = np.square(features).sum(axis=1) / 2
    return lambda index, k: _select_top_k(features @ probes[index] - half_squared_norms, k)


def add_speedups(results: Sequence[MethodResult]) -> list[MethodResult]:
    """Add each method's `speedup` over the first, which is brute force."""
    return [result | {"speedup": results[0]["ms"] / result["ms"]} for result in results]


def _select_top_k(scores: Floats, k: int) -> Ids:
    rows = np.argpartition(scores, -min(k, len(scores)))[-k:]
    return rows[np.argsort(-scores[rows])]
