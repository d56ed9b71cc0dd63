"""Identifies rows across copies of a database, in which one id may belong to different rows."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from facesearch.store import schema
from facesearch.store.db.columns import build_in_clause
from facesearch.store.db.database import Connection

TableName = Literal["faces", "classifiers"]


def get_creation_times(
    connection: Connection, table_name: TableName, ids: Iterable[int]
) -> dict[int, datetime]:
    column = schema.metadata.tables[table_name].c
    statement = sa.select(column.id, column.created_at).where(build_in_clause(column.id, ids))
    return {row.id: row.created_at for row in connection.execute(statement.order_by(column.id))}


def list_existing_ids(
    connection: Connection, table_name: TableName, creation_times: Mapping[int, datetime]
) -> list[int]:
    """Return the ids of the rows that have both an id and its time in `creation_times`."""
    stored_times = get_creation_times(connection, table_name, creation_times)
    return [row_id for row_id, time in stored_times.items() if time == creation_times[row_id]]
