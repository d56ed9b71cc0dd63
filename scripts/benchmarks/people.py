"""The CPU time of enrolling people from labels, and of using them at scale, on SQLite."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from facesearch.services.recognition.packs import PackRegistry
from facesearch.settings import Settings
from harness.serving import ADMIN_KEY, CollectionApi, make_npz, open_api
from harness.synthetic import generate_faces

_PERSON_COUNT, _FACES_PER_PERSON = 25_000, 4
_LARGE_PERSON_FACE_COUNT = 5000


@contextmanager
def open_collection() -> Iterator[CollectionApi]:
    """Yield an empty vector collection, served in this process so that its CPU time counts."""
    with tempfile.TemporaryDirectory() as directory:
        settings = Settings(
            data_dir=Path(directory), pack="trial", api_key=ADMIN_KEY, job_threads=0
        )
        with open_api(settings, PackRegistry("trial", "CPUExecutionProvider")) as api:
            yield CollectionApi.create(api, dimension=128)


def measure_cpu_seconds(send_request: Callable[[], object]) -> float:
    start = time.process_time()
    send_request()
    return time.process_time() - start


def upload_vectors(collection: CollectionApi, file: bytes) -> None:
    collection.post("/vectors", files={"file": file}).raise_for_status()


def time_uploads(files: dict[str, bytes], repetitions: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in files}
    for _ in range(repetitions):
        for name, file in files.items():
            with open_collection() as collection:
                seconds[name].append(measure_cpu_seconds(partial(upload_vectors, collection, file)))
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    print("| Upload of 100,000 vectors | CPU seconds | Ratio |\n| --- | --- | --- |")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median / medians['No labels']:.2f} |")


def time_requests(labelled_file: bytes) -> None:
    with open_collection() as collection:
        upload_vectors(collection, labelled_file)
        features, _ = generate_faces(1, _LARGE_PERSON_FACE_COUNT, seed=1)
        face_ids = collection.add_vectors(features, labels=["large"] * len(features))
        (large,) = collection.get("/classifiers?name=large").json()["classifiers"]
        path, query = f"/classifiers/{large['id']}", {"classifier_id": large["id"]}
        get, post, patch = collection.get, collection.post, collection.patch
        post("/search/by-model", json={"classifier_id": 1})  # fits the impostor model
        requests = {
            "List 100 people by name": partial(get, "/classifiers?sort=name&max_examples=0"),
            "List 100 by photo count": partial(
                get, "/classifiers?sort=-photo_count&max_examples=0"
            ),
            "Find by part of the name": partial(get, "/classifiers?q=1234"),
            "Large person: first search": partial(post, "/search/by-model", json=query),
            "Large person: next search": partial(post, "/search/by-model", json=query),
            "Relabel another person's face": partial(patch, "/faces/1", json={"label": "new"}),
            "Large person: search after that": partial(post, "/search/by-model", json=query),
            "Large person: get": partial(get, path),
            "Large person: rename": partial(patch, path, json={"name": "renamed"}),
            "Large person: delete a face": partial(collection.delete, f"/faces/{face_ids[0]}"),
            "Large person: merge": partial(post, "/classifiers/2/merge", json=query),
            "Plan an erasure": partial(post, "/erasures", data={"face_ids": 99, "dry_run": True}),
        }
        print("\n| Request, with 25,000 people | CPU ms |\n| --- | --- |")
        for name, request in requests.items():
            seconds = measure_cpu_seconds(lambda send=request: send().raise_for_status())
            print(f"| {name} | {1000 * seconds:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=3)
    options = parser.parse_args()
    features, person_indices = generate_faces(_PERSON_COUNT, _FACES_PER_PERSON)
    order = np.random.default_rng(0).permutation(len(features))
    labels = np.char.add("Person ", person_indices[order].astype(str))
    labelled_file = make_npz(features=features[order], labels=labels)
    files = {"No labels": make_npz(features=features[order]), "25,000 labels": labelled_file}
    time_uploads(files, options.repetitions)
    time_requests(labelled_file)


if __name__ == "__main__":
    main()
