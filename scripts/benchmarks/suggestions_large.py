"""Measure the cost of suggestions in a large collection, in CPU time of all threads.

python -m scripts.benchmarks.suggestions_large FEATURES.npz LFW --pack PACK [--people N]

Each person has 100 synthetic faces, of which three are labelled, and each photo has two faces.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import sliced

from facesearch.evaluation.markdown import format_table
from facesearch.services.recognition.packs import PackRegistry
from facesearch.settings import Settings
from harness.serving import ADMIN_KEY, CollectionApi, assert_status, open_api, wait_until
from harness.suggestions import insert_photos, wait_for_matching
from scripts.benchmarks.labelled_faces import DIRECTORY_HELP
from scripts.benchmarks.synthetic_faces import (
    GaussianFaceModel,
    create_features_parser,
    load_features,
)

FACES_PER_PERSON = 100
EXAMPLE_COUNT = 3
PEOPLE_PER_BATCH = 250
REPETITIONS = 15
PHOTOS_PER_ROUND = 16
SETTLE_SECONDS = 1.2  # longer than the interval of the matching task
TIMEOUT_SECONDS = 3600
Row = tuple[str, str]


def measure_cpu_ms(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()
    return 1000 * (time.process_time() - start)


def populate_collection(
    collection: CollectionApi, model: GaussianFaceModel, person_count: int
) -> Iterator[Row]:
    rng, examples = np.random.default_rng(0), []
    person_ids = np.repeat(np.arange(PEOPLE_PER_BATCH), FACES_PER_PERSON)
    is_example = np.arange(len(person_ids)) % FACES_PER_PERSON < EXAMPLE_COUNT
    for _ in range(person_count // PEOPLE_PER_BATCH):
        features = model.sample_faces(person_ids, rng)
        examples.append(features[is_example])
        insert_photos(collection, rng.permutation(features[~is_example]), 2)
    registry = collection.client.container.registry
    wait_until(
        lambda: not registry.get_state(collection.name).index.needs_compaction, TIMEOUT_SECONDS
    )

    def enroll_people() -> None:
        labels = [f"p{row // EXAMPLE_COUNT}" for row in range(person_count * EXAMPLE_COUNT)]
        insert_photos(collection, np.concatenate(examples), 1, labels)
        wait_for_matching(collection.client, TIMEOUT_SECONDS)

    yield "Enrolling everyone, with the full scan", f"{measure_cpu_ms(enroll_people) / 1000:.0f} s"


def measure_listing(collection: CollectionApi) -> Iterator[Row]:
    def list_photos(person: dict[str, Any]) -> list[Any]:
        return assert_status(collection.get("/images", params={"person": person["name"]}))["images"]

    calls = {
        "A person's photos": list_photos,
        "Search, default k": lambda person: collection.search_by_model(person["id"]),
        "Search, k=100": lambda person: collection.search_by_model(person["id"], k=100),
    }
    people = assert_status(collection.get("/classifiers", params={"limit": 50}))["classifiers"]
    for name, call in calls.items():  # Also fits the weights, which the timed searches reuse.
        yield f"{name}: median count", f"{np.median([len(call(person)) for person in people]):.0f}"
    times = [
        [measure_cpu_ms(partial(call, person)) for call in calls.values()] for person in people
    ]
    for name, median_ms in zip(calls, np.median(times, axis=0), strict=True):
        yield name, f"{median_ms:.1f} ms"
    list_people_ms = measure_cpu_ms(lambda: assert_status(collection.get("/classifiers")))
    yield "100 people, with `suggestion_count`", f"{list_people_ms:.0f} ms"


def measure_uploads(collection: CollectionApi, photos: list[Path]) -> Iterator[Row]:
    """Alternate with a collection that has no people. A round includes its background matching."""
    baseline = CollectionApi.create(collection.client, "baseline")

    def upload_photos(target: CollectionApi, batch: list[Path]) -> None:
        for photo in batch:
            target.add_photos([photo])
        time.sleep(SETTLE_SECONDS)
        wait_for_matching(target.client)

    times = [
        [measure_cpu_ms(partial(upload_photos, target, batch)) for target in (collection, baseline)]
        for batch in sliced(photos[: REPETITIONS * PHOTOS_PER_ROUND], PHOTOS_PER_ROUND)
    ]
    ratio = statistics.median(with_people / without for with_people, without in times)
    yield "Upload and matching, over an upload to an empty collection", f"{ratio:.2f}"


def measure_person_change(collection: CollectionApi) -> Iterator[Row]:
    def label_face(face: dict[str, Any]) -> None:
        body = {"label": face["suggestion"]["name"]}
        assert_status(collection.patch(f"/faces/{face['id']}", json=body))
        wait_for_matching(collection.client)

    faces = [
        face for face in assert_status(collection.get("/faces"))["faces"] if face["suggestion"]
    ]
    times = [measure_cpu_ms(partial(label_face, face)) for face in faces[:REPETITIONS]]
    yield "Confirming a face, with that person's rescan", f"{statistics.median(times):.0f} ms"


def main() -> None:
    parser = create_features_parser(__doc__)
    parser.add_argument("lfw", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--people", type=int, default=10_000, help="a multiple of 250")
    options = parser.parse_args()
    model = GaussianFaceModel.from_features(*load_features(options.features))
    packs = PackRegistry(options.pack, "CPUExecutionProvider")
    with tempfile.TemporaryDirectory() as data_dir:
        settings = Settings(data_dir=Path(data_dir), pack=options.pack, api_key=ADMIN_KEY)
        with open_api(settings, packs) as api:
            collection = CollectionApi.create(api)
            rows = [
                *populate_collection(collection, model, options.people),
                *measure_listing(collection),
                *measure_uploads(collection, sorted(options.lfw.glob("*/*"))),
                *measure_person_change(collection),
            ]
    print(format_table(["Measurement", "CPU time"], rows))


if __name__ == "__main__":
    main()
