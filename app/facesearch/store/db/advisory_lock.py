"""Keeps two replicas from doing the same background work at the same time."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from facesearch.store.db.database import Database


@contextmanager
def try_advisory_lock(database: Database, name: str) -> Iterator[bool]:
    """Yield whether this replica got the lock `name`. SQLite has one server, which always does."""
    if database.url.get_backend_name() == "sqlite":
        yield True
        return
    with database.connect() as connection:
        # The timeout releases the lock of a replica that hangs.
        connection.exec_driver_sql("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2min'")
        lock_id = sa.func.hashtextextended(name, 0)
        yield bool(connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(lock_id))))
        connection.commit()
