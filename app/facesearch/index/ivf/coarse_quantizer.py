"""Ranks IVF cells for a query by the classifier's score of each cell's mean embedding."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.pca import Pca
from facesearch.core.pool import GROUP_STATES, Classifier
from facesearch.index.packing import PackedCodes, unpack_codes

# The cell means are reduced by PCA, because scoring them in full costs as much as the scan.
_PCA_DIMENSIONS = 40
_MAX_PCA_SAMPLES = 1024  # cells
_MIN_FACE_VARIANCE = 1e-5  # of a table scaled to 1; avoids a division by a rounding error


@dataclass(frozen=True, eq=False)
class CoarseQuantizer:
    axes: Floats  # (dimensions, groups * 15) projection of each state's score minus state 0's
    centroids: Floats  # (dimensions, cells) reduced cell means, approximately centred
    state_frequencies: Floats  # (groups, 15) fraction of the faces in each state except 0

    @classmethod
    def from_cells(cls, packed: PackedCodes, rows_by_cell: list[Ids]) -> Self:
        step = math.ceil(len(rows_by_cell) / _MAX_PCA_SAMPLES)
        means = np.array([_compute_mean_embedding(packed[rows]) for rows in rows_by_cell])
        sample = means[::step]
        pca = Pca.fit(sample, min(_PCA_DIMENSIONS, *sample.shape))
        # A stump's weight is the difference of adjacent states' scores. Differencing the axes
        # here saves differencing every query.
        stump_axes = pca.axes.T.reshape(pca.axes.shape[1], 2 * packed.shape[1], -1)
        axes = -np.diff(stump_axes, axis=2, append=np.float32(0))
        state_frequencies = -np.diff(pca.mean.reshape(axes.shape[1:]), append=np.float32(0))
        return cls(axes.reshape(len(axes), -1), pca.project(means).T.copy(), state_frequencies)

    @property
    def nbytes(self) -> int:
        return self.axes.nbytes + self.centroids.nbytes

    @cached_property
    def _cache(self) -> WeakKeyDictionary[Classifier, tuple[Ids, float]]:
        return WeakKeyDictionary()

    def rank_cells(self, classifier: Classifier) -> tuple[Ids, float]:
        """Return all cell numbers by descending score, and the explained variance ratio.

        The ratio is the score's variance between cells divided by its variance between faces.
        A low ratio means that the ranking predicts little about where the best faces are.
        """
        if cached := self._cache.get(classifier):
            return cached
        table = classifier.table / classifier.table_scale
        deltas = np.zeros_like(self.state_frequencies, np.float32)
        deltas[: len(table)] = table[:, 1:] - table[:, :1]
        cell_scores = (self.axes @ deltas.ravel()) @ self.centroids
        weighted_deltas = self.state_frequencies * deltas
        means = weighted_deltas.sum(axis=1)
        face_variance = float(np.vdot(weighted_deltas, deltas) - means @ means)
        cell_variance = float(cell_scores @ cell_scores) / len(cell_scores)
        result = (-cell_scores).argsort(), cell_variance / max(face_variance, _MIN_FACE_VARIANCE)
        self._cache[classifier] = result
        return result


def _compute_mean_embedding(packed: PackedCodes) -> Floats:
    """Return the (groups * 15,) fraction of the faces for which each stump outputs +1."""
    group_count = 2 * packed.shape[1]
    states = unpack_codes(packed, group_count) + np.arange(group_count) * GROUP_STATES
    counts = np.bincount(states.ravel(), minlength=group_count * GROUP_STATES)
    counts_below = counts.reshape(group_count, GROUP_STATES).cumsum(axis=1)[:, :-1]
    fractions: Floats = (1 - counts_below / len(packed)).astype(np.float32).ravel()
    return fractions
