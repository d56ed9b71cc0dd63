"""Measure search, training, start-up, memory and disk of a large collection through HTTP.

python -m scripts.benchmarks.large FEATURES.npz --pack PACK [--size N]
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import psycopg

from facesearch.core.arrays import Ids
from facesearch.evaluation.markdown import format_table
from facesearch.settings import MIB
from harness.postgres import run_cluster
from harness.serving import (
    CollectionApi,
    Server,
    assert_status,
    get_face_ids,
    run_server,
)
from scripts.benchmarks.large_collection import (
    CLIENT_COUNT,
    SEARCH_OPTIONS,
    TOP_TEN,
    Row,
    create_collection_parser,
    get_data_dir,
    group_face_ids,
    list_classifier_ids,
    populate_collection,
    wait_until_idle,
)
from scripts.benchmarks.load_generator import generate_load
from scripts.benchmarks.search_workload import (
    SearchWorkload,
    compute_recall,
    search_brute_force,
)
from scripts.benchmarks.timing import measure_median_ms, measure_ms

LOAD_SECONDS = 10


def read_resident_bytes(server: Server) -> float:
    return MIB * server.get_memory_mib("VmRSS")


def compute_exact_top_ten(
    collection: CollectionApi, workload: SearchWorkload, classifier_ids: list[int]
) -> Ids:
    paths = [f"/classifiers/{classifier_id}?weights=true" for classifier_id in classifier_ids]
    weights = np.array(
        [assert_status(collection.get(path))["weights"] for path in paths], np.float32
    )
    return workload.rank_by_weights(weights)[1][:, :10] + 1


def measure_search_by_model(server: Server, workload: SearchWorkload) -> Iterator[Row]:
    collection = CollectionApi(server.client)
    url = f"{server.url}{collection.url}/search/by-model"
    classifier_ids = list_classifier_ids(workload)
    actual_ids = [
        np.array(get_face_ids(collection.search_by_model(classifier_id, **TOP_TEN)))
        for classifier_id in classifier_ids
    ]
    for name, options in SEARCH_OPTIONS.items():
        bodies = [{"classifier_id": classifier_id, **options} for classifier_id in classifier_ids]
        single = generate_load(LOAD_SECONDS, url, bodies)
        rate = generate_load(LOAD_SECONDS, url, bodies, CLIENT_COUNT).requests_per_second
        latencies = f"{single.get_latency_ms(50):.2f} ms, p95 {single.get_latency_ms(95):.2f}"
        yield f"Search by model, {name}, one client", latencies
        yield f"Search by model, {name}, {CLIENT_COUNT} clients", f"{rate:,.0f} per second"
    expected_ids = compute_exact_top_ten(collection, workload, classifier_ids)
    yield "Recall@10", f"{compute_recall(actual_ids, expected_ids):.4f}"


def measure_search_by_example(server: Server, workload: SearchWorkload) -> Iterator[Row]:
    collection = CollectionApi(server.client)
    face_ids = [int(person_face_ids[0]) for person_face_ids in group_face_ids(workload, 1)]
    for name, options in SEARCH_OPTIONS.items():
        times = [
            measure_ms(partial(collection.search_by_example, face_id=face_id, **options))
            for face_id in face_ids
        ]
        latencies = "{:.1f} ms, p95 {:.1f}".format(*np.percentile(times, [50, 95]))
        yield f"Search by example, {name}, one client", latencies
    actual_ids = [
        np.array(get_face_ids(collection.search_by_example(face_id=face_id, **TOP_TEN)))
        for face_id in face_ids
    ]
    examples, batches = (
        workload.real_features[np.array(face_ids) - 1],
        workload.iter_feature_batches(),
    )
    expected_ids = search_brute_force(examples, batches, faiss.METRIC_L2)[1][:, :10] + 1
    yield "Recall@10 by example", f"{compute_recall(actual_ids, expected_ids):.4f}"


def measure_training(server: Server, workload: SearchWorkload) -> Iterator[Row]:
    collection = CollectionApi(server.client)
    face_ids_by_person = [face_ids[:5].tolist() for face_ids in group_face_ids(workload)]
    train_ms = measure_median_ms(
        [
            partial(collection.create_classifier, face_ids=face_ids)
            for face_ids in face_ids_by_person
        ]
    )
    search_ms = measure_median_ms(
        [partial(collection.search_by_model, index + 1) for index in range(len(face_ids_by_person))]
    )
    ratio = train_ms / search_ms
    yield "Training from 5 stored faces", f"{train_ms:.1f} ms, {ratio:.1f} times a search"


def measure_startup(server_context: AbstractContextManager[Server]) -> tuple[float, float]:
    """Return the seconds until the server is ready, and its resident bytes once idle."""
    start = time.perf_counter()
    with server_context as server:
        seconds = time.perf_counter() - start
        wait_until_idle(server)
        return seconds, read_resident_bytes(server)


def measure_collection(
    workload: SearchWorkload, pack: str, directory: Path, database_url: str = ""
) -> Iterator[Row]:
    data_dir = get_data_dir(workload, directory)
    run_default_server = partial(run_server, pack=pack, workers="")
    start_server = partial(run_default_server, data_dir, database_url=database_url)
    if not data_dir.exists():
        with start_server() as server:
            yield from populate_collection(server, workload)
    empty_seconds, empty_bytes = measure_startup(run_default_server(directory / "empty"))
    startup_seconds, _ = measure_startup(start_server())
    yield "Start-up", f"{startup_seconds:.1f} s, against {empty_seconds:.1f} s when empty"
    with start_server() as server:
        wait_until_idle(server)
        index = assert_status(CollectionApi(server.client).get())["index"]
        yield "Index", f"{index['in_use']}, {index['bytes'] / workload.size:.0f} bytes per face"
        yield from measure_search_by_model(server, workload)
        yield from measure_search_by_example(server, workload)
        yield from measure_training(server, workload)
        face_bytes = (read_resident_bytes(server) - empty_bytes) / workload.size
        yield "Resident memory", f"{face_bytes:.0f} bytes per face above {empty_bytes / 1e6:.0f} MB"
    disk_bytes = sum(path.stat().st_size for path in data_dir.rglob("*"))
    if database_url:
        with psycopg.connect(database_url) as connection:
            cursor = connection.execute("SELECT pg_database_size(current_database())")
            disk_bytes += cursor.fetchone()[0]
    yield "Disk, without pictures", f"{disk_bytes / workload.size:.0f} bytes per face"


def main() -> None:
    parser = create_collection_parser(__doc__)
    parser.add_argument(
        "--postgres", action="store_true", help="use a temporary PostgreSQL cluster"
    )
    options = parser.parse_args()
    if options.keep and options.postgres:
        parser.error("--keep cannot be combined with --postgres, whose database is temporary")
    workload = SearchWorkload.from_file(options.features, options.pack, options.size)
    with tempfile.TemporaryDirectory() as temp_directory, ExitStack() as stack:
        url = ""
        if options.postgres:
            url = stack.enter_context(stack.enter_context(run_cluster()).create_database())
        rows = list(
            measure_collection(workload, options.pack, options.keep or Path(temp_directory), url)
        )
    print(format_table([f"{workload.size:,} faces", "Measured"], rows))


if __name__ == "__main__":
    main()
