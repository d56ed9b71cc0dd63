"""Measure matching and grouping on occluded, blurred, dark and crowd faces, with default options.

The collection holds three quarters of ROF's people and every crowd face. Only the people of
`--half` are searched for, from their neutral photos.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from facesearch.core.arrays import Floats, Mask
from facesearch.core.basis import normalize_rows
from facesearch.evaluation.markdown import format_table
from facesearch.services.recognition.packs import PackRegistry
from facesearch.vision.network import CPU_PROVIDER
from facesearch.vision.pack import Pack
from harness.serving import list_all_items, wait_for_job
from scripts.benchmarks.exact_collection import MatchCounts
from scripts.benchmarks.labelled_faces import HALVES, PACK_HELP, LabelledFaces, get_half
from scripts.benchmarks.real_photo_sets import blur, darken, encode_photos
from scripts.benchmarks.served_collection import ServedCollection, open_server

_FOLD_COUNT = 4  # each person is absent from one fold
_REPETITIONS = 3
_ABSENT_SEARCHES_PER_PERSON = 6
_DARK_SEARCHES_PER_PERSON = 30  # the result depends heavily on which example is drawn
_DEGRADED_STRIDE = 2  # every second neutral photo gets degraded copies
# A photo is mislabelled if it is this similar to another person's mean, and not to its own.
_MISLABELLED_SIMILARITY, _OWN_SIMILARITY = 0.55, 0.25


@dataclass(frozen=True)
class DataSets:
    """Faces labelled with the person, or with "-" in the crowds."""

    rof: LabelledFaces
    is_neutral: Mask
    crowds: LabelledFaces
    blurred: LabelledFaces
    dark: LabelledFaces
    dark_photo_count: int  # including those in which no face was detected
    people: list[str]  # of the selected half


def load_data_sets(data: Path, pack: Pack, half: str, cache: Path) -> DataSets:
    # A person who is also in LFW belongs to the same half in both.
    lfw_names = {path.name.lower(): path.name for path in (data / "lfw").iterdir()}
    names = sorted(path.name for path in (data / "rof").iterdir())
    people = [name for name in names if get_half(lfw_names.get(name, name.title())) == half]
    paths = sorted(data.glob("rof/*/*"))
    neutral = [path for path in paths if path.parent.name in people and "neutral" in path.name]
    neutral = neutral[::_DEGRADED_STRIDE]

    def label_by_person(faces: LabelledFaces) -> LabelledFaces:
        return replace(faces, labels=np.array([Path(path).parent.name for path in faces.labels]))

    rof = encode_photos(paths, pack, cache / "rof.npz")
    crowds = encode_photos(sorted(data.glob("crowds/*")), pack, cache / "crowds.npz", None, None)
    return DataSets(
        label_by_person(rof),
        np.array(["neutral" in Path(path).name for path in rof.labels]),
        replace(crowds, labels=np.full(len(crowds), "-")),
        label_by_person(encode_photos(neutral, pack, cache / f"blurred-{half}.npz", blur)),
        label_by_person(encode_photos(neutral, pack, cache / f"dark-{half}.npz", darken)),
        len(neutral),
        people,
    )


def drop_mislabelled(sets: DataSets, pack: Pack) -> DataSets:
    vectors = pack.basis.project_normalized(sets.rof.features)
    is_own = sets.rof.labels[:, None] == np.unique(sets.rof.labels)
    sums = is_own.T @ vectors
    own = np.vecdot(vectors, normalize_rows(is_own @ sums - vectors))
    best_other = np.where(is_own, 0, vectors @ normalize_rows(sums).T).max(axis=1)
    is_kept = (best_other < _MISLABELLED_SIMILARITY) | (own > _OWN_SIMILARITY)
    return replace(sets, rof=sets.rof[is_kept], is_neutral=sets.is_neutral[is_kept])


def iter_absent_people(sets: DataSets, rng: np.random.Generator) -> Iterator[np.ndarray]:
    for _ in range(_REPETITIONS):
        yield from np.array_split(rng.permutation(np.unique(sets.rof.labels)), _FOLD_COUNT)


def choose_examples(sets: DataSets, person: str, count: int, rng: np.random.Generator) -> Any:
    rows = np.flatnonzero((sets.rof.labels == person) & sets.is_neutral)
    return rng.choice(rows, min(count, len(rows)), replace=False)


def measure_searches(client: Any, sets: DataSets, example_count: int) -> list[str]:
    """Return recall, precision, and the share of absent people with a match."""
    rng, counts, absent_outcomes = np.random.default_rng(0), MatchCounts(), []
    for absent in iter_absent_people(sets, rng):
        is_stored = ~np.isin(sets.rof.labels, absent)
        examples: dict[str, Floats] = {}
        for person in np.setdiff1d(sets.people, absent):
            rows = choose_examples(sets, person, example_count, rng)
            is_stored[rows], examples[person] = False, sets.rof.features[rows]
        faces = sets.rof[is_stored] + sets.crowds
        collection = ServedCollection(client, faces)
        for person, features in examples.items():
            is_match = collection.predict_matches(features)
            counts += MatchCounts.from_masks(is_match, faces.labels == person)
        for person in np.intersect1d(sets.people, absent).repeat(_ABSENT_SEARCHES_PER_PERSON):
            features = sets.rof.features[choose_examples(sets, person, example_count, rng)]
            absent_outcomes.append(collection.predict_matches(features).any())
    return [f"{counts.recall:.3f}", f"{counts.precision:.3f}", f"{np.mean(absent_outcomes):.1%}"]


def measure_degraded_queries(client: Any, sets: DataSets, queries: LabelledFaces) -> str:
    """Return the share of absent people's `queries` that match, among degraded faces too."""
    outcomes = []
    for absent in iter_absent_people(sets, np.random.default_rng(0)):
        faces = sets.rof + sets.blurred + sets.dark
        collection = ServedCollection(client, faces[~np.isin(faces.labels, absent)] + sets.crowds)
        for features in queries[np.isin(queries.labels, absent)].features:
            outcomes.append(collection.predict_matches(features[None]).any())
    return f"{np.mean(outcomes):.1%}"


def measure_dark_recall(client: Any, sets: DataSets, example_count: int) -> str:
    """Return the share of dark photos found, where the person has no well-lit photo."""
    faces = sets.dark + sets.rof[~np.isin(sets.rof.labels, sets.people)] + sets.crowds
    collection, rng, found_count = ServedCollection(client, faces), np.random.default_rng(0), 0
    for person in sets.people * _DARK_SEARCHES_PER_PERSON:
        examples = sets.rof.features[choose_examples(sets, person, example_count, rng)]
        found_count += collection.predict_matches(examples)[faces.labels == person].sum()
    return f"{found_count / _DARK_SEARCHES_PER_PERSON / sets.dark_photo_count:.1%}"


def measure_largest_group(client: Any, sets: DataSets, degraded: LabelledFaces) -> str:
    """Return the most people of `degraded` who share a group. Each crowd face is a person."""
    faces = degraded + sets.rof[~np.isin(sets.rof.labels, degraded.labels)]
    collection = ServedCollection(client, faces)
    wait_for_job(client, collection.api.post("/groupings"))
    groups = list_all_items(client, f"{collection.api.url}/groups")
    degraded_ids = collection.face_ids[: len(degraded)]
    people = np.where(degraded.labels == "-", degraded_ids.astype(str), degraded.labels)
    counts = [len(set(people[np.isin(degraded_ids, group["face_ids"])])) for group in groups]
    return f"{max([1, *counts])}, among {len(degraded)} faces"


def iter_rows(client: Any, sets: DataSets, pack: Pack) -> Iterator[list[str]]:
    cleaned = drop_mislabelled(sets, pack)
    removed = f"Without {len(sets.rof) - len(cleaned.rof)} mislabelled photos"
    for name, variant in (("ROF among the crowds", sets), (removed, cleaned)):
        for count in (1, 3):
            cells = measure_searches(client, variant, count)
            yield [f"{name}, {count} examples: recall / precision / absent", " / ".join(cells)]
    for name, queries in (("Blurred", sets.blurred), ("Dark", sets.dark)):
        rate = measure_degraded_queries(client, cleaned, queries)
        yield [f"{name} queries of absent people with a match", rate]
    for count in (1, 3):
        yield [f"Dark photos found, {count} examples", measure_dark_recall(client, sets, count)]
    yield ["Crowd faces in one group", measure_largest_group(client, sets, sets.crowds)]
    yield ["Blurred people in one group", measure_largest_group(client, sets, sets.blurred)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds rof, crowds and lfw")
    parser.add_argument("--pack", default="trial", help=PACK_HELP)
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--cache", type=Path, help="a directory that keeps one pack's features")
    options = parser.parse_args()
    packs = PackRegistry(options.pack, CPU_PROVIDER)
    with tempfile.TemporaryDirectory() as directory, open_server(packs) as client:
        cache = options.cache or Path(directory)
        sets = load_data_sets(options.data, packs.default, options.half, cache)
        print(format_table(["Measure", "Result"], list(iter_rows(client, sets, packs.default))))


if __name__ == "__main__":
    main()
