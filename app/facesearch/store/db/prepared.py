"""Runs a frequent query without SQLAlchemy's overhead, which on SQLite exceeds the query's time."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from facesearch.store.db.database import Connection

_Converter = Callable[[Any], Any]
_DIALECT = sqlite.dialect(paramstyle="named")


class PreparedQuery:
    """A SELECT whose variable parts are `sa.bindparam`s."""

    def __init__(self, statement: sa.Select[*tuple[Any, ...]]) -> None:
        self._statement = statement

    def fetch_rows(self, connection: Connection, **parameters: Any) -> Sequence[Sequence[Any]]:
        if connection.dialect.name != "sqlite":
            return connection.execute(self._statement, parameters).all()
        sql, constants, converters = self._compiled
        values = constants | {name: converters[name](value) for name, value in parameters.items()}
        driver_connection: Any = connection.connection.dbapi_connection
        try:
            rows = driver_connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise DBAPIError.instance(sql, None, error, sqlite3.Error) from error
        if not self._column_converters:
            return list(rows)
        rows = list(map(list, rows))
        for index, convert in self._column_converters:
            for row in rows:
                row[index] = convert(row[index])
        return list(rows)

    @cached_property
    def _compiled(self) -> tuple[str, dict[str, Any], dict[str, _Converter]]:
        """Return the SQL, the values of its constant parameters, and each parameter's converter."""
        compiled = self._statement.compile(dialect=_DIALECT)
        converters = {
            name: bind.type.dialect_impl(_DIALECT).bind_processor(_DIALECT) or (lambda value: value)
            for bind, name in compiled.bind_names.items()
        }
        constants = {name: converters[name](value) for name, value in compiled.params.items()}
        return compiled.string, constants, converters

    @cached_property
    def _column_converters(self) -> list[tuple[int, _Converter]]:
        converters = (
            column.type.dialect_impl(_DIALECT).result_processor(_DIALECT, None)
            for column in self._statement.selected_columns
        )
        return [(index, convert) for index, convert in enumerate(converters) if convert]
