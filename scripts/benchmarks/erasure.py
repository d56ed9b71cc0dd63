"""Measure how complete and how precise an erasure plan is, from one example and without labels."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from facesearch.evaluation.markdown import format_table
from facesearch.services.recognition.packs import PackRegistry
from facesearch.vision.network import CPU_PROVIDER
from harness.serving import assert_status
from scripts.benchmarks.labelled_faces import HALVES, PACK_HELP, SOURCE_HELP, load_labelled_faces
from scripts.benchmarks.served_collection import ServedCollection, open_server

_MIN_PHOTOS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=SOURCE_HELP)
    parser.add_argument("--pack", default="trial", help=PACK_HELP)
    parser.add_argument("--half", choices=HALVES, default="report")
    options = parser.parse_args()
    packs, rng = PackRegistry(options.pack, CPU_PROVIDER), np.random.default_rng(0)
    faces = load_labelled_faces(options.lfw, packs.default).select_half(options.half)
    counts = Counter[str]()
    with open_server(packs) as client:
        collection = ServedCollection(client, faces)
        for rows in faces.group_rows_by_person(_MIN_PHOTOS):
            person_ids = set(collection.face_ids[rows].tolist())
            form = {"dry_run": True, "face_ids": int(collection.face_ids[rng.choice(rows)])}
            plan = assert_status(collection.api.post("/erasures", data=form))
            planned_ids = set(plan["face_ids"])
            near_miss_ids = {face["id"] for face in plan["near_misses"]}
            counts["Plans"] += 1
            counts["The person's faces"] += len(person_ids)
            counts["In the plan"] += len(person_ids & planned_ids)
            counts["Near misses"] += len(person_ids & near_miss_ids)
            counts["Other people's faces in the plan"] += len(planned_ids - person_ids)
            counts["Plans with another person's face"] += bool(planned_ids - person_ids)
            counts["Other people's near misses"] += len(near_miss_ids - person_ids)
    print(format_table(["Count", "Total"], [[name, f"{n:,}"] for name, n in counts.items()]))


if __name__ == "__main__":
    main()
