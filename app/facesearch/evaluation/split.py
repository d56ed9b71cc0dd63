"""Splitting of a dataset into training faces, query examples and the searched gallery."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facesearch.core.arrays import Ids, Mask
from facesearch.core.labels import (
    MIN_PERSON_COUNT,
    find_frequent_labels,
    shuffle_within_person,
    split_people,
)
from facesearch.errors import InvalidInputError
from facesearch.evaluation.dataset import Dataset
from facesearch.formats.spreadsheet import read_rows

MAX_EXAMPLES = 5  # per person, where they are sampled from the test faces
# The accepted column names and `split` values of a split file.
_KEY_COLUMNS = ("file", "path", "filename", "person", "label")
_ROLE_COLUMNS = ("split", "role")
_ROLE_BY_ALIAS = {
    "train": "train",
    "example": "example",
    "query": "example",
    "test": "test",
    "database": "test",
}


@dataclass(frozen=True, eq=False)
class Split:
    """Three (n,) masks over a dataset. `examples` may overlap `training`, but never `gallery`."""

    training: Mask
    examples: Mask
    gallery: Mask

    @property
    def held_out(self) -> Mask:
        return (self.examples | self.gallery) & ~self.training

    def find_query_labels(self, labels: Ids) -> Ids:
        """Return the labels that have both examples and gallery faces."""
        return np.intersect1d(labels[self.examples], labels[self.gallery])

    def has_overlapping_people(self, labels: Ids) -> bool:
        """Return whether any person has both training faces and held-out faces."""
        return bool(np.isin(labels[self.training], labels[self.held_out]).any())


def split_by_person(labels: Ids, rng: np.random.Generator) -> Split:
    """Assign a random half of the people to training, and the other half to testing."""
    if (person_count := len(find_frequent_labels(labels, 2))) < 2 * MIN_PERSON_COUNT:
        raise InvalidInputError(
            "too_few_labels",
            f"An evaluation needs at least {2 * MIN_PERSON_COUNT} people with two or more faces "
            f"each, half to train and half to test, and there are {person_count}.",
        )
    test = split_people(labels, 1 / 2, rng)
    return _build_split(labels, ~test, np.zeros_like(test), test, rng)


def split_by_photo(
    labels: Ids, training_labels: Ids, included: Mask, rng: np.random.Generator
) -> Split:
    """Train on half of each `training_labels` person's faces; search the rest of `included`."""
    labels = np.where(included, labels, -1)
    is_first_half = shuffle_within_person(labels, rng) < _count_same_label(labels) / 2
    training = np.isin(labels, training_labels) & is_first_half
    return Split(training, training, included & ~training)


def read_split(path: Path, dataset: Dataset, rng: np.random.Generator) -> Split:
    """Read a CSV file that assigns a `split` to each `file` or `person`. Other faces are unused."""
    records = read_rows(path.read_bytes())
    key_column = _find_column(records, _KEY_COLUMNS, path)
    role_column = _find_column(records, _ROLE_COLUMNS, path)
    rows_by_name = _index_rows_by_name(dataset, by_person=key_column in ("person", "label"))
    roles = np.full(len(dataset.labels), "", object)
    for record in records:
        name, alias = _normalize_name(record[key_column]), record[role_column]
        role = _ROLE_BY_ALIAS.get(alias.lower())
        if role is None:
            raise _make_split_error(path, f"{name!r} has the invalid {role_column} {alias!r}")
        if name not in rows_by_name:
            raise _make_split_error(path, f"there is no {key_column} {name!r} in the dataset")
        if set(roles[rows_by_name[name]]) - {"", role}:
            raise _make_split_error(path, f"{name!r} has two different splits")
        roles[rows_by_name[name]] = role
    labels = dataset.labels
    split = _build_split(labels, roles == "train", roles == "example", roles == "test", rng)
    if (count := len(find_frequent_labels(labels[split.training], 2))) < MIN_PERSON_COUNT:
        reason = f"{count} people have two faces to train on, and the minimum is {MIN_PERSON_COUNT}"
        raise _make_split_error(path, reason)
    if not len(split.find_query_labels(labels)) or not len(
        find_frequent_labels(labels[split.held_out], 2)
    ):
        raise _make_split_error(path, "no person has two faces to test on")
    return split


def _build_split(
    labels: Ids, training: Mask, explicit_examples: Mask, test: Mask, rng: np.random.Generator
) -> Split:
    """Select examples for every person in `test`.

    They are the person's `explicit_examples`, or else their `training` faces, or else a random
    sample of at most half of their `test` faces.
    """
    needs_examples = np.isin(labels, labels[test]) & ~np.isin(labels, labels[explicit_examples])
    examples = explicit_examples | (training & needs_examples)
    remaining_labels = np.where(test & ~np.isin(labels, labels[examples]), labels, -1)
    sample_sizes = np.minimum(_count_same_label(remaining_labels) // 2, MAX_EXAMPLES)
    is_sampled = shuffle_within_person(remaining_labels, rng) < sample_sizes
    examples |= (remaining_labels >= 0) & is_sampled
    return Split(training, examples, test & ~examples)


def _count_same_label(labels: Ids) -> Ids:
    """Return, for each face, the number of faces with its label."""
    return np.bincount(labels + 1)[labels + 1]


def _index_rows_by_name(dataset: Dataset, by_person: bool) -> dict[str, list[int]]:
    """Map each person's or file's name to its dataset rows. A skipped file maps to no rows."""
    names = [dataset.person_names[i] for i in dataset.labels] if by_person else dataset.files
    rows_by_name = defaultdict[str, list[int]](list)
    for row, name in enumerate(names):
        rows_by_name[_normalize_name(name)].append(row)
    skipped_names = [file.split("/")[0] if by_person else file for file in dataset.skipped]
    # Spreadsheets strip leading zeros, so the directory 007 may appear as 7.
    unpadded = {str(int(name)): rows for name, rows in rows_by_name.items() if name.isdecimal()}
    return {_normalize_name(name): [] for name in skipped_names} | unpadded | rows_by_name


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).replace("\\", "/")


def _find_column(records: list[dict[str, str]], aliases: tuple[str, ...], path: Path) -> str:
    for alias in aliases:
        if records and alias in records[0]:
            return alias
    raise _make_split_error(path, f"it has no rows or no column {aliases[0]!r}")


def _make_split_error(path: Path, reason: str) -> InvalidInputError:
    return InvalidInputError(
        "bad_split",
        f"{path} cannot be used: {reason}. It needs a column `file` (a path relative to the photo "
        "directory) or `person`, and a column `split` with the values train, test or example.",
    )
