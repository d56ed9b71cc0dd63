"""Bulk inserts that bypass SQLAlchemy's per-row overhead."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import sqlalchemy as sa

from facesearch.store.db.database import Connection


def insert_columns(
    connection: Connection,
    table: sa.Table,
    columns: Mapping[str, Iterable[int | float | str | bytes | None]],
    **constants: Any,
) -> None:
    """Insert one row per element of the iterables in `columns`, with `constants` in every row."""
    dialect = connection.dialect
    values = list(columns.values())
    for name, constant in constants.items():
        convert = table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
        values.append(repeat(convert(constant) if convert else constant))
    if rows := list(zip(*values, strict=False)):
        insert_tuples(connection, table.name, [*columns, *constants], rows)


def insert_tuples(
    connection: Connection, table_name: str, columns: list[str], rows: Sequence[tuple[Any, ...]]
) -> None:
    quote = connection.dialect.identifier_preparer.quote_identifier
    target = f"{quote(table_name)} ({', '.join(map(quote, columns))})"
    if connection.dialect.name == "sqlite":
        placeholders = ", ".join("?" * len(columns))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({placeholders})", rows)
    else:
        from facesearch.store.db.postgres import copy_rows

        copy_rows(connection, target, rows)
