"""A segment: an immutable set of faces with a searcher and a bitmap of the undeleted rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.pool import Classifier
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import Candidates
from facesearch.index.fast_scan.searcher import ScanSearcher
from facesearch.index.ivf.searcher import IvfSearcher
from facesearch.index.packing import PackedCodes
from facesearch.index.searcher import MergePlan, RowIds, Searcher


def downcast_ids(ids: Ids) -> RowIds:
    """Return `ids` as uint32 if they all fit, which halves their memory."""
    downcast = ids.astype(np.uint32)
    return downcast if np.array_equal(downcast, ids) else ids


def find_rows(row_ids: RowIds, ids: Ids) -> Ids:
    """Return the position of each of `ids` in `row_ids`, or -1 if it is absent."""
    if not len(row_ids):
        return np.full(len(ids), -1)
    # With keys of another dtype, NumPy would convert all of `row_ids`.
    rows = row_ids.searchsorted(ids.astype(row_ids.dtype))
    return np.where(row_ids.take(rows, mode="clip") == ids, rows, -1)


def contains_ids(row_ids: RowIds, bitmap: RowBitmap, ids: Ids) -> Mask:
    """Return whether each of `ids` is in `row_ids`, at a row that is set in `bitmap`."""
    rows = find_rows(row_ids, ids)
    return (rows >= 0) & bitmap.contains_rows(rows) if bitmap.count else np.zeros(len(ids), bool)


@dataclass(frozen=True, eq=False)
class Segment:
    row_ids: RowIds
    searcher: Searcher
    live: RowBitmap  # the rows that are not deleted

    @classmethod
    def from_searcher(cls, row_ids: RowIds, searcher: Searcher) -> Self:
        return cls(row_ids, searcher, RowBitmap.from_mask(np.ones(len(row_ids), np.bool_)))

    def __len__(self) -> int:
        return self.live.count

    @property
    def nbytes(self) -> int:
        return self.row_ids.nbytes + self.live.bits.nbytes + self.searcher.nbytes

    @property
    def supports_exhaustive_search(self) -> bool:
        return isinstance(self.searcher, ScanSearcher | IvfSearcher)

    def get_live_ids(self) -> Ids:
        return self.row_ids[self.live.to_rows()].astype(np.int64)

    def extract_live_codes(self) -> PackedCodes:
        return self.searcher.extract_codes()[self.live.to_rows()]

    def find_live_rows(self, ids: Ids) -> Ids:
        """Return the rows of `ids`, skipping absent and deleted faces."""
        rows = find_rows(self.row_ids, ids)
        rows = rows[rows >= 0]
        return rows[self.live.contains_rows(rows)]

    def remove_faces(self, ids: Ids) -> "Segment":
        """Return a segment in which `ids`, which must be distinct, are marked as deleted."""
        rows = self.find_live_rows(ids)
        return replace(self, live=self.live.remove_rows(rows)) if len(rows) else self

    def merge_faces(self, added_ids: Ids, added_codes: PackedCodes, removed_ids: Ids) -> "Segment":
        """Return a segment of the live faces plus `added_ids`, which are new and in any order."""
        ids = np.concatenate([self.get_live_ids(), added_ids])
        order = np.argsort(ids, kind="stable")
        destinations = np.empty_like(order)
        destinations[order] = np.arange(len(order))
        plan = MergePlan(
            live_rows=self.live.to_rows(),
            live_destinations=destinations[: len(self)],
            added_codes=added_codes,
            added_destinations=destinations[len(self) :],
            merged_ids=downcast_ids(ids[order]),
            removed_ids=removed_ids,
        )
        return Segment.from_searcher(plan.merged_ids, self.searcher.apply_merge(plan))

    def search(
        self, classifier: Classifier, k: int, min_score: float, allowed: RowBitmap, exhaustive: bool
    ) -> Candidates:
        """Search the `allowed` rows, and translate the resulting rows to face ids."""
        row_filter = None if allowed.count == len(self.row_ids) else allowed
        if exhaustive:
            candidates = self._require_whole_codes().search_exhaustively(classifier, k, row_filter)
        else:
            candidates = self.searcher.search(classifier, k, min_score, row_filter)
        rows, scores, error_bound, is_complete = candidates.drop_below(min_score)
        ids = self.row_ids.take(rows).astype(np.int64)
        return Candidates(ids, scores, error_bound, is_complete)

    def score_faces(self, classifier: Classifier, ids: Ids) -> Floats:
        """Return the exact scores of `ids`, which must be faces of this segment."""
        rows = self.row_ids.searchsorted(ids.astype(self.row_ids.dtype))
        return self._require_whole_codes().score_rows(classifier, rows)

    def _require_whole_codes(self) -> ScanSearcher | IvfSearcher:
        if isinstance(self.searcher, ScanSearcher | IvfSearcher):
            return self.searcher
        raise ValueError(f"{type(self.searcher).__name__} does not hold the faces' whole codes.")
