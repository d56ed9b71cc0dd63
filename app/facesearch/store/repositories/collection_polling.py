"""Queries with which periodic tasks find work without a statement for each collection."""

from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from facesearch.store.db.columns import get_record_columns
from facesearch.store.db.database import Connection
from facesearch.store.repositories.collections import IS_DELETED, Collection
from facesearch.store.schema import changes, collections, faces, images

_SELECT_COLLECTIONS = sa.select(*get_record_columns(collections, Collection)).where(~IS_DELETED)
_SELECT_FINGERPRINT = sa.select(
    sa.func.count(),
    sa.func.max(collections.c.id),
    *map(sa.func.sum, collections.c["version", "generation_id", "face_count", "image_count"]),
).where(~IS_DELETED)


def get_fingerprint(connection: Connection) -> tuple[Any, ...]:
    """Return a value that changes when a collection is created or deleted, or its index changes."""
    return tuple(connection.execute(_SELECT_FINGERPRINT).one())


def count_collections_and_faces(connection: Connection) -> tuple[int, int]:
    statement = sa.select(sa.func.count(), sa.func.sum(collections.c.face_count)).where(~IS_DELETED)
    collection_count, face_count = connection.execute(statement).one()
    return collection_count, int(face_count or 0)


def find_collection_by_id(connection: Connection, collection_id: int) -> Collection | None:
    row = connection.execute(_SELECT_COLLECTIONS.filter_by(id=collection_id)).first()
    return Collection._make(row) if row else None


def has_removals_since(connection: Connection, collection: Collection, version: int) -> bool:
    """Return whether a face was removed after `version`. True if the log no longer reaches it."""
    statement = sa.select(sa.func.count()).where(
        changes.c.collection_id == collection.id,
        changes.c.version.between(version + 1, collection.version),
        sa.func.length(changes.c.removed) == 0,
    )
    return connection.execute(statement).scalar_one() != collection.version - version


def list_names_with_expired_data(
    connection: Connection, current_time: datetime, grace_period: timedelta = timedelta()
) -> list[str]:
    """Return the expired collections, and those with rows `grace_period` past their retention."""
    column = collections.c
    names = set(connection.scalars(sa.select(column.name).where(column.expires_at <= current_time)))
    periods = sa.select(column.retention_days).where(column.retention_days.is_not(None)).distinct()
    # Ids increase with creation time, and faces have no index on `created_at`.
    oldest_face_time = (
        sa.select(faces.c.created_at)
        .where(faces.c.collection_id == column.id)
        .order_by(faces.c.id)
        .limit(1)
        .scalar_subquery()
    )
    for retention_days in connection.scalars(periods).all():
        cutoff = current_time - timedelta(days=retention_days) - grace_period
        has_expired_image = sa.exists().where(
            images.c.collection_id == column.id, images.c.created_at < cutoff
        )
        statement = sa.select(column.name).where(
            column.retention_days == retention_days, has_expired_image | (oldest_face_time < cutoff)
        )
        names.update(connection.scalars(statement))
    return sorted(names)
