"""Writes `person_matches`, and tracks which faces and people have yet to be matched."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.bulk import insert_columns
from facesearch.store.db.columns import build_in_clause
from facesearch.store.db.database import Connection
from facesearch.store.repositories.collections import Collection, update_collection
from facesearch.store.schema import (
    MATCHING_IS_DUE,
    classifiers,
    collections,
    faces,
    match_queue,
    person_matches,
)


class Match(NamedTuple):
    face_id: int
    classifier_id: int
    score: float


class PersonCursor(NamedTuple):
    """A position in the order of the people's last changes."""

    version: int = -1
    classifier_id: int = 0


class Calibration(NamedTuple):
    """What a scan's thresholds depend on. It is fixed until the next full scan."""

    generation_id: int
    face_count: int
    pair_rate: float


class Progress(NamedTuple):
    """The faces up to `last_face_id` are matched with the people up to `person_cursor`."""

    calibration: Calibration
    person_cursor: PersonCursor
    last_face_id: int


_SELECT_DUE_NAMES = sa.select(collections.c.name).where(MATCHING_IS_DUE)
_CURSOR_COLUMNS = classifiers.c["version", "id"]


def list_due_collection_names(connection: Connection) -> list[str]:
    """Read a partial index, which has no entry for a collection that has not changed."""
    return list(connection.scalars(_SELECT_DUE_NAMES))


def find_progress(connection: Connection, collection_id: int) -> Progress | None:
    statement = sa.select(collections.c.match_progress).filter_by(id=collection_id)
    if (values := connection.scalar(statement)) is None:
        return None
    calibration, person_cursor, last_face_id = values
    return Progress(Calibration(*calibration), PersonCursor(*person_cursor), last_face_id)


def save_progress(
    connection: Connection, collection: Collection, progress: Progress, is_complete: bool
) -> None:
    """`collection` is the row as it was before the step, so a later change leaves it due."""
    update_collection(
        connection,
        collection.id,
        match_progress=progress,
        matched_generation_id=collection.generation_id,
        matched_version=collection.version + collection.classifiers_version if is_complete else 0,
    )


def list_changed_people(
    connection: Connection, collection: Collection, after: PersonCursor, limit: int
) -> list[PersonCursor]:
    statement = _select_changed_people(collection, after).order_by(*_CURSOR_COLUMNS)
    return [PersonCursor._make(row) for row in connection.execute(statement.limit(limit))]


def count_changed_people(
    connection: Connection, collection: Collection, after: PersonCursor
) -> int:
    statement = _select_changed_people(collection, after).with_only_columns(sa.func.count())
    return connection.execute(statement).scalar_one()


def get_latest_person_cursor(connection: Connection, collection: Collection) -> PersonCursor:
    order = [column.desc() for column in _CURSOR_COLUMNS]
    statement = _select_changed_people(collection, PersonCursor()).order_by(*order)
    return PersonCursor(*connection.execute(statement.limit(1)).first() or ())


def list_face_labels(
    connection: Connection, collection_id: int, after: int, limit: int
) -> list[tuple[int, str | None]]:
    statement = sa.select(faces.c.id, faces.c.label).filter_by(collection_id=collection_id)
    rows = connection.execute(statement.where(faces.c.id > after).order_by(faces.c.id).limit(limit))
    return [(face_id, label) for face_id, label in rows.all()]


def select_unlabelled_ids(connection: Connection, face_ids: Iterable[int]) -> list[int]:
    statement = sa.select(faces.c.id).where(build_in_clause(faces.c.id, face_ids))
    return list(connection.scalars(statement.where(faces.c.label.is_(None))).all())


def queue_faces(connection: Connection, condition: sa.ColumnElement[bool]) -> None:
    """Queue the labelled faces that meet `condition`. Call it before clearing their labels."""
    is_queued = sa.exists().where(match_queue.c.face_id == faces.c.id)
    rows = sa.select(faces.c.id, faces.c.collection_id)
    rows = rows.where(condition, faces.c.label.is_not(None), ~is_queued)
    connection.execute(match_queue.insert().from_select(["face_id", "collection_id"], rows))


def list_queued_face_ids(connection: Connection, collection_id: int, limit: int) -> list[int]:
    statement = sa.select(match_queue.c.face_id).filter_by(collection_id=collection_id)
    return list(connection.scalars(statement.limit(limit)))


def dequeue_faces(connection: Connection, face_ids: Sequence[int]) -> None:
    if face_ids:
        condition = build_in_clause(match_queue.c.face_id, face_ids)
        connection.execute(match_queue.delete().where(condition))


def replace_matches(
    connection: Connection,
    face_ids: Sequence[int],
    classifier_ids: Sequence[int],
    matches: Iterable[Match],
) -> None:
    """Replace the matches of `face_ids` and of `classifier_ids`, skipping deleted rows."""
    for name, ids in (("face_id", face_ids), ("classifier_id", classifier_ids)):
        if ids:
            condition = build_in_clause(person_matches.c[name], ids)
            connection.execute(person_matches.delete().where(condition))
    scores = {(match.face_id, match.classifier_id): match.score for match in matches}
    if not scores:
        return
    existing_face_ids, existing_classifier_ids = (
        set(connection.scalars(sa.select(table.c.id).where(build_in_clause(table.c.id, set(ids)))))
        for table, ids in zip((faces, classifiers), zip(*scores, strict=True), strict=True)
    )
    rows = [
        (face_id, classifier_id, score)
        for (face_id, classifier_id), score in scores.items()
        if face_id in existing_face_ids and classifier_id in existing_classifier_ids
    ]
    columns = dict(zip(Match._fields, zip(*rows, strict=True), strict=False))
    insert_columns(connection, person_matches, columns)


def _select_changed_people(collection: Collection, after: PersonCursor) -> sa.Select[int, int]:
    """Omit the changes since `collection` was read, which a matcher may not have loaded."""
    return sa.select(*_CURSOR_COLUMNS).where(
        classifiers.c.collection_id == collection.id,
        classifiers.c.version <= collection.classifiers_version,
        sa.tuple_(*_CURSOR_COLUMNS) > tuple(after),
    )
