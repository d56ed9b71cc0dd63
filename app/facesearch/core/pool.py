"""The pool of decision stumps, its lossless 4-bit encoding, and linear classifiers over it."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from more_itertools import sliced
from scipy.sparse import csr_array
from scipy.special import ndtr

from facesearch.core.arrays import Codes, Floats, Ids, arrays_from_bytes, arrays_to_bytes
from facesearch.core.basis import Basis

# A group is up to 15 stumps on one axis. Their joint output has 16 states, which fit in 4 bits.
GROUP_STUMPS = 15
GROUP_STATES = GROUP_STUMPS + 1
_BATCH_SIZE = 512  # faces encoded per step, to fit the CPU cache
# (15, 16): the output of each stump of a group in each state.
_STUMP_OUTPUTS = np.where(np.arange(GROUP_STUMPS)[:, None] < np.arange(GROUP_STATES), 1.0, -1.0)


@dataclass(frozen=True, eq=False)
class Pool:
    """The stumps that all classifiers of a collection share.

    Stump h_m outputs +1 where the coordinate on axis `stump_axes[m]` exceeds `thresholds[m]`, and
    -1 elsewhere. Stumps are distinct, and sorted by axis and then by threshold.
    """

    basis: Basis
    stump_axes: Ids  # (stumps,)
    thresholds: Floats  # (stumps,) float32

    @property
    def dimension(self) -> int:
        return len(self.basis.centre)

    @property
    def stump_count(self) -> int:
        return len(self.thresholds)

    @property
    def group_count(self) -> int:
        return len(self.group_axes)

    @cached_property
    def id(self) -> str:
        """Return a hash of all arrays that determine the stumps' outputs."""
        digest = hashlib.sha256()
        for array in (self.basis.centre, self.basis.projection, self.stump_axes, self.thresholds):
            digest.update(np.ascontiguousarray(array, "<f8").tobytes())
        return digest.hexdigest()[:16]

    @property
    def stump_ranks(self) -> Ids:
        """Return each stump's (stumps,) zero-based index among the stumps on its axis."""
        return np.arange(self.stump_count) - np.searchsorted(self.stump_axes, self.stump_axes)

    @cached_property
    def _group_indices(self) -> tuple[Ids, Ids]:
        """Return two (stumps,) arrays: each stump's group, and its offset within that group."""
        offsets = self.stump_ranks % GROUP_STUMPS
        return np.cumsum(offsets == 0) - 1, offsets

    @cached_property
    def group_axes(self) -> Ids:
        """Return the (groups,) axis of each group."""
        axes: Ids = self.stump_axes[self._group_indices[1] == 0]
        return axes

    @cached_property
    def _group_thresholds(self) -> Floats:
        """Return the (15, 1, groups) thresholds, padded with infinity."""
        groups, offsets = self._group_indices
        padded = np.full((GROUP_STUMPS, 1, self.group_count), np.inf, np.float32)
        padded[offsets, 0, groups] = self.thresholds
        return padded

    @cached_property
    def _bin_means(self) -> tuple[Floats, Floats]:
        """Return the (stumps,) mean coordinates of the bins just below and above each stump."""
        std = self.basis.axis_std[self.stump_axes]
        z_scores = self.thresholds / std
        is_first_on_axis = np.diff(self.stump_axes, prepend=-1) != 0
        lower = np.where(is_first_on_axis, -np.inf, np.roll(z_scores, 1))
        upper = np.where(np.roll(is_first_on_axis, -1), np.inf, np.roll(z_scores, -1))
        below = std * _compute_truncated_mean(lower, z_scores)
        return below, std * _compute_truncated_mean(z_scores, upper)

    @cached_property
    def mean_outputs(self) -> Floats:
        """Return each stump's (stumps,) expected output under the basis's normal model."""
        means: Floats = 1 - 2 * ndtr(self.thresholds / self.basis.axis_std[self.stump_axes])
        return means

    @cached_property
    def retained_variance(self) -> Floats:
        """Return the (axes,) fraction of each axis's variance that survives quantization."""
        std = self.basis.axis_std[self.stump_axes]
        below, above = self._bin_means
        by_stump = (above - below) / std * _compute_normal_density(self.thresholds / std)
        return np.bincount(self.stump_axes, by_stump, len(self.basis.between)).astype(np.float64)

    @cached_property
    def impostor_std(self) -> float:
        """Return the standard deviation of impostors' arctanh(similarity) after quantization."""
        return self.basis.estimate_impostor_std(self.retained_variance)

    def encode(self, features: Floats) -> Codes:
        """Map (n, dimension) `features` to (n, groups) codes: each group's count of +1 outputs."""
        codes = np.empty((len(features), self.group_count), np.uint8)
        for batch, out in zip(
            sliced(features, _BATCH_SIZE), sliced(codes, _BATCH_SIZE), strict=True
        ):
            coordinates = self.basis.project(batch).take(self.group_axes, axis=1)
            np.add.reduce((coordinates > self._group_thresholds).view(np.uint8), axis=0, out=out)
        return codes

    def decode_outputs(self, codes: Codes) -> Floats:
        """Map (n, groups) `codes` to the (n, stumps) stump outputs, each +1 or -1."""
        groups, offsets = self._group_indices
        return (codes[:, groups] > offsets.astype(np.uint8)).astype(np.float32) * 2 - 1

    def to_one_hot(self, codes: Codes) -> csr_array:
        """Map (n, groups) `codes` to a sparse one-hot matrix of shape (n, groups * 16).

        Its product with a flattened `Classifier.table` is H(x) minus the bias. That is faster than
        `Classifier.score` when many classifiers score the same faces.
        """
        width = self.group_count * GROUP_STATES
        columns = (codes + np.arange(0, width, GROUP_STATES, dtype=np.int32)).ravel()
        starts = np.arange(0, len(columns) + 1, self.group_count, dtype=np.int32)
        return csr_array((np.ones(len(columns), np.float32), columns, starts), (len(codes), width))

    def build_table(self, weights: Floats) -> Floats:
        """Map (stumps,) `weights` to a (groups, 16) table of each state's contribution to H(x)."""
        padded = np.zeros((self.group_count, GROUP_STUMPS))
        padded[self._group_indices] = weights
        return padded @ _STUMP_OUTPUTS

    def tabulate_terms(self, compute_terms: Callable[[Floats, Ids], Floats]) -> "Classifier":
        """Return the classifier that approximates a sum of one term per axis.

        `compute_terms(coordinates, axes)` evaluates the term of `axes[i]` at `coordinates[i]`.
        """
        below, above = (compute_terms(means, self.stump_axes) for means in self._bin_means)
        weights = (above - below) / 2
        is_first_on_axis = np.diff(self.stump_axes, prepend=-1) != 0
        return Classifier(self, weights, float(below[is_first_on_axis].sum() + weights.sum()))

    def to_bytes(self) -> bytes:
        stumps = {"stump_axes": self.stump_axes, "thresholds": self.thresholds}
        return arrays_to_bytes(asdict(self.basis) | stumps)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays: dict[str, Any] = arrays_from_bytes(data)
        basis = Basis(**{field.name: arrays.pop(field.name) for field in fields(Basis)})
        return cls(basis, **arrays)


@dataclass(frozen=True, eq=False)
class Classifier:
    """The function H(x) = sum_m weights[m] h_m(x) + bias: equation 1 of the first paper."""

    pool: Pool
    weights: Floats  # (stumps,)
    bias: float

    @cached_property
    def table(self) -> Floats:
        """Return the (groups, 16) lookup table of `weights`, indexed by code."""
        return self.pool.build_table(self.weights)

    @cached_property
    def table_scale(self) -> float:
        """Return the divisor that brings `table` into [-1, 1], where float32 can hold it."""
        return float(np.abs(self.table).max()) or 1.0

    def score(self, codes: Codes) -> Floats:
        """Return the exact (n,) H(x) of (n, groups) `codes`."""
        table_indices = codes + np.arange(0, self.table.size, GROUP_STATES)
        scores: Floats = self.table.take(table_indices).sum(axis=1) + self.bias
        return scores


def _compute_normal_density(z_scores: Floats) -> Floats:
    density: Floats = np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi)
    return density


def _compute_truncated_mean(lower: Floats, upper: Floats) -> Floats:
    """Return the mean of a standard normal variable truncated to [`lower`, `upper`]."""
    density_difference = _compute_normal_density(lower) - _compute_normal_density(upper)
    probability = np.maximum(ndtr(upper) - ndtr(lower), 1e-12)
    mean: Floats = np.clip(density_difference / probability, lower, upper)
    return mean
