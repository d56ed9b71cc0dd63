"""Queries on the link between labelled faces and the examples of the person whom they name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.bulk import insert_columns
from facesearch.store.db.columns import build_in_clause
from facesearch.store.db.database import Connection, allocate_ids
from facesearch.store.repositories import collections, deferred_labels, person_matches
from facesearch.store.schema import classifiers, examples, faces


class FaceExample(NamedTuple):
    """An example that is a face of the collection."""

    id: int
    face_id: int
    classifier_id: int
    name: str  # of the classifier
    positive: bool


def list_face_examples(connection: Connection, face_ids: Iterable[int]) -> list[FaceExample]:
    statement = (
        sa.select(*examples.c["id", "face_id", "classifier_id"], classifiers.c.name)
        .add_columns(examples.c.positive)
        .join_from(examples, classifiers)
        .where(build_in_clause(examples.c.face_id, face_ids))
    )
    return [FaceExample._make(row) for row in connection.execute(statement)]


def insert_confirmed_faces(
    connection: Connection, face_ids: Sequence[int], classifier_ids: Sequence[int]
) -> None:
    """Make each of `face_ids` a positive example of the classifier at the same index."""
    ids = allocate_ids(connection, examples, len(face_ids))
    columns = {"id": ids, "face_id": face_ids, "classifier_id": classifier_ids}
    insert_columns(connection, examples, columns, positive=True)


def write_label(
    connection: Connection, collection_id: int, face_ids: Iterable[int], label: str | None
) -> None:
    _update_labels(connection, collection_id, build_in_clause(faces.c.id, face_ids), label)


def replace_label(
    connection: Connection,
    collection_id: int,
    old_label: str | None,
    new_label: str | None,
    face_ids: Iterable[int] | None = None,
) -> None:
    """Replace `old_label` on the faces `face_ids`, or on all of the collection's faces."""
    if face_ids is None:
        selection = faces.c.collection_id == collection_id
    else:
        selection = build_in_clause(faces.c.id, face_ids)
    _update_labels(connection, collection_id, selection & (faces.c.label == old_label), new_label)


def clear_example_labels(
    connection: Connection, collection_id: int, example_ids: Iterable[int]
) -> None:
    """Clear the label of each example's face, if that label is the example's classifier's name."""
    statement = (
        sa.select(examples.c.face_id)
        .join_from(examples, classifiers)
        .join(faces, faces.c.id == examples.c.face_id)
        .where(build_in_clause(examples.c.id, example_ids), faces.c.label == classifiers.c.name)
    )
    if face_ids := connection.scalars(statement).all():
        write_label(connection, collection_id, face_ids, None)


def list_confirmed_face_ids(connection: Connection, collection_id: int) -> list[int]:
    """Return the faces that have a label or are a positive example."""
    labelled = sa.select(faces.c.id).filter_by(collection_id=collection_id)
    confirmed = (
        sa.select(examples.c.face_id).join(classifiers).filter_by(collection_id=collection_id)
    )
    statement = sa.union(
        labelled.where(faces.c.label.is_not(None)),
        confirmed.where(examples.c.positive, examples.c.face_id.is_not(None)),
    )
    return list(connection.scalars(statement))


def _update_labels(
    connection: Connection,
    collection_id: int,
    condition: sa.ColumnElement[bool],
    label: str | None,
) -> None:
    deferred_labels.release_faces(connection, condition)
    if label is None:
        person_matches.queue_faces(connection, condition)
    statement = faces.update().where(condition).values(label=label).returning(faces.c.id)
    if face_ids := connection.scalars(statement).all():
        collections.log_change(connection, collection_id, updated=face_ids)
