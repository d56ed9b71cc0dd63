"""Queries on faces."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

from facesearch.store.blobs.blob_gc import claim_blobs, schedule_blob_deletion
from facesearch.store.db.bulk import insert_columns
from facesearch.store.db.columns import build_bound_in_clause, build_in_clause, get_utc_now
from facesearch.store.db.database import Connection, allocate_ids
from facesearch.store.db.prepared import PreparedQuery
from facesearch.store.schema import faces, images


class NewFace(NamedTuple):
    image_id: int | None = None
    x: int | None = None
    y: int | None = None
    width: int | None = None
    height: int | None = None
    confidence: float | None = None
    landmarks: bytes | None = None
    label: str | None = None
    external_id: str | None = None
    thumbnail_key: str | None = None
    quality: float | None = None


class Suggestion(NamedTuple):
    classifier_id: int
    name: str
    score: float


class StoredFace(NamedTuple):
    """A face joined with its image. Most fields are None for a face added as a vector."""

    id: int
    collection_id: int
    image_id: int | None
    x: int | None
    y: int | None
    width: int | None
    height: int | None
    confidence: float | None
    quality: float | None
    label: str | None
    thumbnail_key: str | None
    external_id: str | None
    filename: str | None
    taken_at: str | None
    metadata: dict[str, Any] | None
    original_key: str | None
    preview_key: str | None
    suggestion: Suggestion | None = None  # Only `suggestions.attach_suggestions` sets it.


_SELECT_FACES: sa.Select[*tuple[Any, ...]] = sa.select(
    *faces.c["id", "collection_id", "image_id", "x", "y", "width", "height", "confidence"],
    *faces.c["quality", "label", "thumbnail_key"],
    sa.func.coalesce(faces.c.external_id, images.c.external_id),
    *images.c["filename", "taken_at", "metadata", "original_key", "preview_key"],
).outerjoin_from(faces, images)
_SELECT_BY_IDS = PreparedQuery(_SELECT_FACES.where(build_bound_in_clause(faces.c.id)))
_SELECT_BY_IMAGE_IDS = PreparedQuery(
    _SELECT_FACES.with_only_columns(
        *(
            sa.null() if column is images.c.metadata else column
            for column in _SELECT_FACES.selected_columns
        )
    )
    .where(build_bound_in_clause(faces.c.image_id))
    .order_by(faces.c.id)
)


def insert_faces(connection: Connection, collection_id: int, new_faces: Sequence[NewFace]) -> range:
    claim_blobs(connection, [face.thumbnail_key for face in new_faces])
    ids = allocate_ids(connection, faces, len(new_faces))
    columns = zip(NewFace._fields, zip(*new_faces, strict=True), strict=False)
    # Omit the columns that are entirely null, as most are for vectors.
    populated_columns = {
        name: values for name, values in columns if values.count(None) < len(values)
    }
    insert_columns(
        connection,
        faces,
        {"id": ids, **populated_columns},
        collection_id=collection_id,
        created_at=get_utc_now(),
    )
    return ids


def update_geometry(connection: Connection, face_id: int, landmarks: bytes, **box: int) -> None:
    connection.execute(faces.update().filter_by(id=face_id).values(landmarks=landmarks, **box))


def get_faces_by_id(connection: Connection, ids: list[int]) -> dict[int, StoredFace]:
    return {row[0]: StoredFace(*row) for row in _SELECT_BY_IDS.fetch_rows(connection, ids=ids)}


def list_faces_by_image(
    connection: Connection, image_ids: Iterable[int]
) -> dict[int, list[StoredFace]]:
    """Return the faces of each image by image id, with the main face first.

    Their `metadata` is None: it is the image's, and would be parsed again for each face.
    """
    faces_by_image: dict[int, list[StoredFace]] = {image_id: [] for image_id in image_ids}
    for row in _SELECT_BY_IMAGE_IDS.fetch_rows(connection, ids=list(faces_by_image)):
        face = StoredFace(*row)
        faces_by_image[cast("int", face.image_id)].append(face)
    return faces_by_image


def list_faces(
    connection: Connection, collection_id: int, label: str | None, after: int, limit: int
) -> list[StoredFace]:
    statement = _SELECT_FACES.where(faces.c.collection_id == collection_id, faces.c.id > after)
    if label is not None:
        statement = statement.where(faces.c.label == label)
    rows = connection.execute(statement.order_by(faces.c.id).limit(limit))
    return [StoredFace(*row) for row in rows]


def get_labels(connection: Connection, collection_id: int) -> dict[int, str]:
    """Return the label of each labelled face, by face id."""
    statement = sa.select(faces.c.id, faces.c.label).filter_by(collection_id=collection_id)
    rows = connection.execute(statement.where(faces.c.label.is_not(None)))
    return {row.id: row.label for row in rows}


def list_expired_vector_ids(
    connection: Connection, collection_id: int, created_before: datetime, limit: int
) -> list[int]:
    # Ids increase with creation time, so only the first `limit` faces need to be checked.
    ordered_faces = sa.select(faces).filter_by(collection_id=collection_id).order_by(faces.c.id)
    oldest = ordered_faces.limit(limit).subquery().c
    statement = sa.select(oldest.id).where(
        oldest.image_id.is_(None), oldest.created_at < created_before
    )
    return list(connection.scalars(statement))


def delete_faces(connection: Connection, ids: Iterable[int]) -> list[int]:
    """Delete the faces `ids`, and return the ids of those that existed."""
    condition = build_in_clause(faces.c.id, ids)
    schedule_blob_deletion(connection, faces.c.thumbnail_key, condition)
    return list(connection.scalars(faces.delete().where(condition).returning(faces.c.id)))
