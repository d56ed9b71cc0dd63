"""Column types and expressions that behave the same on SQLite and PostgreSQL."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

# Only a column declared INTEGER becomes SQLite's row id.
Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Text that is compared by code point, regardless of the database's locale.
OrderedText = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_IdList = sa.JSON().with_variant(sa.ARRAY(sa.BigInteger()), "postgresql")


class UtcTime(sa.TypeDecorator[datetime]):
    """A timezone-aware datetime, stored as naive UTC."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def get_utc_now() -> datetime:
    return datetime.now(UTC)


class _InIdList(FunctionElement[bool]):
    inherit_cache = True


@compiles(_InIdList, "sqlite")
def _compile_for_sqlite(element: _InIdList, compiler: SQLCompiler, **options: Any) -> str:
    column, ids = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({ids}))"


@compiles(_InIdList, "postgresql")
def _compile_for_postgresql(element: _InIdList, compiler: SQLCompiler, **options: Any) -> str:
    column, ids = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} = ANY({ids})"


def build_in_clause(column: sa.ColumnElement[int], ids: Iterable[int]) -> sa.ColumnElement[bool]:
    """Return `column IN ids` with one bind parameter, so that `ids` may have any length."""
    return _InIdList(column, sa.bindparam(None, list(map(int, ids)), _IdList))


def build_bound_in_clause(column: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """Return `column IN :ids`, for a prebuilt statement that binds `ids` on execution."""
    return _InIdList(column, sa.bindparam("ids", type_=_IdList))


def get_record_columns(table: sa.Table, record: type[NamedTuple]) -> list[sa.ColumnElement[Any]]:
    """Return the columns of `table` that match the fields of `record`, in field order."""
    return [table.c[name] for name in record._fields]
