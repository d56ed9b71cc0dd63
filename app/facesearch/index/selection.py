"""A search filter: a subset of an index's faces, as one bitmap per segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from facesearch.core.arrays import Ids, Mask
from facesearch.index.bitmap import RowBitmap
from facesearch.index.searcher import RowIds
from facesearch.index.segment import Segment, contains_ids


@dataclass(frozen=True, eq=False)
class Selection:
    """It holds no segment, so a cached selection does not keep an old index's codes in memory."""

    row_ids: tuple[RowIds, ...] = ()  # of each segment, which they identify
    live: tuple[RowBitmap, ...] = ()  # each segment's undeleted rows
    bitmaps: tuple[RowBitmap, ...] = ()  # each segment's selected rows, all of them undeleted

    def __len__(self) -> int:
        return sum(bitmap.count for bitmap in self.bitmaps)

    @property
    def nbytes(self) -> int:
        """Return the bytes held, except the main segment's ids, which the index shares."""
        bitmap_bytes = sum(bitmap.bits.nbytes for bitmap in (*self.live, *self.bitmaps))
        return bitmap_bytes + sum(row_ids.nbytes for row_ids in self.row_ids[1:])

    def is_valid_for(self, segments: Sequence[Segment]) -> bool:
        return self.live == tuple(segment.live for segment in segments)

    def get_ids(self) -> Ids:
        """Return the ids of the selected faces in ascending order."""
        return np.sort(self._collect_ids(range(len(self.bitmaps))), kind="stable")

    def contains_faces(self, ids: Ids) -> Mask:
        is_selected = np.zeros(len(ids), np.bool_)
        for row_ids, bitmap in zip(self.row_ids, self.bitmaps, strict=True):
            is_selected |= contains_ids(row_ids, bitmap, ids)
        return is_selected

    def apply_changes(self, segments: Sequence[Segment], removed_ids: Ids, added_ids: Ids) -> Self:
        """Return a selection for `segments`, with the removals applied and then the additions.

        A segment with unchanged rows reuses its bitmap, so the cost is mostly that of the changes.
        """
        positions = {id(row_ids): position for position, row_ids in enumerate(self.row_ids)}
        old_positions = [positions.pop(id(segment.row_ids), None) for segment in segments]
        moved_ids = self._collect_ids(list(positions.values()))
        bitmaps = []
        for segment, position in zip(segments, old_positions, strict=True):
            if position is None:
                mask = np.zeros(len(segment.row_ids), np.bool_)
            else:
                bits = self.bitmaps[position].bits & segment.live.bits
                mask = np.unpackbits(bits, count=len(segment.row_ids), bitorder="little").view(bool)
            mask[segment.find_live_rows(moved_ids)] = True
            mask[segment.find_live_rows(removed_ids)] = False
            mask[segment.find_live_rows(added_ids)] = True
            bitmaps.append(RowBitmap.from_mask(mask))
        return type(self)(
            tuple(segment.row_ids for segment in segments),
            tuple(segment.live for segment in segments),
            tuple(bitmaps),
        )

    def _collect_ids(self, positions: Sequence[int]) -> Ids:
        parts = [self.row_ids[position][self.bitmaps[position].to_rows()] for position in positions]
        return np.concatenate([np.empty(0, np.int64), *parts], dtype=np.int64)
