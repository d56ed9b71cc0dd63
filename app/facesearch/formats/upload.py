"""Represents an uploaded file or an archive entry whose content is read lazily."""

from collections.abc import Callable
from dataclasses import dataclass

from facesearch.vision.decoding import check_file_size
from facesearch.vision.face import Box


@dataclass(frozen=True)
class Upload:
    filename: str
    size: int
    read: Callable[[], bytes]  # called on demand, so that a batch is never all in memory
    box: Box | None = None  # selects one face in a query photo
    sidecars: tuple["Upload", ...] = ()  # XMP or Google Takeout files, most specific first

    def read_bytes(self) -> bytes:
        """Return the content, or raise TooLargeError without reading it."""
        check_file_size(self.size)
        return self.read()
