"""Time filters, exhaustive scans and a deletion in a large collection, in bare FAISS flat scans.

python -m scripts.benchmarks.large_operations FEATURES.npz --pack PACK [--size N] [--keep DIRECTORY]
"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import faiss
import numpy as np

from facesearch.evaluation.markdown import format_table
from harness.serving import CollectionApi, assert_status
from scripts.benchmarks.large_collection import (
    TOP_TEN,
    compute_example_means,
    create_collection_parser,
    get_data_dir,
    list_classifier_ids,
    serve_collection,
)
from scripts.benchmarks.peer_server import build_flat_index
from scripts.benchmarks.search_workload import SearchWorkload
from scripts.benchmarks.timing import Timing, measure_median_ms, measure_ms

_REPEAT_COUNT = 9
# Uploads continue this long after the deletion, which includes the zeroing of the database file.
_SECONDS_AFTER_DELETION = 15


def measure_flat_scan_ms(workload: SearchWorkload) -> float:
    faiss.omp_set_num_threads(1)
    index = build_flat_index(np.concatenate(list(workload.iter_feature_batches())))
    queries = compute_example_means(workload)[:30]
    return measure_median_ms(partial(index.search, query[None], 20) for query in queries)


def measure_searches(collection: CollectionApi, workload: SearchWorkload) -> Iterator[Timing]:
    classifier_ids = list_classifier_ids(workload)[:_REPEAT_COUNT]
    search_filtered = partial(collection.search_by_model, 1, filter={"label": None})
    yield "A filter that most faces pass, on first use", measure_ms(search_filtered)
    durations = []
    for features in -workload.real_features[:_REPEAT_COUNT]:
        collection.add_vectors(features[None])
        durations.append(measure_ms(search_filtered))
    yield "The same, right after a write", statistics.median(durations)

    def plan_erasure(classifier_id: int) -> None:
        form = {"classifier_id": classifier_id, "dry_run": True}
        assert_status(collection.post("/erasures", data=form))

    def search_by_example(face_id: int) -> None:
        collection.search_by_example(face_id=face_id, exhaustive=True, **TOP_TEN)

    for name, call in {
        "`exhaustive` by model": partial(collection.search_by_model, exhaustive=True),
        "`exhaustive` by example, top 10": search_by_example,
        "An erasure's plan": plan_erasure,
    }.items():
        yield name, measure_median_ms(partial(call, row_id) for row_id in classifier_ids)


def measure_deletion(collection: CollectionApi, workload: SearchWorkload) -> Iterator[Timing]:
    other_collection = CollectionApi.create(collection.client, "other")
    upload = partial(other_collection.add_vectors, workload.real_features[:1])
    upload()
    durations = []
    with ThreadPoolExecutor() as executor:
        deletion = executor.submit(measure_ms, lambda: assert_status(collection.delete(), 204))
        while not deletion.done():
            durations.append(measure_ms(upload))
    yield "Deleting the collection", deletion.result()
    yield "The slowest upload to another collection meanwhile", max(durations)
    deadline, durations = time.monotonic() + _SECONDS_AFTER_DELETION, []
    while time.monotonic() < deadline:
        durations.append(measure_ms(upload))
    yield f"The slowest in the next {_SECONDS_AFTER_DELETION} s", max(durations)


def main() -> None:
    options = create_collection_parser(__doc__).parse_args()
    workload = SearchWorkload.from_file(options.features, options.pack, options.size)
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        if options.keep and get_data_dir(workload, options.keep).exists():
            # The measurements delete the collection, so they get a copy.
            shutil.copytree(get_data_dir(workload, options.keep), get_data_dir(workload, directory))
        with serve_collection(workload, options.pack, directory) as server:
            scan_ms = measure_flat_scan_ms(workload)
            collection = CollectionApi(server.client)
            timings = [("A bare FAISS flat scan", scan_ms), *measure_searches(collection, workload)]
            timings += measure_deletion(collection, workload)
    rows = [[name, f"{ms:,.1f}", f"{ms / scan_ms:.2f}"] for name, ms in timings]
    print(format_table([f"{workload.size:,} faces", "ms", "Flat scans"], rows))


if __name__ == "__main__":
    main()
