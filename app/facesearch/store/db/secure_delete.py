"""Erases the traces of deleted rows that SQLite's `secure_delete` pragma misses.

The write-ahead log keeps old versions of pages. In addition, rebalancing a b-tree leaves stale
copies of cells in a page's unallocated region, which later deletes do not overwrite. VACUUM would
clear them by rewriting the whole file. This module reads the file, and zeroes only the regions that
contain data. See https://www.sqlite.org/fileformat2.html#b_tree_pages

Writing to the live file is safe while any number of processes use it, for these reasons:

1. It happens inside `BEGIN IMMEDIATE`, after checking that the log is empty. No other connection
   can then append to the log, and a checkpoint has nothing to copy, so no page changes meanwhile.
2. Readers continue, and may see a gap partly zeroed. SQLite interprets no byte of a gap, and
   every other byte keeps its value.
3. Other connections may cache a page with its old gap. The final commit changes the log's shared
   header, so each drops its cache when its next transaction begins. A reader that began earlier
   cannot become a writer (SQLITE_BUSY_SNAPSHOT), so none writes an old gap back.
4. After a crash the file differs only in gaps, and the request is still set, so it is repeated.
5. POSIX releases a process's locks on a file when it closes any descriptor of it. The descriptor
   used here therefore stays open until the database is closed.
"""

import os
import sqlite3
from contextlib import closing
from typing import IO

import numpy as np

from facesearch.errors import UnavailableError
from facesearch.store.db.database import Connection, Database

# The size of a b-tree page's header, by page type (the page's first byte).
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
_PAGE_BATCH_SIZE = 1024
# How long to wait for readers, such as a backup. Short, because all writers are blocked meanwhile.
_BUSY_TIMEOUT_SECONDS = 1


def request_secure_delete(connection: Connection) -> None:
    """Flag the database for zeroing. Call it in the deleting transaction, to survive a crash."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA user_version = 1")


class SecureDeleter:
    """Zeroes the unallocated regions of a SQLite file.

    Close it after the database: closing any descriptor releases the process's locks on the file.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def zero_unused_bytes(self, database: Database) -> None:
        """Truncate the write-ahead log, and zero the file if a transaction has requested it."""
        if database.file is None:
            return
        try:
            self._file = self._file or database.file.open("r+b", buffering=0)
            with (
                database.acquire_writer_slot(),
                closing(
                    sqlite3.connect(database.file, timeout=_BUSY_TIMEOUT_SECONDS)
                ) as connection,
            ):
                _wipe_database(connection, self._file, f"{database.file.resolve()}-wal")
        except (sqlite3.Error, OSError) as error:
            detail = f"Deleted rows cannot be wiped from the database file yet ({error})."
            raise UnavailableError("database_unavailable", detail) from error

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _wipe_database(connection: sqlite3.Connection, file: IO[bytes], wal_path: str) -> None:
    def run_pragma(text: str) -> int:
        value: int = connection.execute(f"PRAGMA {text}").fetchone()[0]
        return value

    run_pragma("wal_checkpoint(TRUNCATE)")
    if not run_pragma("user_version"):
        return
    if run_pragma("auto_vacuum"):  # Its pointer-map pages would be parsed as b-tree pages.
        connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
        run_pragma("wal_checkpoint(TRUNCATE)")
    connection.execute("BEGIN IMMEDIATE")
    # With the write lock held and the log empty, the file is complete and cannot change.
    if os.stat(wal_path).st_size:  # noqa: PTH116
        raise sqlite3.OperationalError("another process is using the database")
    _zero_gaps(file, run_pragma("page_size"), run_pragma("page_count"))
    # This commit also makes every other connection drop its cached copies of those pages.
    connection.execute("PRAGMA user_version = 0")
    connection.commit()


def _zero_gaps(file: IO[bytes], page_size: int, page_count: int) -> None:
    for first_page in range(0, page_count, _PAGE_BATCH_SIZE):
        offset = file.seek(first_page * page_size)
        data = file.read(min(_PAGE_BATCH_SIZE, page_count - first_page) * page_size)
        for start, end in _find_nonzero_gaps(data, page_size, page_count):
            file.seek(offset + start)
            file.write(bytes(end - start))
    os.fsync(file.fileno())


def _find_nonzero_gaps(data: bytes, page_size: int, page_count: int) -> list[list[int]]:
    """Return the [start, end] offsets in `data` of the gaps that contain nonzero bytes.

    `data` holds whole pages. A page's gap lies between its cell pointer array and its cells.
    """
    pages = np.frombuffer(data, np.uint8).reshape(-1, page_size)
    headers = pages[:, :7].astype(np.int64)
    header_bytes = np.zeros(len(pages), np.int64)
    for page_type, size in _HEADER_BYTES.items():
        # Overflow and freelist pages start with a page number. Skip a type that its high byte
        # could equal.
        if page_type > page_count >> 24:
            header_bytes[headers[:, 0] == page_type] = size
    # Header bytes 3-4 hold the cell count, and bytes 5-6 the offset of the first cell.
    starts = header_bytes + 2 * (headers[:, 3] << 8 | headers[:, 4])
    ends = headers[:, 5] << 8 | headers[:, 6]
    has_gap = (header_bytes > 0) & (starts < ends) & (ends < page_size)
    gaps = (np.column_stack([starts, ends]) + page_size * np.arange(len(pages))[:, None])[has_gap]
    if not len(gaps):
        return []
    max_bytes = np.maximum.reduceat(pages.ravel(), gaps.ravel())[::2]
    nonzero_gaps: list[list[int]] = gaps[max_bytes > 0].tolist()
    return nonzero_gaps
