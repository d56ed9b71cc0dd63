"""Queries on collections and their change logs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from facesearch.core.arrays import Ids
from facesearch.errors import ConflictError, NotFoundError
from facesearch.store.db.columns import get_record_columns
from facesearch.store.db.database import Connection, allocate_ids, insert_rows
from facesearch.store.schema import changes, collections

# Log entries retained per collection. An index that is more versions behind is rebuilt.
CHANGE_LOG_LENGTH = 10_000
# A deleted collection has this prefix, which no valid name has, until its rows are purged.
DELETED_NAME_PREFIX = "#deleted-"
IS_DELETED = collections.c.name.startswith(DELETED_NAME_PREFIX)


class Collection(NamedTuple):
    id: int
    name: str
    keep_originals: bool
    keep_previews: bool
    retention_days: float | None
    index_options: dict[str, Any]
    generation_id: int
    version: int
    classifiers_version: int
    image_count: int
    face_count: int
    created_at: datetime
    expires_at: datetime | None

    def is_expired(self, current_time: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= current_time


class Change(NamedTuple):
    added: Ids
    removed: Ids
    updated: Ids | None  # the faces whose filterable fields changed, or None if any may have


_COLUMNS = get_record_columns(collections, Collection)
_SELECT_BY_NAME = sa.select(*_COLUMNS).where(collections.c.name == sa.bindparam("name"))


def make_collection_not_found_error(name: str) -> NotFoundError:
    detail = f"There is no collection {name!r}. Create it with POST /v1/collections."
    return NotFoundError("collection_not_found", detail)


def insert_collection(connection: Connection, name: str, **values: Any) -> int:
    # Allocating the id locks the counter, so concurrent inserts cannot race past the name check.
    (new_id,) = allocate_ids(connection, collections)
    if find_collection(connection, name):
        detail = f"The collection {name!r} exists already. Use it, or choose another name."
        raise ConflictError("collection_exists", detail)
    insert_rows(connection, collections, [{"id": new_id, "name": name, **values}])
    return new_id


def find_collection(connection: Connection, name: str) -> Collection | None:
    row = connection.execute(_SELECT_BY_NAME, {"name": name}).first()
    return Collection._make(row) if row else None


def list_collections(connection: Connection) -> list[Collection]:
    rows = connection.execute(sa.select(*_COLUMNS).where(~IS_DELETED).order_by(collections.c.id))
    return [Collection._make(row) for row in rows]


def lock_collection(connection: Connection, collection: Collection) -> Collection:
    """Lock the collection's row until the transaction ends, and return its current values."""
    statement = sa.select(*_COLUMNS).where(collections.c.id == collection.id).with_for_update()
    row = connection.execute(statement).first()
    if row is None or row.name.startswith(DELETED_NAME_PREFIX):
        raise make_collection_not_found_error(collection.name)
    return Collection._make(row)


def update_collection(connection: Connection, collection_id: int, **values: Any) -> None:
    if values:
        connection.execute(collections.update().filter_by(id=collection_id).values(values))


def log_change(
    connection: Connection,
    collection_id: int,
    added: Sequence[int] = (),
    removed: Sequence[int] = (),
    image_count_delta: int = 0,
    updated: Sequence[int] | None = None,
) -> None:
    """Increment the collection's version, and log the `added` and `removed` face ids.

    `updated` lists the faces whose label or photo attributes changed. None means that any may have,
    after which every cached filter is evaluated on the whole collection again.
    """
    column = collections.c
    statement = collections.update().filter_by(id=collection_id)
    statement = statement.values(
        version=column.version + 1,
        face_count=column.face_count + len(added) - len(removed),
        image_count=column.image_count + image_count_delta,
    )
    version = connection.execute(statement.returning(column.version)).scalar_one()
    entry = {
        "collection_id": collection_id,
        "version": version,
        "added": np.asarray(added, "<i8").tobytes(),
        "removed": np.asarray(removed, "<i8").tobytes(),
        "updated": None if updated is None else np.asarray(updated, "<i8").tobytes(),
    }
    insert_rows(connection, changes, [entry])
    is_expired = changes.c.version <= version - CHANGE_LOG_LENGTH
    connection.execute(changes.delete().filter_by(collection_id=collection_id).where(is_expired))


def get_change_since(connection: Connection, collection: Collection, version: int) -> Change | None:
    """Return the combined changes after `version`, or None if some have left the log."""
    statement = sa.select(*changes.c["added", "removed", "updated"]).where(
        changes.c.collection_id == collection.id,
        changes.c.version.between(version + 1, collection.version),
    )
    rows = connection.execute(statement).all()
    if len(rows) != collection.version - version:
        return None
    updates = [row.updated for row in rows]
    return Change(
        np.frombuffer(b"".join(row.added for row in rows), "<i8"),
        np.frombuffer(b"".join(row.removed for row in rows), "<i8"),
        None if None in updates else np.frombuffer(b"".join(updates), "<i8"),
    )
