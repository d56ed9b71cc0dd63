"""The protocol that every index kind implements to search the rows of one segment."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from facesearch.core.arrays import Ids
from facesearch.core.pool import Classifier
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import Candidates
from facesearch.index.packing import PackedCodes

Scalar = TypeVar("Scalar", bound=np.generic)
RowIds = NDArray[np.integer[Any]]  # the face id of each row, ascending

_MIN_ADDED_FOR_RETRAINING = 256  # faces; avoids constant retraining of a small collection
_COPY_BATCH_SIZE = 16_384  # rows; bounds the temporary memory of a merge


@dataclass(frozen=True, eq=False)
class MergePlan:
    """Maps a segment's live rows and the added faces to the rows of the merged segment."""

    live_rows: Ids  # rows of the old segment that are not deleted
    live_destinations: Ids  # the merged row of each of `live_rows`
    added_codes: PackedCodes
    added_destinations: Ids  # the merged row of each added face
    merged_ids: RowIds
    removed_ids: Ids  # ids removed from any segment since the last merge

    def merge_rows(self, old: NDArray[Scalar], added: NDArray[Any]) -> NDArray[Scalar]:
        """Combine a value per old row and a value per added face into a value per merged row."""
        merged = np.empty((len(self.merged_ids), *old.shape[1:]), old.dtype)
        for start in range(0, len(self.live_rows), _COPY_BATCH_SIZE):
            batch = slice(start, start + _COPY_BATCH_SIZE)
            merged[self.live_destinations[batch]] = old[self.live_rows[batch]]
        merged[self.added_destinations] = added
        return merged


class TrainingState(NamedTuple):
    """Tracks how much a collection has changed since its IVF cells or PCA were trained."""

    trained_count: int
    added_count: int = 0

    def record_merge(self, plan: MergePlan) -> "TrainingState":
        return TrainingState(self.trained_count, self.added_count + len(plan.added_codes))

    def is_stale(self, face_count: int) -> bool:
        """Return whether the collection has grown by half or shrunk to a quarter."""
        added_count = max(self.added_count, face_count - self.trained_count)
        has_grown = added_count > max(self.trained_count // 2, _MIN_ADDED_FOR_RETRAINING)
        return has_grown or face_count < self.trained_count // 4


class Searcher(Protocol):
    """Implementations are immutable and thread-safe, and identify faces by row number."""

    @property
    def nbytes(self) -> int: ...

    def describe(self) -> dict[str, Any]:
        """Return the index kind, under the key `in_use`, and its effective settings."""

    def search(
        self, classifier: Classifier, k: int, min_score: float, allowed: RowBitmap | None
    ) -> Candidates:
        """Return the top `k` rows in `allowed`, which is not empty; None allows all rows.

        `min_score` is a hint: rows that score lower may be returned too.
        """

    def apply_merge(self, plan: MergePlan) -> "Searcher":
        """Return a searcher of the merged rows that retains no data of removed faces."""

    def extract_codes(self) -> PackedCodes:
        """Return the codes of all rows, in row order."""

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays to write to a snapshot. Their keys are part of the file format."""
