"""Learning of a pool from labelled faces, and its validation on held-out people.

Each axis is divided into equal slots that hold at most one stump. Without that constraint,
boosting concentrates thresholds around the training people and quantizes other people coarsely.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.basis import Basis, learn_basis
from facesearch.core.fit import fit_classifier
from facesearch.core.jointboost import Booster, Round, build_classifiers
from facesearch.core.labels import (
    MAX_FACES_PER_PERSON,
    MIN_PERSON_COUNT,
    check_labels,
    find_frequent_labels,
    hold_out_people,
    sample_labelled_rows,
    sample_query_rows,
)
from facesearch.core.metrics import (
    compute_leave_one_out_ranks,
    compute_mean_average_precision,
    select_best_trial,
)
from facesearch.core.pool import GROUP_STUMPS, Classifier, Pool
from facesearch.core.starter import make_starter_pool

ProgressCallback = Callable[[int, int], None]  # (completed, total); it raises to cancel

# These limits bound the time and memory of training and validation.
MAX_CLASSES = 600
_MAX_BASIS_FACES = 100_000
_MAX_BOOSTING_FACES = MAX_CLASSES * MAX_FACES_PER_PERSON
_MAX_VALIDATION_FACES = 10_000
_MAX_VALIDATION_QUERIES = 1000
_MAX_ROUNDS_PER_STUMP = 2

_CANDIDATES_PER_SLOT = 3
_MAX_THRESHOLD_Z_SCORE = 2.5  # the slots span this many standard deviations on each side of 0
_BOOSTED_STUMP_RATIO = 0.5  # the remaining stumps are placed to minimize quantization error


@dataclass(frozen=True, eq=False)
class LearnedPool:
    """A pool and the JointBoost rounds that selected its stumps."""

    pool: Pool
    class_labels: Ids  # (classes,)
    initial_biases: Floats  # (classes,)
    rounds: list[Round]

    @cached_property
    def classifiers(self) -> dict[int, Classifier]:
        """Return the jointly trained classifiers by label."""
        classifiers = build_classifiers(self.pool, self.initial_biases, self.rounds)
        return dict(zip(self.class_labels.tolist(), classifiers, strict=True))

    def truncate_rounds(self, max_stumps: int) -> "LearnedPool":
        """Keep the longest prefix of `rounds` that uses at most `max_stumps` distinct stumps."""
        stumps = np.array([boosting_round.stumps[0] for boosting_round in self.rounds])
        first_uses = np.sort(np.unique(stumps, return_index=True)[1])
        round_count = first_uses[max_stumps] if max_stumps < len(first_uses) else len(stumps)
        is_used = np.isin(np.arange(self.pool.stump_count), stumps[:round_count])
        return replace(self, rounds=self.rounds[:round_count]).select_stumps(is_used)

    def select_stumps(self, mask: Mask) -> "LearnedPool":
        """Keep the stumps in the (stumps,) `mask`, which must include all that `rounds` uses."""
        pool = Pool(self.pool.basis, self.pool.stump_axes[mask], self.pool.thresholds[mask])
        new_indices = np.cumsum(mask) - 1
        rounds = [replace(old, stumps=new_indices[old.stumps]) for old in self.rounds]
        return replace(self, pool=pool, rounds=rounds)


def learn_pool(
    features: Floats,
    labels: Ids,
    stump_count: int,
    report_progress: ProgressCallback,
    current_basis: Basis | None = None,
    max_classes: int = MAX_CLASSES,
) -> LearnedPool:
    """Learn `stump_count` stumps, and classifiers for the `max_classes` most frequent labels.

    The pool keeps `current_basis` unless a learned basis is significantly better. Raise
    InvalidInputError if `labels` has too few people.
    """
    check_labels(labels)
    return _train_pool(features, labels, stump_count, report_progress, current_basis, max_classes)


def compare_pools(
    current: Pool,
    features: Floats,
    labels: Ids,
    stump_count: int,
    report_progress: ProgressCallback,
) -> tuple[float, float]:
    """Return the mAP on held-out people of `current` and of a pool learned without them."""
    check_labels(labels)
    held_out = hold_out_people(labels)
    training_labels = np.where(held_out, -1, labels)
    candidate = _train_pool(features, training_labels, stump_count, report_progress, current.basis)
    trials, _ = _validate_pools([current, candidate.pool], features, labels, held_out)
    return compute_mean_average_precision(trials[0]), compute_mean_average_precision(trials[1])


def make_candidate_pool(basis: Basis, slots_per_axis: int) -> Pool:
    """Return a pool of all candidate stumps, with evenly spaced thresholds on every axis."""
    z_scores = _make_threshold_grid(slots_per_axis * _CANDIDATES_PER_SLOT)
    thresholds = np.outer(basis.axis_std, z_scores).astype(np.float32)
    return Pool(basis, np.repeat(np.arange(len(thresholds)), len(z_scores)), thresholds.ravel())


def _train_pool(
    features: Floats,
    labels: Ids,
    stump_count: int,
    report_progress: ProgressCallback,
    current_basis: Basis | None,
    max_classes: int = MAX_CLASSES,
) -> LearnedPool:
    rows = sample_labelled_rows(labels, _MAX_BASIS_FACES)
    features, labels = features[rows], labels[rows]
    basis = _select_basis(features, labels, current_basis)
    axis_count = len(basis.between)
    # The fewest whole groups that hold `stump_count`, which minimizes the code length.
    slots_per_axis = GROUP_STUMPS * int(np.ceil(stump_count / GROUP_STUMPS / axis_count))
    candidates = make_candidate_pool(basis, slots_per_axis)

    class_labels = np.sort(find_frequent_labels(labels, 2)[:max_classes])
    classes = np.where(np.isin(labels, class_labels), np.searchsorted(class_labels, labels), -1)
    rows = np.argsort(classes < 0, kind="stable")[:_MAX_BOOSTING_FACES]
    booster = Booster(candidates, candidates.encode(features[rows]), classes[rows])

    selected = np.zeros((axis_count, slots_per_axis, _CANDIDATES_PER_SLOT), bool)
    boosted_count, rounds = int(np.ceil(stump_count * _BOOSTED_STUMP_RATIO)), list[Round]()
    while selected.sum() < boosted_count and len(rounds) < _MAX_ROUNDS_PER_STUMP * boosted_count:
        allowed = selected | ~selected.any(axis=2, keepdims=True)
        rounds.append(booster.run_shared_round(allowed.ravel()))
        selected.flat[rounds[-1].stumps[0]] = True
        completed = max(int(selected.sum()), len(rounds) // _MAX_ROUNDS_PER_STUMP)
        report_progress(completed, boosted_count)
    extra_slots = _select_extra_slots(selected.sum(axis=2) > 0, basis, stump_count)
    selected[:, :, _CANDIDATES_PER_SLOT // 2] |= extra_slots
    learned = LearnedPool(candidates, class_labels, booster.initial_biases, rounds)
    return learned.select_stumps(selected.ravel())


def _select_basis(features: Floats, labels: Ids, current_basis: Basis | None) -> Basis:
    """Return a learned basis if it significantly beats `current_basis` on held-out people.

    A tie is not enough, because a basis learned from few people generalizes poorly.
    """
    if current_basis is None:
        return learn_basis(features, labels)
    if len(find_frequent_labels(labels, 2)) < MIN_PERSON_COUNT:
        return current_basis
    held_out = hold_out_people(labels)
    pools = map(
        make_starter_pool, [current_basis, learn_basis(features[~held_out], labels[~held_out])]
    )
    best_index = select_best_trial(*_validate_pools(pools, features, labels, held_out))
    return current_basis if best_index == 0 else learn_basis(features, labels)


def _select_extra_slots(occupied: Mask, basis: Basis, stump_count: int) -> Mask:
    """Return the (axes, slots) mask of free slots that bring `occupied` up to `stump_count`.

    Each is the slot that most reduces the quantization error, weighted by the axis's importance.
    """
    importance, filled = basis.identity_ratio**2, occupied.copy()
    gains = importance[:, None] * np.array([_estimate_slot_gains(row) for row in occupied])
    for _ in range(stump_count - int(occupied.sum())):
        axis, slot = divmod(int(np.where(filled, -1, gains).argmax()), occupied.shape[1])
        filled[axis, slot] = True
        gains[axis] = importance[axis] * _estimate_slot_gains(filled[axis])
    return filled & ~occupied


def _estimate_slot_gains(occupied: Mask) -> Floats:
    """Return the (slots,) relative reduction in an axis's quantization error from a new stump."""
    slots = np.arange(len(occupied))
    gap_below = slots - np.maximum.accumulate(np.where(occupied, slots, -1))
    gap_above = np.minimum.accumulate(np.where(occupied, slots, len(slots))[::-1])[::-1] - slots
    density = np.exp(-np.square(_make_threshold_grid(len(slots))) / 2)
    return np.asarray(density * gap_below * gap_above * (gap_below + gap_above))


def _make_threshold_grid(count: int) -> Floats:
    """Return the z-scores of the midpoints of `count` equal intervals."""
    return _MAX_THRESHOLD_Z_SCORE * ((2 * np.arange(count) + 1) / count - 1)


def _validate_pools(
    pools: Iterable[Pool], features: Floats, labels: Ids, held_out: Mask
) -> tuple[list[list[Floats]], Ids]:
    """Search the `held_out` faces; return each pool's query ranks, and the queries' labels.

    A query has one example, because with more examples all pools score alike.
    """
    rows = sample_labelled_rows(np.where(held_out, labels, -1), _MAX_VALIDATION_FACES)
    features, labels = features[rows], labels[rows]
    query_rows = sample_query_rows(labels, _MAX_VALIDATION_QUERIES)

    def iter_query_ranks(pool: Pool) -> Iterator[Floats]:
        codes = pool.encode(features)
        for row in query_rows:
            scores = fit_classifier(pool, features[[row]], features[:0]).score(codes)
            yield compute_leave_one_out_ranks(scores, labels, row)

    return [list(iter_query_ranks(pool)) for pool in pools], labels[query_rows]
