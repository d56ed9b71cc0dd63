"""The searcher that scans every row. It also serves the tail segments of all index kinds."""

import math
from typing import Any, Self

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.pool import Classifier
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import Candidates
from facesearch.index.fast_scan.inverted_lists import InvertedLists
from facesearch.index.fast_scan.quantized_table import get_quantized_table
from facesearch.index.packing import PackedCodes, gather_codes
from facesearch.index.searcher import MergePlan


class ScanSearcher:
    def __init__(self, lists: InvertedLists) -> None:
        self.lists = lists
        self._list_numbers = np.zeros(1, np.int64)  # all rows are in list 0

    @classmethod
    def from_codes(cls, packed: PackedCodes) -> Self:
        return cls(InvertedLists.from_codes(packed))

    @property
    def nbytes(self) -> int:
        return self.lists.nbytes

    def describe(self) -> dict[str, Any]:
        return {"in_use": "scan"}

    def search(
        self, classifier: Classifier, k: int, min_score: float, allowed: RowBitmap | None
    ) -> Candidates:
        return self.lists.search(get_quantized_table(classifier), k, self._list_numbers, allowed)

    def search_exhaustively(
        self, classifier: Classifier, k: int, allowed: RowBitmap | None
    ) -> Candidates:
        """Return the top `k` rows in `allowed`, with a worst-case error bound."""
        candidates = self.search(classifier, k, -math.inf, allowed)
        return candidates._replace(error_bound=get_quantized_table(classifier).max_error)

    def score_rows(self, classifier: Classifier, rows: Ids) -> Floats:
        """Return the exact scores of `rows`."""
        blocks = self.lists.get_blocks(0)
        return classifier.score(gather_codes(blocks, rows, classifier.pool.group_count))

    def apply_merge(self, plan: MergePlan) -> "ScanSearcher":
        return self.from_codes(plan.merge_rows(self.extract_codes(), plan.added_codes))

    def extract_codes(self) -> PackedCodes:
        return self.lists.extract_codes()

    def to_arrays(self) -> dict[str, Any]:
        return {"codes": self.extract_codes()}
