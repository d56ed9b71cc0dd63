"""Records which key searched, exported or deleted what."""

import operator
import time
from collections import deque
from typing import Any

from facesearch.runtime.process_group import ProcessGroup
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import audit
from facesearch.store.repositories.audit import AuditEntry
from facesearch.store.repositories.keys import ApiKey

_FLUSH_TIMEOUT_SECONDS = 3  # how long a listing waits for the other workers' periodic flush


def record_action(
    connection: Connection, key: ApiKey, action: str, collection: str | None, **details: Any
) -> None:
    """Insert an entry in the transaction that performs `action`, so both commit or neither."""
    entry = AuditEntry(get_utc_now(), key.id, key.name, action, collection, details)
    audit.insert_entries(connection, [entry])


class AuditLog:
    """Lists the audit log, and buffers the entries of requests that write nothing else."""

    def __init__(self, database: Database, group: ProcessGroup) -> None:
        self._database = database
        self._group = group
        self._buffer: deque[AuditEntry] = deque()

    def buffer_action(
        self, key: ApiKey, action: str, collection: str | None, **details: Any
    ) -> None:
        """Queue an entry for the next `flush`, so that a search does not wait for a commit."""
        entry = AuditEntry(get_utc_now(), key.id, key.name, action, collection, details)
        self._buffer.append(entry)
        self._group.set_value("audit_buffered_at", time.monotonic_ns())

    def flush(self) -> None:
        """Insert the buffered entries. If that fails, they stay in the buffer."""
        started_at = time.monotonic_ns()
        if self._buffer:
            self._insert_buffered_entries()
        self._group.set_value("audit_flushed_at", started_at)

    def _insert_buffered_entries(self) -> None:
        entries: list[AuditEntry] = []
        try:
            with self._database.begin_write() as connection:
                # An empty insert locks the table's id counter, which serializes concurrent flushes.
                audit.insert_entries(connection, [])
                entries = [self._buffer.popleft() for _ in range(len(self._buffer))]
                audit.insert_entries(connection, entries)
        except BaseException:
            self._buffer.extendleft(reversed(entries))
            raise

    def list_entries(self, key: ApiKey, after_id: int, limit: int) -> list[AuditEntry]:
        """Return up to `limit` entries that `key` may read, oldest first."""
        buffered_times = self._group.list_values("audit_buffered_at")
        self.flush()
        self._wait_for_flushes(buffered_times)
        with self._database.connect() as connection:
            return audit.list_entries(connection, key.collections, after_id, limit)

    def _wait_for_flushes(self, buffered_times: list[int]) -> None:
        """Wait until each worker has flushed what it had buffered at its `buffered_times`."""
        deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
        while time.monotonic() < deadline and any(
            map(operator.lt, self._group.list_values("audit_flushed_at"), buffered_times)
        ):
            time.sleep(0.01)
