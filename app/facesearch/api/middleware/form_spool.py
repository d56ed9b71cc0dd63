"""Stores all the files of a multipart request in one temporary file.

Starlette's spool per file takes up to 1 MiB of memory or one file descriptor for each.
"""

import asyncio
import io
import threading
from tempfile import TemporaryFile
from typing import BinaryIO, cast

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers, UploadFile

from facesearch.settings import MIB

_MAX_BUFFER_BYTES = 2 * MIB


class FormSpool:
    """An append-only byte sequence. Its last bytes are in memory, and the rest are on disk."""

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._file_size = 0
        self._buffer = bytearray()
        self._lock = threading.Lock()  # Several threads read the parts of one request.
        self._is_closed = False

    @property
    def size(self) -> int:
        return self._file_size + len(self._buffer)

    async def append_bytes(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > _MAX_BUFFER_BYTES:
            await run_in_threadpool(self._flush_buffer)

    def read_range(self, start: int, end: int) -> bytes:
        buffer_start, buffer_end = (max(offset - self._file_size, 0) for offset in (start, end))
        buffered_data = bytes(memoryview(self._buffer)[buffer_start:buffer_end])
        if self._file is None or start >= self._file_size:
            return buffered_data
        with self._lock:
            self._file.seek(start)
            return self._file.read(min(end, self._file_size) - start) + buffered_data

    def close(self) -> None:
        """Delete the file in a background thread, since freeing a large file blocks."""
        if self._file and not self._is_closed:
            self._is_closed = True
            asyncio.get_running_loop().run_in_executor(None, self._file.close)

    def _flush_buffer(self) -> None:
        self._file = self._file or TemporaryFile()  # noqa: SIM115
        self._file.write(self._buffer)
        self._file.flush()
        self._file_size += len(self._buffer)
        self._buffer = bytearray()


class _RangeReader(io.BufferedIOBase):
    """A read-only file over the bytes of a spool from `start` to `end`."""

    def __init__(self, spool: FormSpool) -> None:
        self._spool = spool
        self._position = 0
        self.start = self.end = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.end - self.start)[whence]
        if position < 0:
            raise OSError(f"Cannot seek to the negative position {position}.")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        start = min(self.start + self._position, self.end)
        end = self.end if size is None or size < 0 else min(start + size, self.end)
        self._position += end - start
        return self._spool.read_range(start, end)


class SpooledUploadFile(UploadFile):
    """One file of a form. The files of a spool are written in sequence, and closed together."""

    def __init__(self, spool: FormSpool, filename: str | None, headers: Headers) -> None:
        self._spool = spool
        self._reader = _RangeReader(spool)
        super().__init__(cast(BinaryIO, self._reader), size=0, filename=filename, headers=headers)

    async def write(self, data: bytes) -> None:
        if not self.size:
            self._reader.start = self._spool.size
        await self._spool.append_bytes(data)
        self._reader.end = self._spool.size
        self.size = self._reader.end - self._reader.start

    async def seek(self, offset: int) -> None:
        self._reader.seek(offset)

    async def close(self) -> None:
        self._spool.close()
