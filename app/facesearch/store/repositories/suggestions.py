"""Derives suggestions from `person_matches` as they are read.

A match does not depend on any other person, so the rules that do are applied here. A new label, a
rejection or a deleted person therefore takes effect in its own transaction.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

import sqlalchemy as sa

from facesearch.store.db.columns import build_bound_in_clause
from facesearch.store.db.database import Connection
from facesearch.store.db.prepared import PreparedQuery
from facesearch.store.repositories import faces as face_repository
from facesearch.store.repositories.faces import StoredFace, Suggestion
from facesearch.store.schema import classifiers, examples, faces, person_matches

# The score by which a face's best match must exceed its second best.
MIN_SCORE_MARGIN = 0.05


def _build_suggestion_clause() -> sa.ColumnElement[bool]:
    """Return whether a row of `person_matches`, joined with `faces`, is the face's suggestion."""
    match = person_matches.c
    other_match, other_face = person_matches.alias("other_match").c, faces.alias("other_face").c

    def has_example(face_id: sa.ColumnElement[int], *clauses: sa.ColumnElement[bool]) -> sa.Exists:
        # `+ 0` stops SQLite from reading all of the person's examples instead of the face's.
        is_same_person = examples.c.classifier_id + 0 == match.classifier_id
        statement = sa.exists().where(examples.c.face_id == face_id, is_same_person, *clauses)
        return statement.correlate_except(examples)

    is_ambiguous = sa.exists().where(
        other_match.face_id == match.face_id,
        other_match.classifier_id != match.classifier_id,
        other_match.score > match.score - MIN_SCORE_MARGIN,
    )
    matches_better = sa.exists().where(
        other_match.face_id == other_face.id,
        other_match.classifier_id == match.classifier_id,
        sa.tuple_(other_match.score, match.face_id) > sa.tuple_(match.score, other_match.face_id),
    )
    is_elsewhere_in_photo = sa.exists().where(
        other_face.image_id == faces.c.image_id,
        other_face.id != faces.c.id,
        has_example(other_face.id, examples.c.positive)
        | (other_face.label.is_(None) & matches_better.correlate_except(other_match.score.table)),
    )
    return (
        faces.c.label.is_(None) & ~has_example(faces.c.id) & ~is_ambiguous & ~is_elsewhere_in_photo
    )


_SELECT_SUGGESTED = (
    sa.select(person_matches.c.face_id)
    .join_from(person_matches, faces)
    .where(_build_suggestion_clause())
)
_IS_GIVEN_PERSON = person_matches.c.classifier_id == sa.bindparam("classifier_id")
_SELECT_BY_FACE_IDS = PreparedQuery(
    _SELECT_SUGGESTED.add_columns(classifiers.c.id, classifiers.c.name, person_matches.c.score)
    .join_from(person_matches, classifiers)
    .where(build_bound_in_clause(person_matches.c.face_id))
)
_SELECT_SUGGESTED_IMAGE_IDS = PreparedQuery(
    _SELECT_SUGGESTED.with_only_columns(faces.c.image_id).where(_IS_GIVEN_PERSON)
)
_SELECT_CONFIRMED_IMAGE_IDS = PreparedQuery(
    sa.select(faces.c.image_id)
    .join_from(examples, faces)
    .where(examples.c.classifier_id == sa.bindparam("classifier_id"), examples.c.positive)
)
_COUNT_BY_PERSON = (
    _SELECT_SUGGESTED.with_only_columns(person_matches.c.classifier_id, sa.func.count())
    .where(build_bound_in_clause(person_matches.c.classifier_id))
    .group_by(person_matches.c.classifier_id)
)


def attach_suggestions(connection: Connection, face_rows: Sequence[StoredFace]) -> list[StoredFace]:
    """Return `face_rows` with `suggestion` set on the faces that have one."""
    suggestion_by_id = {}
    if ids := [face.id for face in face_rows if face.label is None]:
        rows = _SELECT_BY_FACE_IDS.fetch_rows(connection, ids=ids)
        suggestion_by_id = {face_id: Suggestion(*values) for face_id, *values in rows}
    return [
        StoredFace._make((*face[:-1], suggestion_by_id[face.id]))
        if face.id in suggestion_by_id
        else face
        for face in face_rows
    ]


def get_faces_by_id(connection: Connection, ids: list[int]) -> dict[int, StoredFace]:
    """Return the same as `faces.get_faces_by_id`, with the suggestions."""
    face_rows = list(face_repository.get_faces_by_id(connection, ids).values())
    return {face.id: face for face in attach_suggestions(connection, face_rows)}


def list_faces_by_image(
    connection: Connection, image_ids: Iterable[int]
) -> dict[int, list[StoredFace]]:
    """Return the same as `faces.list_faces_by_image`, with the suggestions."""
    faces_by_image = face_repository.list_faces_by_image(connection, image_ids)
    all_faces = iter(attach_suggestions(connection, list(chain(*faces_by_image.values()))))
    return {key: list(islice(all_faces, len(rows))) for key, rows in faces_by_image.items()}


def list_suggested_faces(
    connection: Connection, classifier_id: int, after: int, limit: int
) -> list[StoredFace]:
    face_id = person_matches.c.face_id
    statement = _SELECT_SUGGESTED.where(_IS_GIVEN_PERSON, face_id > after).order_by(face_id)
    ids = list(connection.scalars(statement.limit(limit), {"classifier_id": classifier_id}))
    return [face for _, face in sorted(get_faces_by_id(connection, ids).items())]


def count_suggestions(connection: Connection, classifier_ids: Iterable[int]) -> dict[int, int]:
    """Return the number of suggested faces by classifier id, omitting those with none."""
    rows = connection.execute(_COUNT_BY_PERSON, {"ids": list(classifier_ids)})
    return {row[0]: row[1] for row in rows}


def get_suggested_image_ids(connection: Connection, classifier_id: int) -> set[int]:
    return _get_image_ids(connection, _SELECT_SUGGESTED_IMAGE_IDS, classifier_id)


def get_confirmed_image_ids(connection: Connection, classifier_id: int) -> set[int]:
    return _get_image_ids(connection, _SELECT_CONFIRMED_IMAGE_IDS, classifier_id)


def _get_image_ids(connection: Connection, query: PreparedQuery, classifier_id: int) -> set[int]:
    rows = query.fetch_rows(connection, classifier_id=classifier_id)
    return {image_id for (image_id,) in rows} - {None}  # A face added as a vector has no image.
