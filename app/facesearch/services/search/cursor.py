"""Encodes, decodes and validates the position at which the next page of a search starts."""

import base64
import struct
import zlib
from typing import NamedTuple, Self

from facesearch.core.arrays import Ids
from facesearch.errors import ConflictError, InvalidInputError
from facesearch.services.search.ranking import Position, Query, ScoredFaces

# score, face_id, returned_count, ranker_checksum, face_ids_checksum
_BINARY_FORMAT = struct.Struct("<dqIII")
_MAX_UINT32 = 2**32 - 1
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # Fibonacci hashing: 2^64 divided by the golden ratio


class Cursor(NamedTuple):
    position: Position = Position()
    ranker_checksum: int = 0  # of the weights that produced `position.score`
    face_ids_checksum: int = 0  # of the faces returned so far, independent of their order

    @classmethod
    def from_text(cls, text: str | None) -> Self:
        """Decode a `cursor` parameter. An empty one selects the first page."""
        if not text:
            return cls()
        try:
            *position, ranker_checksum, face_ids_checksum = _BINARY_FORMAT.unpack(
                base64.urlsafe_b64decode(text)
            )
        except (ValueError, struct.error) as error:
            detail = f"`cursor` {text[:100]!r} is invalid. Send a search's `next_cursor` unchanged."
            raise InvalidInputError("bad_cursor", detail) from error
        return cls(Position(*position), ranker_checksum, face_ids_checksum)

    def to_text(self) -> str:
        packed = _BINARY_FORMAT.pack(*self.position, self.ranker_checksum, self.face_ids_checksum)
        return base64.urlsafe_b64encode(packed).decode()

    def advance_past(self, page: ScoredFaces, query: Query) -> "Cursor":
        """Return the cursor of the page that follows `page`."""
        returned_count = min(self.position.returned_count + len(page.ids), _MAX_UINT32)
        return Cursor(
            Position(page.scores[-1], page.ids[-1], returned_count),
            _compute_ranker_checksum(query),
            self.face_ids_checksum ^ _compute_face_ids_checksum(page.ids),
        )

    def is_comparable_with(self, query: Query) -> bool:
        """Return whether `position.score` can be compared with the scores of `query`."""
        is_first_page = not self.position.returned_count
        return is_first_page or self.ranker_checksum == _compute_ranker_checksum(query)

    def check_returned_faces(self, face_ids: Ids) -> None:
        """Raise ConflictError unless the previous pages held exactly `face_ids`, in any order."""
        if _compute_face_ids_checksum(face_ids) != self.face_ids_checksum:
            detail = "The ranking has changed since `cursor` was issued. Search again without it."
            raise ConflictError("stale_cursor", detail)


def _compute_ranker_checksum(query: Query) -> int:
    return zlib.crc32(query.ranker.weights.tobytes())


def _compute_face_ids_checksum(face_ids: Ids) -> int:
    checksum = 0
    for face_id in face_ids.tolist():
        checksum ^= (face_id * _HASH_MULTIPLIER >> 32) & _MAX_UINT32
    return checksum
