"""A memory-mapped copy of a collection's features, which all the workers of a server share.

The file holds a header, `capacity` face ids in ascending order, as many photo ids, and then the
feature rows. Readers take no lock. They stay consistent, also after a crash, for these reasons:

1. Rows are only appended, and the header counts them only after they are synced to disk.
2. A deleted row's photo id becomes `_DELETED` before its features are zeroed, and a reader checks
   the photo id after it has copied the features.
3. Counted rows are never truncated, which would kill a reader with SIGBUS. A full file is unlinked
   and written again.
"""

import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from facesearch.core.arrays import Ids
from facesearch.core.candidates import FaceBatch

_MAGIC = int.from_bytes(b"fsfeat01", "little")
_HEADER_BYTES = 64
_ID_BYTES = 8
_DELETED = -2  # as a photo id; -1 is a face without a photo
# The unused capacity is a hole in the file. Its multiple aligns the features with cache lines.
_CAPACITY_MULTIPLE = 8


class Header(NamedTuple):
    magic: int
    dimension: int
    capacity: int  # rows
    row_count: int  # including deleted rows
    version: int  # Every face that was removed up to this collection version is zeroed.

    @property
    def photo_ids_offset(self) -> int:
        return _HEADER_BYTES + _ID_BYTES * self.capacity

    def get_features_offset(self, row: int) -> int:
        return self.photo_ids_offset + _ID_BYTES * self.capacity + 4 * self.dimension * row


class FeatureMap:
    """A read-only mapping of the file at its current size."""

    def __init__(self, descriptor: int) -> None:
        """Raise ValueError if the file is empty, truncated or of another format."""
        self._buffer = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        self._header = np.frombuffer(self._buffer, "<i8", len(Header._fields))
        header = self.read_header()
        is_valid = header.magic == _MAGIC and header.dimension > 0
        if not (is_valid and 0 <= header.row_count <= header.capacity):
            raise ValueError(f"The feature file has the invalid header {header}.")
        if os.fstat(descriptor).st_size < header.get_features_offset(header.row_count):
            raise ValueError(f"The feature file holds fewer than {header.row_count} rows.")
        offset = header.get_features_offset(0)
        row_count = (len(self._buffer) - offset) // (4 * header.dimension)
        self._ids = np.frombuffer(self._buffer, "<i8", row_count, _HEADER_BYTES)
        self._photo_ids = np.frombuffer(self._buffer, "<i8", row_count, header.photo_ids_offset)
        values = np.frombuffer(self._buffer, "<f4", row_count * header.dimension, offset)
        self._features = values.reshape(row_count, header.dimension)

    def read_header(self) -> Header:
        return Header._make(self._header.tolist())

    def get_ids(self) -> Ids:
        """Return the ids of all counted rows, including deleted ones."""
        return self._ids[: self.read_header().row_count]

    def find_rows(self, face_ids: Ids) -> Ids:
        """Return the rows of `face_ids`, skipping the absent ones."""
        ids = self.get_ids()
        if not len(ids):
            return ids
        rows = ids.searchsorted(face_ids)
        return rows.compress(ids.take(rows, mode="clip") == face_ids)

    def load_faces(self, face_ids: Ids) -> FaceBatch:
        """Return a copy of the faces among `face_ids` that the file holds, in the same order."""
        rows = self.find_rows(face_ids)
        features = self._features.take(rows, axis=0)
        batch = FaceBatch(self._ids.take(rows), features, self._photo_ids.take(rows))
        is_present = batch.photo_ids != _DELETED
        return batch if is_present.all() else batch.select_rows(is_present)


class FeatureFile:
    """The reader of a file that may be missing, or grow, or be replaced at any time."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        # The file's inode and size, and its mapping. Threads replace them together.
        self._entry: tuple[tuple[int, int], FeatureMap] | None = None

    def refresh_map(self) -> FeatureMap | None:
        """Return a mapping of the current file, or None without a usable one."""
        entry = self._entry
        try:
            status = os.stat(self._path)  # noqa: PTH116 (Path.stat takes twice as long)
            if entry is None or entry[0] != (status.st_ino, status.st_size):
                with open(self._path, "rb", buffering=0) as file:  # noqa: PTH123
                    status = os.fstat(file.fileno())
                    entry = (status.st_ino, status.st_size), FeatureMap(file.fileno())
        except (OSError, ValueError):
            entry = None
        self._entry = entry
        return entry[1] if entry else None


class FeatureFileWriter:
    """Writes with system calls, because a full disk would kill a process that writes a mapping."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.header = FeatureMap(descriptor).read_header()
        # Rows from an interrupted append may belong to faces that were deleted since.
        os.ftruncate(descriptor, self.header.get_features_offset(self.header.row_count))

    @classmethod
    @contextmanager
    def open_file(cls, path: Path, dimension: int, capacity: int, version: int) -> Iterator[Self]:
        """Lock the file. The other arguments describe the empty file to create if there is none."""
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not os.fstat(descriptor).st_size:
                capacity += -capacity % _CAPACITY_MULTIPLE
                header = Header(_MAGIC, dimension, capacity, 0, version)
                _write_array(descriptor, 0, header, "<i8")
                os.ftruncate(descriptor, header.get_features_offset(0))
            yield cls(descriptor)
        finally:
            # A mapping holds a duplicate of the descriptor, which would keep the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def read_last_id(self) -> int:
        return int(FeatureMap(self._descriptor).get_ids()[-1:].sum())

    def append_faces(self, batch: FaceBatch) -> None:
        """Append faces whose ids ascend from above `read_last_id`. They count after `commit`."""
        header, descriptor = self.header, self._descriptor
        row = header.row_count
        if row + len(batch.ids) > header.capacity:
            raise ValueError(f"{len(batch.ids)} more rows exceed the capacity of {header}.")
        _write_array(descriptor, _HEADER_BYTES + _ID_BYTES * row, batch.ids, "<i8")
        _write_array(descriptor, header.photo_ids_offset + _ID_BYTES * row, batch.photo_ids, "<i8")
        _write_array(descriptor, header.get_features_offset(row), batch.features, "<f4")
        self.header = header._replace(row_count=row + len(batch.ids))

    def zero_faces(self, face_ids: Ids) -> None:
        header, descriptor = self.header, self._descriptor
        rows = FeatureMap(descriptor).find_rows(np.unique(face_ids))
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else ():
            row = int(run[0])
            offset = header.photo_ids_offset + _ID_BYTES * row
            _write_array(descriptor, offset, np.full(len(run), _DELETED), "<i8")
            zeros = np.zeros((len(run), header.dimension), "<f4")
            _write_array(descriptor, header.get_features_offset(row), zeros, "<f4")

    def commit(self, version: int) -> None:
        """Record the writes in the header. If a crash loses it, they are simply repeated."""
        os.fsync(self._descriptor)
        self.header = self.header._replace(version=version)
        _write_array(self._descriptor, 0, self.header, "<i8")


def _write_array(descriptor: int, offset: int, values: ArrayLike, dtype: str) -> None:
    data = np.ascontiguousarray(values, dtype).ravel().view(np.uint8).data
    while data:
        written_count = os.pwrite(descriptor, data, offset)
        data, offset = data[written_count:], offset + written_count
