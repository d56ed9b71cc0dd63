"""Measure speed, recall, memory and build time of each index kind, against brute force and HNSW.

    python -m scripts.benchmarks.index FEATURES.npz [--pack PACK] [--size N] [--hnsw DIRECTORY]

Queries run sequentially on one core, and are measured in CPU time, including exact rescoring.
"""

import hashlib
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from more_itertools import consume
from threadpoolctl import threadpool_limits

from facesearch.core.arrays import Floats, Ids
from facesearch.index.index import Index
from facesearch.index.ivf.calibration import ProbeSettings
from facesearch.index.ivf.searcher import IvfSearcher
from facesearch.index.options import IndexOptions
from facesearch.index.snapshot import read_snapshot, write_snapshot
from facesearch.services.search.ranking import get_initial_candidate_count
from scripts.benchmarks.search_workload import (
    EXACT_RESULT_COUNT,
    TARGET_RECALL,
    SearchWorkload,
    compute_recall,
    search_brute_force,
)
from scripts.benchmarks.synthetic_faces import create_features_parser

# Brute force is timed on this many faces and scaled up. Their 1.5 GB exceed any CPU cache.
BRUTE_FORCE_FACES = 200_000
HNSW_LINKS = 16
HNSW_EF_SEARCH_VALUES = [100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200, 4800, 6400]
COLUMNS = ["Method", "Search", "ms", "Speed-up", "Recall", "Bytes/face", "Build s", "Load s"]


def measure_cpu_time(call: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `call` and its CPU seconds."""
    start = time.process_time()
    return call(), time.process_time() - start


def run_queries(search: Callable[[int], Ids], query_count: int) -> tuple[list[Ids], float]:
    """Return the result ids of each query, and the mean CPU ms in the faster of two rounds."""
    rounds = [
        measure_cpu_time(lambda: [search(query) for query in range(query_count)]) for _ in range(2)
    ]
    return rounds[0][0], 1000 * min(seconds for _, seconds in rounds) / query_count


def search_and_rescore(
    workload: SearchWorkload, index: Index, k: int, min_scores: Floats, query: int
) -> Ids:
    """Return the top `k` ids as the service does: rescore candidates until the result is exact."""
    # The copy drops the classifier's cached tables, so that computing them is timed.
    classifier, min_score = replace(workload.classifiers[query]), min_scores[query]
    candidate_count = get_initial_candidate_count(k)
    while True:
        ids, scores, error_bound, is_complete = index.search(classifier, candidate_count, min_score)
        if len(ids) > k:
            ids = ids[scores >= scores[k - 1] - 2 * error_bound]
        exact_scores = classifier.score(workload.codes[ids])
        top_rows = np.argsort(-exact_scores)[:k]
        if is_complete or exact_scores[top_rows[-1]] >= scores[-1] + error_bound:
            return ids[top_rows[exact_scores[top_rows] >= min_score]]
        candidate_count *= 4


def measure_brute_force_ms(workload: SearchWorkload) -> float:
    embeddings = workload.pool.decode_outputs(workload.codes[:BRUTE_FORCE_FACES])

    def search_top_faces(query: int) -> Ids:
        scores = embeddings @ workload.classifiers[query].weights.astype(np.float32)
        return np.argpartition(scores, -EXACT_RESULT_COUNT)[-EXACT_RESULT_COUNT:]

    return run_queries(search_top_faces, 5)[1] * workload.size / len(embeddings)


def measure_index(workload: SearchWorkload, kind: Any) -> Iterator[list[Any]]:
    options = IndexOptions(kind)
    # The build generates the synthetic faces as it reads them, so that time is subtracted.
    _, generation_seconds = measure_cpu_time(lambda: consume(workload.iter_batches_with_ids()))
    batches = workload.iter_batches_with_ids()
    index, build_seconds = measure_cpu_time(
        lambda: Index.build(workload.pool, options, batches).compact()
    )
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "index")
        write_snapshot(path, index, {})
        _, load_seconds = measure_cpu_time(partial(read_snapshot, path, workload.pool, options))
    costs = [index.nbytes / workload.size, build_seconds - generation_seconds, load_seconds]
    scores, ids = workload.exact_results
    is_match = scores >= workload.match_thresholds[:, None]
    match_ids = [row[mask][:20] for row, mask in zip(ids, is_match, strict=True)]
    no_min_scores = np.full(len(ids), -math.inf)
    searches = [
        (index, "top 10", 10, no_min_scores, ids[:, :10]),
        (index, "top 100", EXACT_RESULT_COUNT, no_min_scores, ids),
        (index, "matches, up to 20", 20, workload.match_thresholds, match_ids),
    ]
    if isinstance(index.main_segment.searcher, IvfSearcher):
        tuned = minimize_probes(workload, index, index.main_segment.searcher)
        searches.append((tuned, "top 10, tuned to target recall", 10, no_min_scores, ids[:, :10]))
    for search_index, label, k, min_scores, expected_ids in searches:
        search = partial(search_and_rescore, workload, search_index, k, min_scores)
        actual_ids, ms = run_queries(search, len(ids))
        recall = compute_recall(actual_ids, expected_ids)
        yield [format_index_name(search_index), label, ms, recall, *costs]


def format_index_name(index: Index) -> str:
    description = index.describe()
    if "cells" not in description:
        return str(description["in_use"])
    return "{in_use}, {probes} of {cells} cells ({match_probes} for matches)".format(**description)


def minimize_probes(workload: SearchWorkload, index: Index, searcher: IvfSearcher) -> Index:
    """Return `index` with the fewest probes that reach TARGET_RECALL on the workload's queries."""
    cell_of_row = searcher.prefilter.lists.extract_assignments()
    required_probes = []  # for each exact top-10 result, the probe count that reaches its cell
    for classifier, top_rows in zip(workload.classifiers, workload.exact_results[1], strict=True):
        probe_order = searcher.quantizer.rank_cells(classifier)[0]
        required_probes.append(probe_order.argsort()[cell_of_row[top_rows[:10]]] + 1)
    probes = int(np.quantile(required_probes, TARGET_RECALL, method="higher"))
    tuned = replace(searcher, probes=ProbeSettings(probes, probes))
    return replace(index, segments=(replace(index.main_segment, searcher=tuned),))


def measure_hnsw(workload: SearchWorkload, cache_directory: Path) -> list[Any]:
    """Measure FAISS HNSW, queried with the examples' mean, at the lowest ef for TARGET_RECALL."""
    faces = np.concatenate(list(workload.iter_feature_batches()))
    graph_path = cache_directory / f"{hashlib.sha256(faces).hexdigest()[:16]}.hnsw"
    build_time_path = graph_path.with_suffix(".json")
    if not build_time_path.exists():
        graph = faiss.IndexHNSWFlat(faces.shape[1], HNSW_LINKS)
        _, seconds = measure_cpu_time(partial(graph.add, faces))
        cache_directory.mkdir(parents=True, exist_ok=True)
        faiss.write_index(graph, str(graph_path))
        build_time_path.write_text(json.dumps({"seconds": seconds}))
    graph, load_seconds = measure_cpu_time(partial(faiss.read_index, str(graph_path)))
    means = workload.examples.mean(axis=1)
    expected_ids = search_brute_force(means, [faces], faiss.METRIC_L2)[1][:, :10]
    for ef_search in HNSW_EF_SEARCH_VALUES:
        graph.hnsw.efSearch = ef_search
        if compute_recall(graph.search(means, 10)[1], expected_ids) >= TARGET_RECALL:
            break
    actual_ids, ms = run_queries(lambda query: graph.search(means[query, None], 10)[1], len(means))
    build_seconds = json.loads(build_time_path.read_text())["seconds"]
    costs = [graph_path.stat().st_size / workload.size, build_seconds]
    name = f"FAISS HNSW, M {HNSW_LINKS}, ef {ef_search}"
    return [name, "top 10", ms, compute_recall(actual_ids, expected_ids), *costs, load_seconds]


def print_row(row: list[Any], brute_force_ms: float) -> None:
    name, search, ms, measured_recall, bytes_per_face, build_seconds, load_seconds = row
    speed = f"{ms:.2f} | {brute_force_ms / ms:.0f}"
    costs = f"{bytes_per_face:.1f} | {build_seconds:.1f} | {load_seconds:.2f}"
    print(f"| {name} | {search} | {speed} | {measured_recall:.4f} | {costs} |", flush=True)


def main() -> None:
    parser = create_features_parser(__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--kinds", nargs="*", default=["scan", "coarse-to-fine"])
    parser.add_argument(
        "--hnsw", type=Path, help="also run HNSW, and cache its graph in this directory"
    )
    arguments = parser.parse_args()
    workload = SearchWorkload.from_file(arguments.features, arguments.pack, arguments.size)
    brute_force_ms = measure_brute_force_ms(workload)
    real_count, query_count = len(workload.real_features), len(workload.examples)
    print(f"{workload.size:,} faces, {real_count:,} of them real; {query_count} queries\n")
    print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
    embedding_bytes = 4 * workload.pool.stump_count
    print(f"| Brute force | top 100 | {brute_force_ms:.0f} | 1 | 1 | {embedding_bytes} | | |")
    for kind in arguments.kinds:
        for row in measure_index(workload, kind):
            print_row(row, brute_force_ms)
    if arguments.hnsw:
        print_row(measure_hnsw(workload, arguments.hnsw), brute_force_ms)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
