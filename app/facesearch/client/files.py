"""Reads and writes the files that callers pass as a path, bytes or a binary file object."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from datetime import date
from pathlib import Path
from typing import IO, Any, TypeVar

from facesearch.api.replies import Box
from facesearch.formats.attributes import sanitize_filename

Item = TypeVar("Item")
Destination = str | os.PathLike[str] | IO[bytes]
Source = Destination | bytes

_DEFAULT_FILENAME = "upload"


@dataclass(frozen=True)
class Photo:
    """A photo to upload, with attributes that override those passed to `images.add`."""

    source: Source
    _: KW_ONLY
    filename: str | None = None
    label: str | None = None
    external_id: str | None = None
    taken_at: str | date | None = None
    metadata: Mapping[str, Any] | None = None
    sidecars: Source | Sequence[Source] = ()  # XMP or Takeout files, most specific first


@dataclass(frozen=True)
class FaceIn:
    """Selects one face in a photo. `box` is a reply's `Box`, or (x, y, width, height)."""

    source: Source
    box: Box | Sequence[int] | str


QueryPhoto = Source | FaceIn


def ensure_iterable(files: QueryPhoto | Photo | Iterable[Item]) -> Iterable[Item]:
    """Wrap a single file in a list. A str, bytes or file object is iterable but is one file."""
    if isinstance(files, str | bytes) or hasattr(files, "read") or not isinstance(files, Iterable):
        return [files]  # type: ignore[list-item]
    return files


def read_source(source: Source, filename: str | None = None) -> tuple[str, bytes]:
    """Return the filename and the content. `filename` overrides the name of `source`."""
    with open_source(source) as (source_name, content):
        data = content if isinstance(content, bytes) else content.read()
    return sanitize_filename(filename) if filename else source_name, data


@contextmanager
def open_source(source: Source) -> Iterator[tuple[str, bytes | IO[bytes]]]:
    """Yield the filename and the content, as bytes or a seekable file that a retry can resend."""
    if isinstance(source, bytes):
        yield _DEFAULT_FILENAME, source
    elif isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file, open_source(file) as upload:
            yield upload
    else:
        basename = Path(str(getattr(source, "name", ""))).name
        filename = sanitize_filename(basename) or _DEFAULT_FILENAME
        if source.seekable():
            source.seek(0)
            yield filename, source
        else:
            yield filename, source.read()


def write_chunks(destination: Destination, chunks: Iterable[bytes]) -> None:
    """Write `chunks` to `destination`. A path is replaced atomically after the last chunk."""
    if not isinstance(destination, str | os.PathLike):
        destination.writelines(chunks)
        return
    with tempfile.TemporaryDirectory(dir=Path(destination).parent) as temporary_directory:
        temporary_path = Path(temporary_directory) / "download"
        with temporary_path.open("wb") as file:
            file.writelines(chunks)
        temporary_path.replace(destination)
