"""Measure the precision and recall of suggestions on LFW, through the API.

python -m scripts.benchmarks.suggestions LFW --pack PACK [--half fit]

200 people are enrolled from three photos each. All other photos of the half are unlabelled.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from more_itertools import sliced

from facesearch.evaluation.markdown import format_table
from facesearch.services.periodic_tasks import TaskIntervals
from facesearch.services.recognition.packs import PackRegistry, load_pack
from facesearch.settings import Settings
from harness.serving import ADMIN_KEY, CollectionApi, open_api
from harness.suggestions import get_suggested_names, wait_for_matching
from scripts.benchmarks.labelled_faces import (
    HALVES,
    PACK_HELP,
    SOURCE_HELP,
    LabelledFaces,
    load_labelled_faces,
)

PERSON_COUNT = 200
EXAMPLE_COUNT = 3
UPLOAD_BATCH_SIZE = 500
ORDERS = ("people first", "photos first", "a person at a time")


def measure_accuracy(
    collection: CollectionApi, faces: LabelledFaces, order: str, seed: int
) -> list[str]:
    rng = np.random.default_rng(seed)
    people = faces.group_rows_by_person(EXAMPLE_COUNT + 1)
    people = [people[index] for index in rng.permutation(len(people))[:PERSON_COUNT]]
    example_rows = np.concatenate([rng.permutation(rows)[:EXAMPLE_COUNT] for rows in people])
    probes = faces[rng.permutation(np.setdiff1d(np.arange(len(faces)), example_rows))]

    def enroll_people(batch_size: int) -> None:
        for rows in sliced(example_rows, batch_size):
            collection.add_vectors(faces.features[rows], labels=faces.labels[rows])
            wait_for_matching(collection.client)

    if order == "people first":
        enroll_people(len(example_rows))
    face_ids = []
    for batch in sliced(probes.features, UPLOAD_BATCH_SIZE):
        face_ids += collection.add_vectors(batch)
        wait_for_matching(collection.client)
    if order != "people first":
        enroll_people(len(example_rows) if order == "photos first" else EXAMPLE_COUNT)

    name_by_face = get_suggested_names(collection)
    is_correct = np.array([name_by_face.get(face_id) for face_id in face_ids]) == probes.labels
    is_genuine = np.isin(probes.labels, faces.labels[example_rows])
    recalls = [is_correct[probes.labels == faces.labels[rows[0]]].mean() for rows in people]
    counts = (len(people), is_genuine.sum(), (~is_genuine).sum())
    rates = (is_correct.sum() / len(name_by_face), is_correct[is_genuine].mean(), np.mean(recalls))
    return [order, *(f"{count:,}" for count in counts), *(f"{rate:.3f}" for rate in rates)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=SOURCE_HELP)
    parser.add_argument("--pack", default="trial", help=PACK_HELP)
    parser.add_argument("--half", choices=HALVES, default="report")
    options = parser.parse_args()
    faces = load_labelled_faces(options.lfw, load_pack(options.pack)).select_half(options.half)
    packs = PackRegistry(options.pack, "CPUExecutionProvider")
    with tempfile.TemporaryDirectory() as data_dir:
        settings = Settings(data_dir=Path(data_dir), pack=options.pack, api_key=ADMIN_KEY)
        with open_api(settings, packs, intervals=TaskIntervals(scale=1 / 20)) as api:
            rows = [
                measure_accuracy(CollectionApi.create(api, f"c{seed}"), faces, order, seed)
                for seed, order in enumerate(ORDERS)
            ]
    headings = ["Order", "People", "Genuine faces", "Impostor faces", "Precision", "Recall"]
    print(format_table([*headings, "Mean recall per person"], rows))


if __name__ == "__main__":
    main()
