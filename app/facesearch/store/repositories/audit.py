"""Queries on the audit log."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import get_record_columns
from facesearch.store.db.database import Connection, insert_with_new_ids
from facesearch.store.schema import audit, collections


class AuditEntry(NamedTuple):
    at: datetime
    key_id: int | None
    key_name: str
    action: str
    collection: str | None
    details: dict[str, Any]  # Only ids and counts, never a photo, a filename or a label.
    id: int = 0


def insert_entries(connection: Connection, entries: Sequence[AuditEntry]) -> None:
    insert_with_new_ids(connection, audit, [entry._asdict() for entry in entries])


def list_entries(
    connection: Connection, collection_names: Sequence[str] | None, after: int, limit: int
) -> list[AuditEntry]:
    """Return entries with ids above `after`, oldest first.

    `collection_names` selects the collections that have those names now, and not deleted ones
    that had them. None selects every entry.
    """
    statement = sa.select(*get_record_columns(audit, AuditEntry)).where(audit.c.id > after)
    if collection_names is not None:
        is_selected = audit.c.collection.in_(collection_names)
        last_deletion = (
            sa.select(audit.c.collection, sa.func.max(audit.c.id).label("id"))
            .where(is_selected, audit.c.action == "delete_collection")
            .group_by(audit.c.collection)
            .subquery()
        )
        # Neither test suffices alone: a buffered entry gets its id late, and clocks can differ.
        is_after_deletion = sa.and_(
            audit.c.id > last_deletion.c.id, audit.c.at >= collections.c.created_at
        )
        statement = (
            statement.join(collections, collections.c.name == audit.c.collection)
            .outerjoin(last_deletion, last_deletion.c.collection == audit.c.collection)
            .where(is_selected, last_deletion.c.id.is_(None) | is_after_deletion)
        )
    rows = connection.execute(statement.order_by(audit.c.id).limit(limit))
    return [AuditEntry._make(row) for row in rows]
