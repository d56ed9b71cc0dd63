"""Lists and reads the files in a zip or tar archive, without extracting any to disk."""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from facesearch.errors import FaceSearchError, InvalidInputError, TooLargeError
from facesearch.formats.attributes import sanitize_filename
from facesearch.formats.paths import escape_undecodable_bytes, is_hidden
from facesearch.formats.upload import Upload
from facesearch.settings import MIB

MAX_ENTRIES = 250_000
# Uncompressed size over archive size. Photos compress little; a decompression bomb far exceeds it.
_MAX_COMPRESSION_RATIO = 100
_RATIO_EXEMPT_BYTES = 1024 * MIB  # An archive may unpack to this size at any ratio.
# zipfile and tarfile load headers into memory at whatever size the archive declares.
_MAX_ZIP_DIRECTORY_BYTES = 64 * MIB
_MAX_TAR_HEADER_BYTES = MIB
_BASE_TAR_HEADER_BUDGET_BYTES = 32 * MIB  # for all headers, plus twice the archive's size
_ZIP_DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"
_ZIP_UTF8_FLAG = 0x800

_Entry = tuple[Upload, bool]  # an archive member, and whether it is a regular file


def iter_archive_files(file: IO[bytes], archive_size: int) -> Iterator[Upload]:
    """Yield the visible regular files in order. They share `file`, so read them on one thread."""
    max_uncompressed_size = max(_MAX_COMPRESSION_RATIO * archive_size, _RATIO_EXEMPT_BYTES)
    uncompressed_size = 0
    with _convert_archive_errors("The file is not a complete zip or tar archive"):
        for entry_count, (upload, is_file) in enumerate(_iter_entries(file, archive_size), 1):
            uncompressed_size += upload.size
            is_size_valid = 0 <= upload.size <= uncompressed_size <= max_uncompressed_size
            if entry_count > MAX_ENTRIES or not is_size_valid:
                raise _make_too_large_error()
            if is_file and not is_hidden(upload.filename):
                yield upload


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip archive, rejecting a central directory that is too large to load."""
    reader: Any = _LimitedReader(file, _MAX_ZIP_DIRECTORY_BYTES, _ZIP_DIRECTORY_ENTRY_SIGNATURE)
    archive = zipfile.ZipFile(reader)
    reader.remaining_bytes = None
    return archive


def open_zip_entry(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    # With bzip2 and LZMA, zipfile decompresses without a bound, whatever size is requested.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        detail = (
            f"The zip entry uses compression method {info.compress_type}. "
            "Create the archive with Deflate (method 8) or without compression (method 0)."
        )
        raise InvalidInputError("bad_archive", detail)
    return archive.open(info)


class _LimitedReader:
    """A file wrapper that limits the bytes read, unless `remaining_bytes` is None."""

    def __init__(self, file: IO[bytes], max_bytes: int, entry_signature: bytes = b"") -> None:
        """`entry_signature`, if given, may occur at most MAX_ENTRIES times in one read."""
        self.remaining_bytes: int | None = max_bytes
        self._file = file
        self._entry_signature = entry_signature

    def read(self, size: int = -1) -> bytes:
        if self.remaining_bytes is None:
            return self._file.read(size)
        if size > self.remaining_bytes:
            raise _make_too_large_error()
        data = self._file.read(self.remaining_bytes if size < 0 else size)
        self.remaining_bytes -= len(data)
        if self._entry_signature and data.count(self._entry_signature) > MAX_ENTRIES:
            raise _make_too_large_error()
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _LimitedTarFile(tarfile.TarFile):
    def __init__(self, name: Any, mode: Any, fileobj: Any, **options: Any) -> None:
        # `TarFile.open` passes the decompressed stream, so the limit counts decompressed bytes.
        self.reader: Any = _LimitedReader(fileobj, _MAX_TAR_HEADER_BYTES)
        super().__init__(name, mode, self.reader, **options)


def _iter_entries(file: IO[bytes], archive_size: int) -> Iterator[_Entry]:
    # Try tar first, because zipfile also opens a tar whose last member is a zip.
    file.seek(0)
    try:
        tar = _LimitedTarFile.open(fileobj=file)
    except tarfile.ReadError:
        return _iter_zip_entries(open_zip(file))
    return _iter_tar_entries(tar, _BASE_TAR_HEADER_BUDGET_BYTES + 2 * archive_size)


def _iter_tar_entries(tar: _LimitedTarFile, header_budget_bytes: int) -> Iterator[_Entry]:
    while entry := tar.next():
        header_budget_bytes -= _MAX_TAR_HEADER_BYTES - tar.reader.remaining_bytes
        if header_budget_bytes < 0:
            raise _make_too_large_error()
        # A sparse file can declare a smaller size than the data that precedes the next header.
        size = max(entry.size, tar.offset - entry.offset_data - tarfile.BLOCKSIZE)
        upload = _create_upload(entry.name, size, partial(tar.extractfile, entry))
        # tarfile retains every entry, each with a copy of the global PAX headers.
        entry.name, entry.linkname, entry.pax_headers, tar.pax_headers = "", "", {}, {}
        tar.reader.remaining_bytes = None
        yield upload, entry.isfile()
        tar.reader.remaining_bytes = _MAX_TAR_HEADER_BYTES
    # tarfile treats a corrupt header as the end of the archive. The real end is a zero block.
    tar.reader.remaining_bytes = None
    tar.reader.seek(tar.offset)
    if any(tar.reader.read(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("corrupt header")


def _iter_zip_entries(archive: zipfile.ZipFile) -> Iterator[_Entry]:
    for info in archive.infolist():
        open_entry = partial(open_zip_entry, archive, info)
        upload = _create_upload(_decode_zip_name(info), info.file_size, open_entry)
        yield upload, not upload.filename.endswith("/")


def _decode_zip_name(info: zipfile.ZipInfo) -> str:
    if not info.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without setting the flag.
            return info.filename.encode("cp437").decode()
    return info.filename


def _create_upload(name: str, size: int, open_entry: Callable[[], IO[bytes] | None]) -> Upload:
    def read_entry() -> bytes:
        with _convert_archive_errors("The archive entry cannot be decompressed"):
            entry_file = open_entry()
            return entry_file.read(size) if entry_file else b""

    path = escape_undecodable_bytes(name).replace("\\", "/").removeprefix("./")
    return Upload(sanitize_filename(path), size, read_entry)


def _make_too_large_error() -> TooLargeError:
    detail = (
        f"The archive has over {MAX_ENTRIES:,} entries, oversized headers or a compression ratio "
        f"over {_MAX_COMPRESSION_RATIO}. Split it, or create it without compression."
    )
    return TooLargeError("archive_too_large", detail)


@contextmanager
def _convert_archive_errors(summary: str) -> Iterator[None]:
    try:
        yield
    except FaceSearchError:
        raise
    except Exception as error:  # Each decompressor raises its own exception types.
        detail = f"{summary}: it is corrupt, encrypted or in another format. Create it again."
        raise InvalidInputError("bad_archive", detail) from error
