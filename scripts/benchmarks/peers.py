"""Compare search by model over HTTP with FAISS flat and pgvector HNSW behind a FastAPI route.

python -m scripts.benchmarks.peers FEATURES.npz --pack PACK [--size N] [--peers flat pgvector]

Every server gets all cores and 16 clients. Rounds alternate between them, and the best one counts.
"""

import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from facesearch.evaluation.markdown import format_table
from harness.serving import CollectionApi, get_face_ids
from scripts.benchmarks.large_collection import (
    CLIENT_COUNT,
    SEARCH_OPTIONS,
    TOP_TEN,
    compute_example_means,
    create_collection_parser,
    list_classifier_ids,
    serve_collection,
)
from scripts.benchmarks.load_generator import generate_load
from scripts.benchmarks.peer_pgvector import run_pgvector
from scripts.benchmarks.peer_server import build_flat_index, run_flat_peer, run_peer
from scripts.benchmarks.search_workload import TARGET_RECALL, SearchWorkload, compute_recall

# The first rounds fill the caches of each worker.
_ROUND_COUNT = 5


def measure_recall(collection: CollectionApi, classifier_ids: list[int]) -> float:
    """Return the recall@10 against exhaustive searches. This also fills the query caches."""
    actual_ids, expected_ids = (
        [
            get_face_ids(collection.search_by_model(classifier_id, **TOP_TEN, exhaustive=flag))
            for classifier_id in classifier_ids
        ]
        for flag in (False, True)
    )
    return compute_recall(actual_ids, expected_ids)


def main() -> None:
    parser = create_collection_parser(__doc__)
    parser.add_argument("--peers", nargs="+", choices=["flat", "pgvector"], default=["flat"])
    parser.add_argument("--seconds", type=float, default=2, help="of load per server and round")
    options = parser.parse_args()
    workload = SearchWorkload.from_file(options.features, options.pack, options.size)
    faces = np.concatenate(list(workload.iter_feature_batches()))
    queries = compute_example_means(workload)
    with tempfile.TemporaryDirectory() as temp_directory, ExitStack() as stack:
        directory = options.keep or Path(temp_directory)
        server = stack.enter_context(serve_collection(workload, options.pack, directory))
        collection = CollectionApi(server.client)
        classifier_ids = list_classifier_ids(workload)
        recall = measure_recall(collection, classifier_ids)
        url = f"{server.url}{collection.url}/search/by-model"
        # By name: the URL, the options of each request and the recall@10.
        targets = {
            f"facesearch, {name}": (url, search_options, recall)
            for name, search_options in SEARCH_OPTIONS.items()
        }
        own_names = list(targets)
        if "flat" in options.peers:
            url = stack.enter_context(run_flat_peer(faces, queries, Path(temp_directory)))
            targets["FAISS flat"] = url, {"k": 10}, 1.0
        if "pgvector" in options.peers:
            pgvector = stack.enter_context(run_pgvector(faces, queries))
            expected_ids = build_flat_index(faces).search(queries, 10)[1]
            ef_search, peer_recall = pgvector.tune_ef_search(expected_ids, TARGET_RECALL)
            url = stack.enter_context(run_peer(pgvector.get_url(ef_search)))
            targets[f"pgvector HNSW, ef_search {ef_search}"] = url, {"k": 10}, peer_recall
        rates = defaultdict(float)
        for name, (url, search_options, _) in list(targets.items()) * _ROUND_COUNT:
            bodies = [{"classifier_id": row_id, **search_options} for row_id in classifier_ids]
            load = generate_load(options.seconds, url, bodies, CLIENT_COUNT)
            rates[name] = max(rates[name], load.requests_per_second)
    rows = [
        [name, f"{rate:,.0f}", f"{targets[name][2]:.4f}"]
        + [f"{rates[own_name] / rate:.1f}x" for own_name in own_names]
        for name, rate in rates.items()
    ]
    ratio_headings = [f"Ratio of {name}" for name in SEARCH_OPTIONS]
    headings = [f"{workload.size:,} faces", "Per second", "Recall@10", *ratio_headings]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
