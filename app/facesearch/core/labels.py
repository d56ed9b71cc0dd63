"""Sampling and splitting of faces by person.

`labels` is always an (n,) integer array that identifies each face's person. A negative label
marks an unlabelled face.
"""

import numpy as np

from facesearch.core.arrays import Ids, Mask
from facesearch.errors import InvalidInputError

MIN_PERSON_COUNT = 4  # two to train on and two to hold out
MAX_FACES_PER_PERSON = 32  # in a sample, so that no person dominates it
_HELD_OUT_RATIO = 1 / 3


def find_frequent_labels(labels: Ids, min_faces: int) -> Ids:
    """Return the distinct labels that occur at least `min_faces` times, most frequent first."""
    people, face_counts = np.unique(labels[labels >= 0], return_counts=True)
    order = np.argsort(-face_counts, kind="stable")
    return people[order][face_counts[order] >= min_faces]


def check_labels(labels: Ids) -> None:
    """Raise InvalidInputError unless `labels` has enough people for training and validation."""
    person_count = len(find_frequent_labels(labels, 2))
    if person_count < MIN_PERSON_COUNT:
        raise InvalidInputError(
            "too_few_labels",
            f"Training needs at least {MIN_PERSON_COUNT} people with two or more labelled faces "
            f"each, and there are {person_count}. Label more faces.",
        )


def shuffle_within_person(labels: Ids, rng: np.random.Generator) -> Ids:
    """Return each face's (n,) zero-based index in a random ordering of its person's faces."""
    order = np.lexsort((rng.random(len(labels)), labels))
    indices = np.empty(len(labels), np.int64)
    indices[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return indices


def split_people(labels: Ids, ratio: float, rng: np.random.Generator) -> Mask:
    """Return an (n,) mask of the faces of a random `ratio` of the people.

    The sample is stratified by whether a person has one face or several.
    """
    multi_face_people = find_frequent_labels(labels, 2)
    single_face_people = np.setdiff1d(find_frequent_labels(labels, 1), multi_face_people)
    selected_people = [
        rng.permutation(stratum)[: int(np.ceil(ratio * len(stratum)))]
        for stratum in (multi_face_people, single_face_people)
    ]
    return np.isin(labels, np.concatenate(selected_people))


def hold_out_people(labels: Ids) -> Mask:
    """Return a deterministic (n,) mask of the validation faces. No person is on both sides."""
    return split_people(labels, _HELD_OUT_RATIO, np.random.default_rng(0))


def sample_query_rows(labels: Ids, limit: int) -> Ids:
    """Return up to `limit` random rows whose person has another face for a query to retrieve."""
    rows = np.flatnonzero(np.isin(labels, find_frequent_labels(labels, 2)))
    return np.random.default_rng(0).permutation(rows)[:limit]


def sample_labelled_rows(labels: Ids, limit: int) -> Ids:
    """Return up to `limit` sorted rows of labelled faces, preferring people with several faces."""
    rng = np.random.default_rng(0)
    is_within_cap = shuffle_within_person(labels, rng) < MAX_FACES_PER_PERSON
    rows = np.flatnonzero((labels >= 0) & is_within_cap)
    _, person_indices, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    sort_keys = rng.random(len(counts)) + (counts == 1)
    return np.sort(rows[np.argsort(sort_keys[person_indices], kind="stable")[:limit]])
