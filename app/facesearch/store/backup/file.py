"""The backup file: a SQLite database that holds every row, every blob, and their checksums.

The layout, including the field names of `BackupContents` and `TableSummary`, is a stored format
that later releases must read. The rows have the schema of `BackupContents.revision`.
"""

import re
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any

from more_itertools import constrained_batches
from pydantic import BaseModel, ValidationError

from facesearch.errors import InvalidInputError, SetupError
from facesearch.runtime.fsync import fsync_path

Rows = list[tuple[Any, ...]]  # Each value is None, int, float, str or bytes.

ROW_BATCH_SIZE = 1000
_LAYOUT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"FACE")
_BLOB_BATCH_SIZE = 256
_BLOB_BATCH_BYTES = 64 << 20
_BLOB_KEY_PATTERN = re.compile(r"[\w-]+/[\w-]+/[\w-]+", re.ASCII)


class TableSummary(BaseModel):
    name: str
    columns: list[str]
    rows: int = 0
    checksum: int = 0  # The sum of the rows' checksums, which is independent of their order.

    def add_rows(self, rows: Rows) -> None:
        self.rows += len(rows)
        self.checksum += sum(map(_compute_row_checksum, rows))

    def matches_rows(self, batches: Iterable[Rows]) -> bool:
        actual = TableSummary(name=self.name, columns=self.columns)
        for rows in batches:
            actual.add_rows(rows)
        return actual == self


class BackupContents(BaseModel):
    revision: str
    made_at: str
    tables: list[TableSummary] = []  # Parent tables precede their children.
    blobs: int = 0
    missing_blobs: int = 0


class BackupWriter:
    def __init__(self, connection: sqlite3.Connection, contents: BackupContents) -> None:
        self._connection = connection
        self._contents = contents

    def add_table(self, name: str, columns: list[str], batches: Iterable[Rows]) -> None:
        table = TableSummary(name=name, columns=columns)
        self._connection.execute(
            f"CREATE TABLE {_quote_identifier(name)} ({', '.join(map(_quote_identifier, columns))})"
        )
        insert = f"INSERT INTO {_quote_identifier(name)} VALUES ({', '.join('?' * len(columns))})"
        for rows in batches:
            self._connection.executemany(insert, rows)
            table.add_rows(rows)
        self._contents.tables.append(table)

    def iter_column_values(self, table: str, column: str, batch_size: int) -> Iterator[list[Any]]:
        """Yield batches of the non-null values of `column`, from a table already added."""
        name = _quote_identifier(column)
        cursor = self._connection.execute(
            f"SELECT {name} FROM {_quote_identifier(table)} WHERE {name} NOT NULL"
        )
        while rows := cursor.fetchmany(batch_size):
            yield [value for (value,) in rows]

    def add_blob(self, key: str, data: bytes | None) -> None:
        """Add a blob, or count it as missing if `data` is None."""
        if data is None:
            self._contents.missing_blobs += 1
        else:
            row = (key, _compute_blob_checksum(key, data), data)
            self._connection.execute("INSERT INTO backup_blobs VALUES (?, ?, ?)", row)
            self._contents.blobs += 1


@contextmanager
def write_backup(path: Path, contents: BackupContents) -> Iterator[BackupWriter]:
    """Yield a writer to a temporary file with mode 0600, and rename it to `path` on success."""
    temporary_path = path.with_name(f"{path.name}.unfinished")
    try:
        temporary_path.unlink(missing_ok=True)
        temporary_path.touch(mode=0o600)
        with closing(sqlite3.connect(temporary_path)) as connection:
            connection.executescript(
                f"PRAGMA journal_mode = OFF; PRAGMA application_id = {_APPLICATION_ID};"
                f"PRAGMA user_version = {_LAYOUT_VERSION};"
                "CREATE TABLE backup_contents (json, checksum);"
                "CREATE TABLE backup_blobs (key, checksum, data);"
            )
            yield BackupWriter(connection, contents)
            text = contents.model_dump_json().encode()
            connection.execute(
                "INSERT INTO backup_contents VALUES (?, ?)", (text, zlib.crc32(text))
            )
            connection.commit()
        temporary_path.rename(path)
        fsync_path(path.parent)
    except (sqlite3.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SetupError("cannot_write_backup", f"Cannot write {path}: {cause}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


class BackupReader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise _make_bad_backup_error("it is not a backup file")
        if connection.execute("PRAGMA user_version").fetchone()[0] > _LAYOUT_VERSION:
            detail = "The backup is from a newer release. Upgrade facesearch."
            raise SetupError("newer_format", detail)
        text, checksum = connection.execute("SELECT * FROM backup_contents").fetchone() or (
            None,
            None,
        )
        if not isinstance(text, bytes) or zlib.crc32(text) != checksum:
            raise _make_bad_backup_error("its table of contents is missing or corrupt")
        self.contents = BackupContents.model_validate_json(text)

    def verify_checksums(self) -> None:
        for table in self.contents.tables:
            if not table.matches_rows(self.iter_rows(table)):
                raise _make_bad_backup_error(f"the table {table.name} fails its checksum")
        if sum(map(len, self.iter_blobs())) != self.contents.blobs:
            raise _make_bad_backup_error("stored files are missing from it")

    def iter_rows(self, table: TableSummary) -> Iterator[Rows]:
        cursor = self._connection.execute(f"SELECT * FROM {_quote_identifier(table.name)}")
        while rows := cursor.fetchmany(ROW_BATCH_SIZE):
            yield rows

    def iter_blobs(self) -> Iterator[Mapping[str, bytes]]:
        """Yield batches of blobs by key, verifying each blob's checksum."""
        blobs = starmap(_verify_blob, self._connection.execute("SELECT * FROM backup_blobs"))
        batches = constrained_batches(
            blobs,
            _BLOB_BATCH_BYTES,
            _BLOB_BATCH_SIZE,
            get_len=lambda blob: len(blob[1]),
            strict=False,
        )
        return map(dict, batches)


@contextmanager
def read_backup(path: Path) -> Iterator[BackupReader]:
    try:
        uri = f"{path.absolute().as_uri()}?immutable=1&mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            yield BackupReader(connection)
    except (sqlite3.Error, ValidationError, UnicodeDecodeError) as error:
        raise _make_bad_backup_error(str(error).partition("\n")[0]) from error


def _verify_blob(key: object, checksum: object, data: object) -> tuple[str, bytes]:
    # Validating the key keeps a crafted backup from writing outside the storage directory.
    if not (isinstance(key, str) and _BLOB_KEY_PATTERN.fullmatch(key) and isinstance(data, bytes)):
        raise _make_bad_backup_error("a stored file has an invalid key or content")
    if _compute_blob_checksum(key, data) != checksum:
        raise _make_bad_backup_error(f"the stored file {key} fails its checksum")
    return key, data


def _compute_row_checksum(row: tuple[Any, ...]) -> int:
    values = [(zlib.crc32(value),) if isinstance(value, bytes) else value for value in row]
    return zlib.crc32(ascii(values).encode())


def _compute_blob_checksum(key: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(key.encode()))


def _quote_identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _make_bad_backup_error(cause: str) -> InvalidInputError:
    detail = f"The file is not an intact facesearch backup ({cause}). Use another copy."
    return InvalidInputError("bad_backup", detail)
