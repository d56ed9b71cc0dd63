"""The descriptive metadata of a photo, independent of the block that it was read from."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Self

from facesearch.formats.attributes import MAX_METADATA_BYTES, MAX_TEXT_CHARACTERS, sanitize_filename

_MAX_CAPTION_CHARACTERS = 4000
_MAX_LIST_LENGTH = 1000  # for keywords, names and regions
_PLACEHOLDER_NAMES = {"unknown", "unconfirmed", "ignored", "ffffffffffffffff"}
_REDACTED_NAME = "redacted"  # An erasure writes it in place of a name.


class DateSource(IntEnum):
    """The sources of `taken_at`, in order of precedence."""

    EXIF_ORIGINAL = 0
    XMP_CREATED = 1
    IPTC_CREATED = 2
    DIGITIZED = 3
    TAKEOUT = 4
    EXIF_MODIFIED = 5


class FaceRegion(NamedTuple):
    """A named rectangle, in fractions of the image before its EXIF orientation is applied."""

    name: str
    left: float
    top: float
    width: float
    height: float
    aspect_ratio: float | None = None  # width over height of the image that the writer saw


@dataclass
class PhotoMetadata:
    dates: list[tuple[DateSource, str | None]] = field(default_factory=list)  # None if invalid
    caption: str = ""
    keywords: list[str] = field(default_factory=list)
    people: list[str] = field(default_factory=list)  # names without a position
    regions: list[FaceRegion] = field(default_factory=list)
    orientation: int = 1  # the file's EXIF orientation, 1 to 8
    has_unreadable_sidecar: bool = False

    @classmethod
    def from_blocks(cls, blocks: Sequence["PhotoMetadata"]) -> Self:
        """Take each field from the first of `blocks` that has it, with its text normalized."""
        captions = (_clean_text(block.caption, _MAX_CAPTION_CHARACTERS) for block in blocks)
        regions = next((block.regions for block in blocks if block.regions), [])
        people = _clean_texts(next((block.people for block in blocks if block.people), []))
        return cls(
            dates=[date for block in blocks for date in block.dates],
            caption=next(filter(None, captions), ""),
            keywords=next(filter(None, (_clean_texts(block.keywords) for block in blocks)), []),
            # Beside an unnamed person, the count of names does not identify a face.
            people=people if all(map(_is_name, people)) else [],
            regions=[
                region._replace(name=name)
                for region in regions[:_MAX_LIST_LENGTH]
                if _is_name(name := _clean_text(region.name))
            ],
        )

    @property
    def taken_at(self) -> str | None:
        return next(
            (date for _, date in sorted(self.dates, key=lambda item: item[0]) if date), None
        )

    @property
    def names(self) -> list[str]:
        return [*(region.name for region in self.regions), *self.people]

    def extend_metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """Return `metadata` with the `caption` and `keywords` that it lacks, if they fit."""
        for key, value in (("caption", self.caption), ("keywords", self.keywords)):
            if value and key not in metadata:
                extended = metadata | {key: value}
                if len(json.dumps(extended, ensure_ascii=False).encode()) <= MAX_METADATA_BYTES:
                    metadata = extended
        return metadata

    def improves_taken_at(self, taken_at: str | None) -> bool:
        """Return whether a stored `taken_at` is unset, or came from one of the last sources."""
        fallbacks = {date for source, date in self.dates if source >= DateSource.DIGITIZED}
        return self.taken_at not in (None, taken_at) and taken_at in (None, *fallbacks)


def _clean_text(text: str, max_length: int = MAX_TEXT_CHARACTERS) -> str:
    return sanitize_filename(text.strip("\0")[:max_length]).strip()[:max_length]


def _clean_texts(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_clean_text, texts))))[:_MAX_LIST_LENGTH]


def _is_name(text: str) -> bool:
    return bool(text) and text.lower() not in (*_PLACEHOLDER_NAMES, _REDACTED_NAME)
