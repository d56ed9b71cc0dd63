"""Quantizes a classifier's score table to the 8-bit integers that the fast scan sums."""

from dataclasses import dataclass
from functools import cache
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.pool import GROUP_STATES, GROUP_STUMPS, Classifier
from facesearch.index.candidates import ERROR_BOUND_DEVIATIONS
from facesearch.index.packing import get_code_size

_MAX_LEVEL = 255  # FAISS's table entries are uint8
_MAX_SUM = 65535  # and its accumulators are uint16


@dataclass(frozen=True, eq=False)
class QuantizedTable:
    """A face's score is `offset + step * (sum of its level deltas)`, within `error_bound`."""

    level_deltas: Floats  # (padded groups, 15) float32: each state's level minus that of state 0
    offset: float
    step: float
    error_bound: float  # statistical

    @property
    def max_error(self) -> float:
        """Return the worst-case error: each group's levels are off by less than one step."""
        return len(self.level_deltas) * self.step

    @classmethod
    def from_scores(cls, table: Floats, bias: float) -> Self:
        """Quantize a (groups, 16) `table`. FAISS's own quantization can overflow 16 bits."""
        group_count = len(table)
        scaled = table.T.copy()
        minima = scaled.min(axis=0)
        scaled -= minima
        ranges = scaled.max(axis=0)
        usable_sum = _MAX_SUM - _MAX_LEVEL - 2 * group_count  # less padding group and rounding
        step = float(max(ranges.max() / _MAX_LEVEL, ranges.sum() / usable_sum))
        scaled /= step or 1.0
        levels = np.floor(scaled + _generate_dither(group_count))
        np.minimum(levels, _MAX_LEVEL, out=levels)

        errors = np.subtract(levels, scaled, out=scaled)
        mean_errors = errors.sum(axis=0) / GROUP_STATES
        errors -= mean_errors
        error_std = float(np.vdot(errors, errors) / GROUP_STATES) ** 0.5

        level_deltas = np.zeros((2 * get_code_size(group_count), GROUP_STUMPS), np.float32)
        level_deltas[:group_count] = (levels[1:] - levels[0]).T
        # The padding group spans all 255 levels, so FAISS does not rescale the table. It also makes
        # every integer sum at least 1, because FAISS never returns a sum of 0.
        level_deltas[group_count, :2] = -1, _MAX_LEVEL - 1
        offset = bias + minima.sum() + step * (levels[0].sum() - mean_errors.sum())
        return cls(level_deltas, float(offset), step, ERROR_BOUND_DEVIATIONS * error_std * step)


_table_cache = WeakKeyDictionary[Classifier, QuantizedTable]()


def get_quantized_table(classifier: Classifier) -> QuantizedTable:
    """Return the quantized table of `classifier`, cached across searches and segments."""
    if (table := _table_cache.get(classifier)) is None:
        table = QuantizedTable.from_scores(classifier.table, classifier.bias)
        _table_cache[classifier] = table
    return table


@cache
def _generate_dither(group_count: int) -> Floats:
    """Return a rounding offset per group, so that equal tables get uncorrelated errors."""
    return np.random.default_rng(0).uniform(0.01, 0.99, group_count)
