"""A durable queue of job ids, on Huey's storage.

Huey deletes a message when it is dequeued, so crashed workers are detected by the heartbeats in the
`jobs` table.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from huey.storage import PostgresStorage, SqliteStorage

from facesearch.store.db.database import Database

_QUEUE_NAME = "facesearch"


class JobQueue:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._driver_error: type[Exception] = sqlite3.Error
        if database.is_shared:
            import psycopg

            from facesearch.store.db.postgres import connect

            self._driver_error = psycopg.Error
            with self._translate_errors(), database.begin_migration():
                self._storage = PostgresStorage(
                    _QUEUE_NAME, connection=partial(connect, database.url), blocking=False
                )
        else:
            # A separate file, because Huey's writes would bypass the database's writer slot.
            with self._translate_errors():
                self._storage = SqliteStorage(_QUEUE_NAME, f"{database.file}.queue", fsync=True)

    def enqueue_job(self, job_id: int) -> None:
        """Append `job_id` to the queue. Duplicates are harmless, because workers skip them."""
        message = str(job_id).encode()
        with self._translate_errors():
            try:
                self._storage.enqueue(message)
            except self._driver_error:  # Huey reconnects only after a call has failed.
                self._storage.enqueue(message)

    def dequeue_job(self) -> int | None:
        with self._translate_errors():
            message = self._storage.dequeue()
        return None if message is None else int(bytes(message))

    def list_queued_job_ids(self) -> set[int]:
        with self._translate_errors():
            return {int(bytes(message)) for message in self._storage.enqueued_items()}

    def close(self) -> None:
        self._storage.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._driver_error as error:
            raise self._database.make_unavailable_error(error) from error
