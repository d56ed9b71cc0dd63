"""Stores a large file as a sequence of fixed-size blobs."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from facesearch.errors import UnavailableError
from facesearch.store.blobs.base import BlobStore, generate_blob_key

# Part of the stored format: the files of queued jobs are read back with this size.
PART_BYTES = 8 << 20


def write_parts(blobs: BlobStore, collection_id: int, file: IO[bytes]) -> list[str]:
    """Write the whole of `file` in parts, and return their keys in order."""
    keys: list[str] = []
    file.seek(0)
    try:
        while part := file.read(PART_BYTES):
            keys.append(generate_blob_key(collection_id))
            blobs.put({keys[-1]: part})
    except UnavailableError:
        with suppress(UnavailableError):
            blobs.delete(keys)
        raise
    return keys


class PartsReader(io.RawIOBase):
    """A seekable file of `size` bytes over the parts at `keys`, with one part in memory."""

    def __init__(self, blobs: BlobStore, keys: Sequence[str], size: int) -> None:
        self._blobs = blobs
        self._keys = keys
        self._size = size
        self._position = 0
        self._part_index = -1
        self._part = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to the negative position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        part_index, offset = divmod(self._position, PART_BYTES)
        if part_index != self._part_index:
            self._part = self._blobs.get(self._keys[part_index])
            self._part_index = part_index
        data = self._part[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
