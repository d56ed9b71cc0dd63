"""Creates and serves the large collection that the HTTP search benchmarks share."""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from more_itertools import consume

from facesearch.core.arrays import Floats, Ids
from facesearch.runtime.cpu import get_cpu_count
from harness.serving import CollectionApi, Server, run_server, wait_until
from scripts.benchmarks.search_workload import EXAMPLE_COUNT, SearchWorkload
from scripts.benchmarks.synthetic_faces import create_features_parser
from scripts.benchmarks.timing import measure_ms

MAX_QUERIES = 200
CLIENT_COUNT = 16
TOP_TEN = {"k": 10, "matches_only": False}
SEARCH_OPTIONS = {"matches": {}, "top 10": TOP_TEN}
# Faces that a person needs in the collection to get a classifier.
MIN_FACES_PER_PERSON = 2 * EXAMPLE_COUNT
Row = tuple[str, str]


def create_collection_parser(description: str | None) -> argparse.ArgumentParser:
    parser = create_features_parser(description)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="directory in which to cache the collection")
    return parser


def get_data_dir(workload: SearchWorkload, directory: Path) -> Path:
    return directory / f"data-{workload.size}"


@contextmanager
def serve_collection(workload: SearchWorkload, pack: str, directory: Path) -> Iterator[Server]:
    """Yield an idle server with a worker per core. The collection is created if it is missing."""
    data_dir = get_data_dir(workload, directory)
    is_new = not data_dir.exists()
    with run_server(data_dir, pack=pack, workers=get_cpu_count()) as server:
        if is_new:
            consume(populate_collection(server, workload))
        wait_until_idle(server)
        yield server


def list_classifier_ids(workload: SearchWorkload) -> list[int]:
    return list(range(1, len(group_face_ids(workload)) + 1))


def compute_example_means(workload: SearchWorkload) -> Floats:
    """Return a peer's query for each classifier: the (classifiers, dimension) example means."""
    rows = [face_ids[:EXAMPLE_COUNT] - 1 for face_ids in group_face_ids(workload)]
    return workload.real_features[rows].mean(axis=1)


def group_face_ids(workload: SearchWorkload, min_faces: int = MIN_FACES_PER_PERSON) -> list[Ids]:
    """Return the face ids of each real person. A new database assigns row number + 1."""
    labels = np.flatnonzero(np.bincount(workload.real_labels) >= min_faces)[:MAX_QUERIES]
    return [np.flatnonzero(workload.real_labels == label) + 1 for label in labels]


def read_cpu_seconds(server: Server) -> float:
    records = [Path(f"/proc/{pid}/stat").read_text().split() for pid in server.list_pids()]
    ticks = sum(int(fields[13]) + int(fields[14]) for fields in records)  # utime + stime
    return ticks / os.sysconf("SC_CLK_TCK")


def wait_until_idle(server: Server) -> None:
    """Wait until the server uses under 0.1 CPU seconds in 3 s, so index maintenance has ended."""

    def is_idle() -> bool:
        before = read_cpu_seconds(server)
        time.sleep(3)
        return read_cpu_seconds(server) - before < 0.1

    wait_until(is_idle, timeout_seconds=3600)


def populate_collection(server: Server, workload: SearchWorkload) -> Iterator[Row]:
    collection = CollectionApi.create(server.client)
    upload_ms = sum(
        measure_ms(partial(collection.add_vectors, batch))
        for batch in workload.iter_feature_batches()
    )
    yield "Upload of vectors", f"{workload.size / upload_ms * 1000:,.0f} per second"
    wait_until_idle(server)
    yield "Peak memory during upload", f"{server.get_memory_mib('VmHWM'):,.0f} MiB"
    for face_ids in group_face_ids(workload):
        collection.create_classifier(face_ids=face_ids[:EXAMPLE_COUNT].tolist())
