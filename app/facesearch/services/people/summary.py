"""What replies report about a person."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from facesearch.core.mining import TrainingResult
from facesearch.core.outliers import find_outliers
from facesearch.services.collections.state import CollectionState
from facesearch.store.db.database import Connection
from facesearch.store.repositories import faces, people, suggestions
from facesearch.store.repositories.classifiers import StoredClassifier
from facesearch.store.repositories.examples import Example


class Outlier(NamedTuple):
    example_id: int
    face_id: int | None
    filename: str | None


class PersonSummary(NamedTuple):
    classifier: StoredClassifier
    examples: list[Example]
    example_count: int
    negative_count: int
    suggestion_count: int
    pool_id: str | None  # None without a positive example
    mined_face_ids: list[int]
    outliers: list[Outlier] | None = None  # None in a list


def summarize_people(
    connection: Connection,
    state: CollectionState,
    rows: Sequence[StoredClassifier],
    max_examples: int | None,
) -> list[PersonSummary]:
    """Summarize a page of people without fitting any weights. `max_examples` is per person."""
    ids = [row.id for row in rows]
    counts = people.count_examples(connection, ids)
    mined_ids = people.list_mined_face_ids(connection, ids, state.generation.id)
    suggestion_counts = suggestions.count_suggestions(connection, ids)
    large_ids = {
        row_id
        for row_id in ids
        if max_examples is not None
        and counts.get((row_id, True), 0) + counts.get((row_id, False), 0) > max_examples
    }
    examples = people.list_example_records(connection, set(ids) - large_ids)
    if max_examples:
        for row_id in large_ids:
            examples |= people.list_example_records(connection, [row_id], limit=max_examples)
    return [
        PersonSummary(
            row,
            examples.get(row.id, []),
            counts.get((row.id, True), 0),
            counts.get((row.id, False), 0),
            suggestion_counts.get(row.id, 0),
            state.pool.id if (row.id, True) in counts else None,
            sorted(mined_ids[row.id]),
        )
        for row in rows
    ]


def summarize_person(
    connection: Connection,
    state: CollectionState,
    classifier: StoredClassifier,
    examples: list[Example],
    trained: TrainingResult | None,
    filename_by_crop_key: Mapping[str | None, str],
) -> PersonSummary:
    """Summarize one person with all their `examples`, and name the outliers among them."""
    positives = [example for example in examples if example.positive]
    is_outlier = find_outliers(state.pool, np.array([example.features for example in positives]))
    outliers = [positives[index] for index in np.flatnonzero(is_outlier)]
    faces_by_id = faces.get_faces_by_id(
        connection, [example.face_id for example in outliers if example.face_id]
    )

    def get_filename(example: Example) -> str | None:
        face = faces_by_id.get(example.face_id or 0)
        return face.filename if face else filename_by_crop_key.get(example.crop_key)

    return PersonSummary(
        classifier,
        examples,
        len(positives),
        len(examples) - len(positives),
        suggestions.count_suggestions(connection, [classifier.id]).get(classifier.id, 0),
        state.pool.id if trained else None,
        sorted(trained.mined_ids.tolist()) if trained else [],
        [Outlier(example.id, example.face_id, get_filename(example)) for example in outliers],
    )
