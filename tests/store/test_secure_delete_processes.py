"""Zeroing a SQLite file while other processes read it and write to it."""

import hashlib
import multiprocessing
import random
import sqlite3
from contextlib import closing, suppress

from facesearch.errors import UnavailableError
from facesearch.store.db.database import Database
from facesearch.store.db.secure_delete import SecureDeleter, request_secure_delete
from harness.serving import wait_until


def make_row(label):
    return label, hashlib.shake_128(label.encode()).digest(len(label) * 4)


def use_database(path, role, stop_requested, transaction_counts, process_index):
    """Run transactions on one connection, whose page cache therefore outlives each zeroing."""
    rng = random.Random(1 + process_index)
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
        connection.executescript("PRAGMA secure_delete = ON; PRAGMA cache_size = 100000")
        while not stop_requested.wait(0.005):
            if role == "writer":
                connection.execute("BEGIN IMMEDIATE")
                row = make_row(f"{rng.getrandbits(64):x}-kept")
                connection.execute("INSERT INTO rows VALUES (?, ?)", row)
                connection.execute("COMMIT")
            else:
                rows = connection.execute("SELECT * FROM rows WHERE label > 'e'").fetchall()
                assert rows == [make_row(label) for label, _ in rows]
            transaction_counts[process_index] += 1


def try_to_zero(deleter, database):
    with suppress(UnavailableError):  # A process has written since the checkpoint.
        deleter.zero_unused_bytes(database)
        return True


def test_zeroing_under_concurrent_processes_loses_no_row_and_restores_no_bytes(tmp_path):
    rng, path, roles = random.Random(0), tmp_path / "a.db", ["writer", "writer", "reader"]
    context = multiprocessing.get_context("spawn")
    stop_requested, counts = context.Event(), context.RawArray("q", len(roles))
    processes = [
        context.Process(target=use_database, args=(path, role, stop_requested, counts, index))
        for index, role in enumerate(roles)
    ]

    def wait_for_transactions():
        initial_counts = counts[:]
        wait_until(lambda: min(a - b for a, b in zip(counts, initial_counts, strict=True)) > 3, 120)

    with closing(SecureDeleter()) as deleter, closing(Database(f"sqlite:///{path}")) as database:
        with database.begin_write() as connection:
            connection.exec_driver_sql("CREATE TABLE rows (label TEXT UNIQUE, data BLOB)")
        for process in processes:
            process.start()
        try:
            for _ in range(5):
                rows = [
                    make_row(f"{rng.getrandbits(64):x}-{'deleted' if index % 4 else 'kept'}")
                    for index in range(8000)
                ]
                with database.begin_write() as connection:
                    connection.exec_driver_sql("INSERT INTO rows VALUES (?, ?)", rows)
                with database.begin_write() as connection:
                    labels = [row[:1] for row in rng.sample(rows, 8000) if "deleted" in row[0]]
                    connection.exec_driver_sql("DELETE FROM rows WHERE label = ?", labels)
                    request_secure_delete(connection)
                wait_for_transactions()  # The processes cache pages whose gaps have deleted rows.
                wait_until(lambda: try_to_zero(deleter, database), 120)
                wait_for_transactions()
        finally:
            stop_requested.set()
            for process in processes:
                process.join()
        assert [process.exitcode for process in processes] == [0, 0, 0]
        with database.connect() as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").all() == [("ok",)]
            rows = connection.exec_driver_sql("SELECT * FROM rows").all()
        assert len(rows) == 5 * 2000 + counts[0] + counts[1]
        assert rows == [make_row(label) for label, _ in rows]
        assert not any(b"-deleted" in file.read_bytes() for file in tmp_path.iterdir())
