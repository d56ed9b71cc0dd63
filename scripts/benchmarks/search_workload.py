"""The collection and queries of the search benchmarks, with exact results to compare against."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import faiss
import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Codes, Floats, Ids
from facesearch.core.fit import fit_classifier
from facesearch.core.pool import Classifier, Pool
from facesearch.core.starter import make_starter_pool
from facesearch.services.recognition.packs import load_pack
from scripts.benchmarks.synthetic_faces import iter_padded_batches, load_features

EXAMPLE_COUNT = 3
EXACT_RESULT_COUNT = 100
TARGET_RECALL = 0.99
_MAX_QUERIES = 400
# Faces embedded per step of a brute-force search. It bounds memory.
_EMBEDDING_BATCH_SIZE = 4096


@dataclass(frozen=True, eq=False)
class SearchWorkload:
    """A collection of real faces padded with synthetic ones, and queries for real people.

    A face's id is its row number, so the real faces have the lowest ids.
    """

    pool: Pool
    real_features: Floats  # (real faces, dimension)
    real_labels: Ids  # (real faces,)
    size: int  # real and synthetic faces
    examples: Floats  # (queries, EXAMPLE_COUNT, dimension): not in the collection

    @classmethod
    def from_file(cls, path: Path, pack: str, size: int) -> Self:
        features, labels = load_features(path)
        query_labels = np.flatnonzero(np.bincount(labels) > EXAMPLE_COUNT)[:_MAX_QUERIES]
        rows = np.array([np.flatnonzero(labels == label)[:EXAMPLE_COUNT] for label in query_labels])
        gallery = np.delete(features, rows.ravel(), axis=0), np.delete(labels, rows.ravel())
        return cls(make_starter_pool(load_pack(pack).basis), *gallery, size, features[rows])

    def iter_feature_batches(self) -> Iterator[Floats]:
        for features, _ in iter_padded_batches(self.real_features, self.real_labels, self.size):
            yield features

    def iter_batches_with_ids(self) -> Iterator[tuple[Ids, Floats]]:
        start = 0
        for features in self.iter_feature_batches():
            yield np.arange(start, start + len(features)), features
            start += len(features)

    def rank_by_weights(self, weights: Floats) -> tuple[Floats, Ids]:
        """Return the exact top scores, without bias, and ids for (queries, stumps) `weights`."""
        embeddings = (
            self.pool.decode_outputs(self.pool.encode(features))
            for batch in self.iter_feature_batches()
            for features in sliced(batch, _EMBEDDING_BATCH_SIZE)
        )
        return search_brute_force(weights, embeddings, faiss.METRIC_INNER_PRODUCT)

    @cached_property
    def codes(self) -> Codes:
        return np.concatenate([self.pool.encode(batch) for batch in self.iter_feature_batches()])

    @cached_property
    def classifiers(self) -> list[Classifier]:
        return [fit_classifier(self.pool, examples, examples[:0]) for examples in self.examples]

    @cached_property
    def exact_results(self) -> tuple[Floats, Ids]:
        """The top scores and ids of each classifier, of shape (queries, EXACT_RESULT_COUNT)."""
        weights = np.array([classifier.weights for classifier in self.classifiers], np.float32)
        scores, ids = self.rank_by_weights(weights)
        return scores + [[classifier.bias] for classifier in self.classifiers], ids

    @cached_property
    def match_thresholds(self) -> Floats:
        """For each query, the lowest threshold that excludes every synthetic impostor."""
        scores, ids = self.exact_results
        return np.where(ids >= len(self.real_features), scores, scores[:, -1:]).max(axis=1) + 1e-4


def search_brute_force(
    queries: Floats, batches: Iterable[Floats], metric: int
) -> tuple[Floats, Ids]:
    """Return each query's best EXACT_RESULT_COUNT scores and row numbers across `batches`."""
    keep_max = metric == faiss.METRIC_INNER_PRODUCT
    heap = faiss.ResultHeap(len(queries), EXACT_RESULT_COUNT, keep_max=keep_max)
    start = 0
    for batch in batches:
        scores, rows = faiss.knn(queries, batch, min(EXACT_RESULT_COUNT, len(batch)), metric)
        heap.add_result(scores, rows + start)
        start += len(batch)
    heap.finalize()
    return heap.D, heap.I


def compute_recall(actual_ids: Sequence[Ids], expected_ids: Sequence[Ids]) -> float:
    """Return the share of `expected_ids` in `actual_ids`. Both have one array per query."""
    pairs = zip(expected_ids, actual_ids, strict=True)
    return float(np.concatenate([np.isin(expected, actual) for expected, actual in pairs]).mean())
