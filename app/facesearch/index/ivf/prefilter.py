"""The first stage of an IVF search: a faster scan of the cells, on half of each code's bits."""

import math
from dataclasses import replace
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids
from facesearch.core.pool import GROUP_STATES, Classifier
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import ERROR_BOUND_DEVIATIONS, Candidates
from facesearch.index.fast_scan.inverted_lists import RESERVOIR_KERNEL, InvertedLists
from facesearch.index.fast_scan.quantized_table import QuantizedTable
from facesearch.index.packing import PackedCodes, add_group_pairs, pack_codes

# The boundaries of the optimal 4-level quantizer of a normal variable, as cumulative probabilities.
# It retains 88% of a score's variance.
_LEVEL_BOUNDARIES = (0.163, 0.5, 0.837)
_LEVEL_COUNT = len(_LEVEL_BOUNDARIES) + 1
_MIN_FREQUENCY = 1e-6  # so that a level without faces still has a mean
_MAX_LOST_VARIANCE_RATIO = 0.3  # A classifier that loses more variance skips the prefilter.
_BATCH_SIZE = 4096  # rows; they fit the CPU cache


class Prefilter:
    """Reduces each group's 16 states to 4 levels, so that two groups share one 4-bit code."""

    def __init__(self, lists: InvertedLists, joint_frequencies: Floats) -> None:
        self.lists = lists  # one list per cell
        self._frequencies = joint_frequencies.sum(axis=1)  # (groups, 16)
        self._level_frequencies = np.maximum(joint_frequencies.sum(axis=2), _MIN_FREQUENCY)
        self._joint_frequencies = joint_frequencies  # (groups, 4, 16) of each level and state
        self._tables = WeakKeyDictionary[Classifier, QuantizedTable | None]()

    @classmethod
    def from_codes(cls, packed: PackedCodes, assignments: Ids, state_frequencies: Floats) -> Self:
        """`state_frequencies` is (padded groups, 15), and omits state 0."""
        frequencies = np.column_stack([1 - state_frequencies.sum(axis=1), state_frequencies])
        frequencies = np.maximum(frequencies, _MIN_FREQUENCY)
        levels = np.searchsorted(_LEVEL_BOUNDARIES, frequencies.cumsum(axis=1) - frequencies / 2)
        is_in_level = levels[:, None] == np.arange(_LEVEL_COUNT)[:, None]

        code_by_byte = add_group_pairs(levels[0::2], _LEVEL_COUNT * levels[1::2]).astype(np.uint8)
        offsets = np.arange(0, code_by_byte.size, GROUP_STATES**2)
        reduced = np.concatenate(
            [
                pack_codes(code_by_byte.take(batch + offsets))
                for batch in sliced(packed, _BATCH_SIZE)
            ]
        )
        return cls(
            InvertedLists.from_codes(reduced, assignments, RESERVOIR_KERNEL),
            frequencies[:, None] * is_in_level,
        )

    def search(
        self, classifier: Classifier, k: int, cells: Ids, allowed: RowBitmap | None
    ) -> Candidates | None:
        """Return the `k` rows of `cells` with the highest expected score.

        Return None if the levels say too little about the score, as with arbitrary raw weights.
        """
        if classifier not in self._tables:
            self._tables[classifier] = self._build_table(classifier)
        table = self._tables[classifier]
        return self.lists.search(table, k, cells, allowed) if table else None

    def _build_table(self, classifier: Classifier) -> QuantizedTable | None:
        scores = np.zeros_like(self._frequencies, np.float64)
        scores[: len(classifier.table)] = classifier.table / classifier.table_scale
        mean_scores = np.vecdot(self._frequencies, scores)
        scores -= mean_scores[:, None]
        means = np.vecdot(self._joint_frequencies, scores[:, None]) / self._level_frequencies
        variance = np.vdot(self._frequencies * scores, scores)
        lost_variance = variance - np.vdot(self._level_frequencies * means, means)
        if lost_variance > _MAX_LOST_VARIANCE_RATIO * variance:
            return None
        pair_scores = add_group_pairs(means[0::2], means[1::2]) * classifier.table_scale
        bias = classifier.bias + mean_scores.sum() * classifier.table_scale
        table = QuantizedTable.from_scores(pair_scores, bias)
        error_std = math.sqrt(max(lost_variance, 0)) * classifier.table_scale
        return replace(
            table, error_bound=math.hypot(table.error_bound, ERROR_BOUND_DEVIATIONS * error_std)
        )
