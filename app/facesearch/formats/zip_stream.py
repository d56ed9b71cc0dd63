"""Writes a zip file as a stream of chunks, holding one entry in memory at a time."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from itertools import count

from facesearch.formats.paths import split_safe_name


class _DrainableBuffer(io.BytesIO):
    """A file of which only the part since the last `drain` is in memory.

    It is seekable, so `zipfile` writes each entry's size in its header. Streaming unzip tools
    reject an uncompressed entry whose size follows its data.
    """

    _drained_byte_count = 0

    def tell(self) -> int:
        return self._drained_byte_count + super().tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        super().seek(offset - self._drained_byte_count if whence == io.SEEK_SET else offset, whence)
        return self.tell()

    def drain(self) -> bytes:
        data = self.getvalue()
        self._drained_byte_count += len(data)
        super().seek(0)
        self.truncate()
        return data


def iter_zip_chunks(files: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """Yield a zip of `files`, which are (path, content). Photos do not compress, so none is."""
    buffer = _DrainableBuffer()
    used_names: set[str] = set()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files:
            archive.writestr(_reserve_name(path, used_names), content)
            yield buffer.drain()
    yield buffer.drain()


def _reserve_name(path: str, used_names: set[str]) -> str:
    """Return the last component of `path`, made portable and unique regardless of case."""
    stem, suffix = split_safe_name(path)
    candidates = (f"{stem} ({n}){suffix}" if n > 1 else stem + suffix for n in count(1))
    unique_name = next(name for name in candidates if name.casefold() not in used_names)
    used_names.add(unique_name.casefold())
    return unique_name
