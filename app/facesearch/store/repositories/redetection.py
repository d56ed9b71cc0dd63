"""The queries of the job that detects faces again in stored photos."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import build_in_clause, get_record_columns
from facesearch.store.db.database import Connection
from facesearch.store.schema import audit, collections, faces, images


class PhotoSource(NamedTuple):
    id: int
    width: int
    height: int
    original_key: str | None
    has_deleted_faces: bool


_SELECT_SOURCES = sa.select(*get_record_columns(images, PhotoSource)).order_by(images.c.id)


def list_photo_sources(
    connection: Connection, collection_id: int, after: int, created_until: datetime, limit: int
) -> list[PhotoSource]:
    statement = _SELECT_SOURCES.filter_by(collection_id=collection_id).where(
        images.c.id > after, images.c.created_at <= created_until
    )
    return [PhotoSource._make(row) for row in connection.execute(statement.limit(limit))]


def mark_images_of_deleted_faces(connection: Connection, face_ids: Iterable[int]) -> None:
    """Set `has_deleted_faces` on the images of `face_ids`. Call it before deleting those faces."""
    image_ids = sa.select(faces.c.image_id).where(build_in_clause(faces.c.id, face_ids))
    connection.execute(
        images.update().where(images.c.id.in_(image_ids)).values(has_deleted_faces=True)
    )


def count_erasures(connection: Connection, collection_id: int) -> int:
    """Count the collection's erasures in the audit log, which alone has those of format 0001."""
    statement = (
        sa.select(sa.func.count())
        .join_from(audit, collections, collections.c.name == audit.c.collection)
        .where(collections.c.id == collection_id, audit.c.at >= collections.c.created_at)
    )
    return connection.execute(statement.where(audit.c.action == "erase")).scalar_one()
