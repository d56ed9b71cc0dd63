"""Queries on the names of group photos that recognition has not yet assigned to a face."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.core.arrays import Floats
from facesearch.store.db.columns import build_in_clause, get_record_columns
from facesearch.store.db.database import Connection, insert_rows
from facesearch.store.db.lookup import list_existing_values
from facesearch.store.repositories import features
from facesearch.store.repositories.generations import Generation
from facesearch.store.schema import deferred_labels, face_features, faces


class DeferredLabel(NamedTuple):
    image_id: int
    name_digest: str
    is_label: bool
    face_id: int | None = None  # the face that has the name provisionally


class CandidateFace(NamedTuple):
    id: int
    label: str | None
    features: Floats


_SELECT_ROWS = sa.select(*get_record_columns(deferred_labels, DeferredLabel))


def list_rows(connection: Connection, name_digest: str) -> list[DeferredLabel]:
    """A digest includes the collection's id, so the rows are of one collection."""
    rows = connection.execute(_SELECT_ROWS.filter_by(name_digest=name_digest))
    return [DeferredLabel._make(row) for row in rows]


def list_stored_digests(connection: Connection, name_digests: Iterable[str]) -> set[str]:
    column = deferred_labels.c.name_digest
    return list_existing_values(connection, column, name_digests)


def list_provisional_face_ids(connection: Connection, image_ids: Iterable[int]) -> set[int]:
    statement = sa.select(deferred_labels.c.face_id).where(
        build_in_clause(deferred_labels.c.image_id, image_ids),
        deferred_labels.c.face_id.is_not(None),
    )
    return set(connection.scalars(statement))


def replace_rows(
    connection: Connection,
    name_digest: str,
    image_ids: Iterable[int],
    rows: Sequence[DeferredLabel],
) -> None:
    """Replace the name's rows for `image_ids` with `rows`."""
    statement = deferred_labels.delete().filter_by(name_digest=name_digest)
    connection.execute(statement.where(build_in_clause(deferred_labels.c.image_id, image_ids)))
    insert_rows(connection, deferred_labels, [row._asdict() for row in rows])


def release_faces(connection: Connection, face_condition: sa.ColumnElement[bool]) -> None:
    """End the provisional state of the faces' labels. Their names then wait for a match."""
    condition = deferred_labels.c.face_id.in_(sa.select(faces.c.id).where(face_condition))
    connection.execute(deferred_labels.update().where(condition).values(face_id=None))


def release_faces_by_id(connection: Connection, face_ids: Iterable[int]) -> None:
    release_faces(connection, build_in_clause(faces.c.id, face_ids))


def list_candidate_faces(
    connection: Connection, generation: Generation, image_ids: Iterable[int]
) -> dict[int, list[CandidateFace]]:
    """Return the faces of each image, including those that the transaction has inserted."""
    faces_by_image: dict[int, list[CandidateFace]] = {image_id: [] for image_id in image_ids}
    statement = (
        sa.select(*faces.c["image_id", "id", "label"], face_features.c.features)
        .join_from(faces, face_features)
        .where(
            build_in_clause(faces.c.image_id, faces_by_image),
            face_features.c.encoding_id == generation.encoding_id,
        )
    )
    for row in connection.execute(statement):
        (vector,) = features.from_bytes([row.features], generation.encoding.dimension)
        faces_by_image[row.image_id].append(CandidateFace(row.id, row.label, vector))
    return faces_by_image
