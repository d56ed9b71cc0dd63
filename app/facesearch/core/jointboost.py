"""JointBoost (Torralba, Murphy and Freeman): GentleBoost with stumps shared among classes.

A "gain" is a reduction of the weighted squared error that GentleBoost minimizes in each round.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from more_itertools import sliced
from numpy.typing import NDArray
from scipy.sparse import csc_array

from facesearch.core.arrays import Codes, Floats, Ids, Mask
from facesearch.core.pool import Classifier, Pool

_AXES_PER_ROUND = 16  # random axes whose stumps a round considers
_SHORTLIST_SIZE = 8  # stumps per round that get the full search for a class subset
_MAX_STEPS_WITHOUT_GAIN = 32  # the early-stopping limit of that search
_RESCALE_INTERVAL_ROUNDS = 16
_MIN_SAMPLE_WEIGHT = 1e-20  # avoids slow subnormal float32 arithmetic
_EPSILON = 1e-30  # avoids division by zero where one side of a stump has no samples
_BATCH_SIZE = 256  # samples reweighted per step, to fit the CPU cache


@dataclass(frozen=True, eq=False)
class Round:
    """Class c's score gains `below[c]` where stump `stumps[c]` outputs -1, else `above[c]`."""

    stumps: Ids  # (classes,)
    below: Floats  # (classes,)
    above: Floats  # (classes,)


@dataclass(frozen=True, eq=False)
class _SplitStatistics:
    """Sums of the sample weights on each side of some stumps, for every class."""

    stumps: Ids  # (stumps,)
    total: Floats  # (2, stumps, classes) below, then above: positives plus negatives
    signed: Floats  # (2, stumps, classes) positives minus negatives

    def select_stumps(self, rows: Ids) -> "_SplitStatistics":
        return _SplitStatistics(self.stumps[rows], self.total[:, rows], self.signed[:, rows])

    def compute_constant_gains(self) -> Floats:
        """Return each class's (classes,) gain from a constant, with no stump."""
        return np.asarray(self.signed[:, 0].sum(axis=0) ** 2 / self.total[:, 0].sum(axis=0))

    def compute_unshared_gains(self) -> Floats:
        """Return the (stumps, classes) gain over a constant if the stump serves one class only."""
        return np.asarray((self.signed**2 / self.total).sum(axis=0) - self.compute_constant_gains())


class Booster:
    """Trains a one-versus-rest classifier for each class, from a pool of candidate stumps."""

    def __init__(
        self, candidates: Pool, codes: Codes, classes: Ids, shortlist_size: int = _SHORTLIST_SIZE
    ) -> None:
        """Take (n, groups) `codes` and their (n,) zero-based `classes`; -1 is negative for all."""
        self._shortlist_size = shortlist_size
        self._stump_axes = candidates.stump_axes
        self._stump_ranks = candidates.stump_ranks
        self._bin_count = int(self._stump_ranks.max()) + 2
        # (axes, n): a sample's bin on an axis is the number of thresholds that it exceeds.
        self._bins = np.zeros((len(candidates.basis.between), len(codes)), np.int32)
        np.add.at(self._bins, candidates.group_axes, codes.T)
        self._positive_rows = np.flatnonzero(classes >= 0)
        self._classes = classes[self._positive_rows]
        self._rng = np.random.default_rng(0)
        self._round_count = 0

        class_sizes = np.bincount(self._classes)
        biases = np.log(class_sizes / (len(classes) - class_sizes)) / 2
        self._positive_weights = np.exp(-biases[self._classes])
        self._negative_weights = np.tile(np.exp(biases).astype(np.float32), (len(classes), 1))
        self._negative_weights[self._positive_rows, self._classes] = 0
        self.initial_biases: Floats = biases  # (classes,) half of each class's log odds

    def run_shared_round(self, allowed: Mask) -> Round:
        """Run a JointBoost round: pick an `allowed` stump and the classes that share it."""
        splits = self._compute_splits(allowed)
        splits = splits.select_stumps(_rank_stumps(splits)[: self._shortlist_size])
        best_row, subset = _find_best_subset(splits)
        total, signed = splits.total[:, best_row], splits.signed[:, best_row]
        shared_outputs = signed[:, subset].sum(axis=1) / total[:, subset].sum(axis=1)
        constants = signed.sum(axis=0) / total.sum(axis=0)
        below, above = np.where(subset, shared_outputs[:, None], constants)
        stump = splits.stumps[best_row]
        boosting_round = Round(np.full(len(subset), stump), below, above)
        self._update_weights(boosting_round, self._evaluate_stumps(np.atleast_1d(stump)))
        return boosting_round

    def run_independent_round(self) -> Round:
        """Run a plain GentleBoost round, in which each class picks its own best stump."""
        splits = self._compute_splits(np.ones(len(self._stump_ranks), bool))
        best_rows = splits.compute_unshared_gains().argmax(axis=0)
        below, above = (splits.signed / splits.total)[:, best_rows, np.arange(len(best_rows))]
        boosting_round = Round(splits.stumps[best_rows], below, above)
        self._update_weights(boosting_round, self._evaluate_stumps(boosting_round.stumps))
        return boosting_round

    def _evaluate_stumps(self, stumps: Ids) -> Mask:
        """Return an (n, stumps) mask that is true where the stump outputs +1."""
        return np.asarray(self._stump_ranks[stumps] < self._bins[self._stump_axes[stumps]].T)

    def _compute_splits(self, allowed: Mask) -> _SplitStatistics:
        """Return the statistics of the `allowed` stumps on a random sample of the axes."""
        allowed_axes = np.unique(self._stump_axes[allowed])
        axes = np.sort(self._rng.permutation(allowed_axes)[:_AXES_PER_ROUND])
        stumps = np.flatnonzero(allowed & np.isin(self._stump_axes, axes))
        axis_rows = np.searchsorted(axes, self._stump_axes[stumps])
        positive, negative = (
            _split_histogram(histogram, axis_rows, self._stump_ranks[stumps])
            for histogram in self._build_histograms(axes)
        )
        return _SplitStatistics(stumps, positive + negative + _EPSILON, positive - negative)

    def _build_histograms(self, axes: Ids) -> tuple[Floats, Floats]:
        """Return (axes, bins, classes) histograms of the positive and of the negative weights."""
        sample_count, class_count = self._negative_weights.shape
        total_bins = len(axes) * self._bin_count
        axis_offsets = np.arange(0, total_bins, self._bin_count, dtype=np.int32)
        flat_bins = np.add(self._bins[axes].T, axis_offsets, dtype=np.int32, order="C")
        column_starts = np.arange(0, flat_bins.size + 1, len(axes), dtype=np.int32)
        membership = csc_array(
            (np.ones(flat_bins.size, np.float32), flat_bins.ravel(), column_starts),
            (total_bins, sample_count),
        )
        positive: NDArray[Any] = np.bincount(
            (flat_bins[self._positive_rows] * class_count + self._classes[:, None]).ravel(),
            np.repeat(self._positive_weights, len(axes)),
            total_bins * class_count,
        )
        shape = (len(axes), self._bin_count, class_count)
        return positive.reshape(shape), (membership @ self._negative_weights).reshape(shape)

    def _update_weights(self, boosting_round: Round, is_above: Mask) -> None:
        """Multiply the weights by exp(-target * output). `is_above` is (n, 1) or (n, classes)."""
        below, above, classes = boosting_round.below, boosting_round.above, self._classes
        is_above_by_class = np.broadcast_to(is_above, self._negative_weights.shape)
        is_positive_above = is_above_by_class[self._positive_rows, classes]
        self._positive_weights *= np.exp(
            -np.where(is_positive_above, above[classes], below[classes])
        )
        below_factors, above_factors = np.exp([below, above], dtype=np.float32)
        for weights, mask in zip(
            sliced(self._negative_weights, _BATCH_SIZE), sliced(is_above, _BATCH_SIZE), strict=True
        ):
            weights *= np.where(mask, above_factors, below_factors)
        self._round_count += 1
        if self._round_count % _RESCALE_INTERVAL_ROUNDS == 0:
            self._rescale_weights()

    def _rescale_weights(self) -> None:
        scale = float(self._positive_weights.max())
        for weights in (self._positive_weights, self._negative_weights):
            weights /= scale
            np.maximum(weights, _MIN_SAMPLE_WEIGHT, out=weights)


def build_classifiers(
    pool: Pool, initial_biases: Floats, rounds: Sequence[Round]
) -> list[Classifier]:
    """Sum `rounds` into one classifier per class."""
    biases = initial_biases.copy()
    weights = np.zeros((len(biases), pool.stump_count))
    for boosting_round in rounds:
        below, above = boosting_round.below, boosting_round.above
        weights[np.arange(len(biases)), boosting_round.stumps] += (above - below) / 2
        biases += (above + below) / 2
    return [Classifier(pool, row, float(bias)) for row, bias in zip(weights, biases, strict=True)]


def _split_histogram(histogram: Floats, axis_rows: Ids, stump_ranks: Ids) -> Floats:
    """Sum an (axes, bins, classes) `histogram` below and above each stump: (2, stumps, classes)."""
    cumulative = np.cumsum(histogram, axis=1, dtype=np.float64)
    below = cumulative[axis_rows, stump_ranks]
    return np.stack([below, cumulative[axis_rows, -1] - below])


def _rank_stumps(splits: _SplitStatistics) -> Ids:
    """Order the stumps by their total gain over classes whose outputs have the same polarity."""
    gains = splits.compute_unshared_gains()
    below, above = splits.signed / splits.total
    increasing_gains = (gains * (above > below)).sum(axis=1)
    return np.argsort(-np.maximum(increasing_gains, gains.sum(axis=1) - increasing_gains))


def _find_best_subset(splits: _SplitStatistics) -> tuple[int, Mask]:
    """Return the best stump's row and a (classes,) mask of the classes that should share it.

    Greedy forward selection grows the subsets of all stumps in parallel, one class per step.
    """
    _, stump_count, class_count = splits.total.shape
    rows = np.arange(stump_count)
    class_sums = np.ascontiguousarray(np.concatenate([splits.signed, splits.total]))
    trial_sums = class_sums.copy()  # the subset's sums if each class were added next
    constant_gains = splits.compute_constant_gains()
    lost_gains = np.tile(constant_gains, (stump_count, 1))  # a member gives up its constant
    selection_order = np.empty((class_count, stump_count), np.int64)
    best_gain, best_step, best_row = -np.inf, 0, 0
    for step in range(class_count):
        side_gains = trial_sums[:2] ** 2 / trial_sums[2:]
        trial_gains = side_gains[0] + side_gains[1] - lost_gains
        selection_order[step] = next_classes = trial_gains.argmax(axis=1)
        gains = trial_gains[rows, next_classes]
        if gains.max() > best_gain:
            best_gain, best_step, best_row = gains.max(), step, int(gains.argmax())
        elif step > best_step + _MAX_STEPS_WITHOUT_GAIN:
            break
        trial_sums += class_sums[:, rows, next_classes, None]
        lost_gains += constant_gains[next_classes, None]
        lost_gains[rows, next_classes] = np.inf
    return best_row, np.isin(np.arange(class_count), selection_order[: best_step + 1, best_row])
