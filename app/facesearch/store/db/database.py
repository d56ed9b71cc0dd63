"""Connections and transactions."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.exc import DatabaseError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from facesearch.errors import ConflictError, UnavailableError
from facesearch.runtime.file_lock import lock_file, lock_file_fairly
from facesearch.runtime.process_group import ProcessGroup
from facesearch.store import schema
from facesearch.store.db.engine import create_engine, get_postgres_pool_size

log = logging.getLogger(__name__)

Connection = sa.Connection

# Writers block on each other's row locks, so they are limited to part of the connection pool.
_POSTGRES_WRITER_SHARE = 0.4
# The timeout releases the locks of a replica that hangs or loses power inside a transaction.
_POSTGRES_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '2min'"
)
# Arbitrary ids of PostgreSQL advisory locks.
_MIGRATION_LOCK_ID = 0xFACE
_BACKUP_LOCK_ID = 0xFACF
_IS_BACKUP_LOCK_HELD = sa.text(
    "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database "
    f"WHERE locktype = 'advisory' AND objid = {_BACKUP_LOCK_ID} AND datname = current_database())"
)


class Database:
    """A connection pool for SQLite or PostgreSQL."""

    def __init__(self, url: str, group: ProcessGroup | None = None) -> None:
        worker_count = group.worker_count if group else 1
        self._engine = create_engine(url, worker_count)
        self.url = self._engine.url
        # True for PostgreSQL, where other servers may also write.
        self.is_shared = self._engine.dialect.name != "sqlite"
        self.file = None if self.is_shared else Path(self.url.database or "")
        postgres_writer_count = int(_POSTGRES_WRITER_SHARE * get_postgres_pool_size(worker_count))
        self._writer_slots = threading.Semaphore(postgres_writer_count if self.is_shared else 1)
        self._writer_lock_path = None
        if group and group.is_multiprocess and not self.is_shared:
            self._writer_lock_path = group.run_directory / "database-writer.lock"

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield an autocommit connection. An outage raises `UnavailableError`."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except PoolTimeoutError as error:
            raise self.make_unavailable_error("every connection is in use") from error
        except DBAPIError as error:
            if _is_outage(error):
                raise self.make_unavailable_error(error.orig) from error
            raise

    @contextmanager
    def acquire_writer_slot(self) -> Iterator[None]:
        """Wait behind the server's other writers.

        SQLite's own busy handler polls, so it could starve a worker until its timeout.
        """
        with ExitStack() as stack:
            stack.enter_context(self._writer_slots)
            if self._writer_lock_path:
                try:
                    stack.enter_context(lock_file_fairly(self._writer_lock_path))
                except OSError as error:
                    raise self.make_unavailable_error(error.strerror) from error
            yield

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Yield a write transaction, which commits unless the block raises."""
        with self.acquire_writer_slot(), self.connect() as connection:
            connection.exec_driver_sql(_POSTGRES_BEGIN if self.is_shared else "BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def begin_migration(self) -> Iterator[Connection]:
        """Yield a write transaction for schema changes, serialized across replicas."""
        with self.begin_write() as connection:
            if self.is_shared:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
            yield connection

    @contextmanager
    def begin_snapshot(self) -> Iterator[Connection]:
        """Yield a repeatable-read transaction, which does not block writers."""
        with self.connect() as connection:
            mode = " ISOLATION LEVEL REPEATABLE READ READ ONLY" if self.is_shared else ""
            connection.exec_driver_sql(f"BEGIN{mode}")
            yield connection

    @contextmanager
    def hold_backup_lock(self) -> Iterator[None]:
        """Make `is_backup_running` true in every process, until the block or the process ends."""
        with ExitStack() as stack:
            if self.is_shared:
                connection = stack.enter_context(self.connect())
                stack.callback(connection.invalidate)  # The lock lasts as long as the session.
                connection.execute(sa.select(sa.func.pg_advisory_lock_shared(_BACKUP_LOCK_ID)))
            else:
                try:
                    stack.enter_context(FileLock(self._backup_lock_path).acquire(timeout=2))
                except Timeout as error:
                    detail = (
                        "Another backup of this database is running. Retry when it has finished."
                    )
                    raise ConflictError("backup_running", detail) from error
            yield

    def is_backup_running(self) -> bool:
        """Return whether a backup is running, during which no blob may be deleted."""
        if self.is_shared:
            with self.connect() as connection:
                return bool(connection.scalar(_IS_BACKUP_LOCK_HELD))
        # The lock is shared, so that concurrent callers do not mistake each other for a backup.
        with lock_file(self._backup_lock_path, blocking=False, shared=True) as is_locked:
            return not is_locked

    def make_unavailable_error(self, cause: object) -> UnavailableError:
        reason = str(cause).partition("\n")[0]
        if self.is_shared:  # PostgreSQL's messages would reveal hosts and users to API clients.
            log.warning("PostgreSQL is unavailable: %s", reason)
            reason = "see the server log"
        detail = f"The database is unavailable ({reason}). Retry later."
        return UnavailableError("database_unavailable", detail)

    def close(self) -> None:
        self._engine.dispose()

    @property
    def _backup_lock_path(self) -> Path:
        return Path(f"{self.file}.backup.lock")


def allocate_ids(connection: Connection, table: sa.Table, count: int = 1) -> range:
    """Reserve `count` consecutive ids for `table`. Its counter stays locked until the commit."""
    counter = schema.counters.c
    update = schema.counters.update().where(counter.name == table.name)
    statement = update.values(last_id=counter.last_id + count).returning(counter.last_id)
    last_id: int = connection.execute(statement).scalar_one()
    return range(last_id - count + 1, last_id + 1)


def insert_rows(connection: Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def insert_with_new_ids(
    connection: Connection, table: sa.Table, rows: list[dict[str, Any]]
) -> range:
    """Insert `rows` with newly allocated ids, and return the ids in row order."""
    ids = allocate_ids(connection, table, len(rows))
    rows_with_ids = [row | {"id": row_id} for row_id, row in zip(ids, rows, strict=True)]
    insert_rows(connection, table, rows_with_ids)
    return ids


def read_installation(connection: Connection) -> tuple[str, bytes]:
    """Return the database's epoch and the secret that signs links."""
    epoch, link_secret = connection.execute(
        sa.select(*schema.installation.c["epoch", "link_secret"])
    ).one()
    return epoch, link_secret


def _is_outage(error: DBAPIError) -> bool:
    """Return whether `error` is a failure of the database rather than of the statement."""
    # A corrupt SQLite file raises `DatabaseError` itself, not a subclass.
    is_corrupt = type(error) is DatabaseError
    is_unreachable = isinstance(error, OperationalError | InterfaceError)
    return is_corrupt or is_unreachable or error.connection_invalidated
