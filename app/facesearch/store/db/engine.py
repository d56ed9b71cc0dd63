"""Creates the SQLAlchemy engine for a database URL."""

import sqlite3
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from facesearch.errors import SetupError

LOCK_TIMEOUT_SECONDS = 30

_ENGINE_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "pool_use_lifo": True,
    "hide_parameters": True,
}
_MAX_SQLITE_CONNECTIONS = 32
# The workers of a server divide these, so that it fits in the default `max_connections` of 100.
_POSTGRES_CONNECTIONS_PER_SERVER = 20
_MIN_POSTGRES_CONNECTIONS_PER_WORKER = 5
_POSTGRES_POOL_TIMEOUT_SECONDS = 10
_POSTGRES_SCHEMES = ("postgres", "postgresql", "postgresql+psycopg")
_SQLITE_PRAGMAS = (
    f"busy_timeout = {LOCK_TIMEOUT_SECONDS * 1000}",
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
)


def get_postgres_pool_size(worker_count: int) -> int:
    pool_size = _POSTGRES_CONNECTIONS_PER_SERVER // worker_count
    return max(pool_size, _MIN_POSTGRES_CONNECTIONS_PER_WORKER)


def create_engine(database_url: str, worker_count: int = 1) -> sa.Engine:
    try:
        url = sa.make_url(database_url)
        if url.drivername in _POSTGRES_SCHEMES:
            return _create_postgres_engine(url.set(drivername="postgresql+psycopg"), worker_count)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return _create_sqlite_engine(url)
    except (ArgumentError, ValueError):
        pass  # Not chained or quoted, because the error may contain the password.
    except ImportError as error:
        detail = "A PostgreSQL URL requires the `postgres` extra. Install `facesearch[postgres]`."
        raise SetupError("postgres_not_installed", detail) from error
    detail = "FACESEARCH_DATABASE_URL must be sqlite:///FILE or postgresql://USER@HOST/NAME."
    raise SetupError("bad_database_url", detail)


def _create_sqlite_engine(url: sa.URL) -> sa.Engine:
    if sqlite3.sqlite_version_info < (3, 35):  # It added RETURNING.
        detail = (
            f"This Python uses SQLite {sqlite3.sqlite_version}, and 3.35 or newer is required. "
            "Use a newer Python build, the container image, or PostgreSQL."
        )
        raise SetupError("unsupported_platform", detail)
    pool_size = _MAX_SQLITE_CONNECTIONS // 2
    engine = sa.create_engine(
        url,
        pool_size=pool_size,
        max_overflow=pool_size,
        pool_timeout=LOCK_TIMEOUT_SECONDS,
        **_ENGINE_OPTIONS,
    )
    sa.event.listen(engine, "connect", _set_pragmas)
    return engine


def _set_pragmas(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _create_postgres_engine(url: sa.URL, worker_count: int) -> sa.Engine:
    from facesearch.store.db import postgres

    engine = sa.create_engine(
        url,
        creator=partial(postgres.connect, url),
        pool_size=get_postgres_pool_size(worker_count),
        max_overflow=0,
        pool_timeout=_POSTGRES_POOL_TIMEOUT_SECONDS,
        use_native_hstore=False,
        **_ENGINE_OPTIONS,
    )
    sa.event.listen(engine, "checkout", postgres.reject_dropped_connection)
    return engine
