"""Looks up more text values than one statement can bind."""

from collections.abc import Iterable

import sqlalchemy as sa
from more_itertools import chunked

from facesearch.store.db.database import Connection

_MAX_BOUND_VALUES = 10_000


def list_existing_values(
    connection: Connection, column: sa.ColumnElement[str], values: Iterable[str]
) -> set[str]:
    return {
        value
        for batch in chunked(values, _MAX_BOUND_VALUES)
        for value in connection.scalars(sa.select(column).distinct().where(column.in_(batch)))
    }
