"""Reconstructs approximate features from codes, because an index does not store features."""

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.pool import GROUP_STATES, Pool
from facesearch.index.packing import PackedCodes, unpack_codes

_MIN_AXIS_WEIGHT = 1e-6  # keeps the weights safe to divide by


class CodeDecoder:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._axes, self._first_groups = np.unique(pool.group_axes, return_index=True)
        # Tabulating the identity function gives each state's position on its axis.
        positions = pool.tabulate_terms(lambda values, axes: values).table
        levels = positions - positions[:, :1]
        min_thresholds = pool.thresholds[np.searchsorted(pool.stump_axes, self._axes)]
        levels[self._first_groups] += (min_thresholds - levels[self._first_groups, 1] / 2)[:, None]
        # Normalize, so that float32 suffices for features of any magnitude.
        self._scale = float(np.abs(levels).max()) or 1.0
        self._levels = (levels / self._scale).astype(np.float32)
        self._group_offsets = np.arange(0, levels.size, GROUP_STATES)

    @property
    def axis_weights(self) -> Floats:
        """The typical slope of a fitted classifier on each axis, relative to the largest."""
        basis = self._pool.basis
        slopes = (basis.between / basis.within / basis.axis_std)[self._axes]
        weights: Floats = (slopes / slopes.max()).clip(_MIN_AXIS_WEIGHT).astype(np.float32)
        return weights

    def decode_points(self, packed: PackedCodes) -> Floats:
        """Return each face's normalized bin centres as (n, axes that have stumps) float32."""
        codes = unpack_codes(packed, self._pool.group_count)
        group_levels = self._levels.take(codes + self._group_offsets)
        if len(self._axes) == self._pool.group_count:
            return group_levels
        return np.add.reduceat(group_levels, self._first_groups, axis=1)

    def decode_features(self, packed: PackedCodes) -> Floats:
        """Return approximate (n, dimension) features."""
        basis = self._pool.basis
        return basis.centre + self._scale * (
            self.decode_points(packed) @ basis.inverse_projection[self._axes]
        )
