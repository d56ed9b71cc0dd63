import numpy as np
import pytest

from facesearch.core.basis import make_isotropic_basis
from facesearch.core.jointboost import Booster, build_classifiers
from facesearch.core.pool import Pool


def make_training_data(seed, class_count=4, axis_count=3, stumps_per_axis=17):
    """Return a pool with two groups per axis, and overlapping classes with unlabelled samples."""
    rng = np.random.default_rng(seed)
    labels = np.arange(30 * (class_count + 1)) % (class_count + 1) - 1
    features = rng.normal(size=(class_count + 1, axis_count))[labels] + rng.normal(
        size=(len(labels), axis_count)
    )
    thresholds = np.tile(np.linspace(-1.5, 1.5, stumps_per_axis, dtype=np.float32), axis_count)
    pool = Pool(
        make_isotropic_basis(axis_count),
        np.repeat(np.arange(axis_count), stumps_per_axis),
        thresholds,
    )
    return pool, features, labels


def compute_reference_response(weights, targets, above, subset):
    response = np.tile(np.average(targets, axis=0, weights=weights), (len(targets), 1))
    for side in (above, ~above):
        cells = np.ix_(side, subset)
        if side.any():
            response[cells] = np.average(targets[cells], weights=weights[cells])
    return response


def run_reference_shared_round(weights, targets, stump_masks):
    """Return the lowest-error response from a greedy subset search over every stump."""
    trials = []
    for above in stump_masks:
        subset = []
        while remaining := [c for c in range(targets.shape[1]) if c not in subset]:
            responses = [
                compute_reference_response(weights, targets, above, [*subset, c]) for c in remaining
            ]
            errors = [np.sum(weights * (targets - response) ** 2) for response in responses]
            best = np.argmin(errors)
            subset.append(remaining[best])
            trials.append((errors[best], responses[best]))
    return min(trials, key=lambda pair: pair[0])[1]


def run_reference_independent_round(weights, targets, stump_masks):
    columns = range(targets.shape[1])
    return np.hstack(
        [run_reference_shared_round(weights[:, [c]], targets[:, [c]], stump_masks) for c in columns]
    )


def compute_reference_scores(pool, features, labels, round_count, run_round):
    targets = np.where(labels[:, None] == np.arange(labels.max() + 1), 1.0, -1.0)
    stump_masks = (features[:, pool.stump_axes] > pool.thresholds).T
    scores = np.zeros_like(targets) + np.log((targets > 0).sum(0) / (targets < 0).sum(0)) / 2
    for _ in range(round_count):
        scores += run_round(np.exp(-targets * scores), targets, stump_masks)
    return scores


def compute_boosted_scores(pool, features, labels, round_count, shared=True, **booster_options):
    codes = pool.encode(features)
    booster, allowed = (
        Booster(pool, codes, labels, **booster_options),
        np.ones(pool.stump_count, bool),
    )
    rounds = [
        booster.run_shared_round(allowed) if shared else booster.run_independent_round()
        for _ in range(round_count)
    ]
    return np.transpose(
        [
            classifier.score(codes)
            for classifier in build_classifiers(pool, booster.initial_biases, rounds)
        ]
    )


def compute_exponential_loss(scores, labels):
    return np.exp(np.where(labels[:, None] == np.arange(scores.shape[1]), -scores, scores)).sum()


@pytest.mark.parametrize("seed", range(2))
def test_shared_rounds_match_reference_implementation(seed):
    expected = compute_reference_scores(*make_training_data(seed), 18, run_reference_shared_round)
    scores = compute_boosted_scores(*make_training_data(seed), 18, shortlist_size=1000)
    assert scores == pytest.approx(expected, abs=1e-3)


def test_independent_rounds_match_reference_implementation():
    expected = compute_reference_scores(*make_training_data(2), 6, run_reference_independent_round)
    assert compute_boosted_scores(*make_training_data(2), 6, shared=False) == pytest.approx(
        expected, abs=1e-3
    )


def test_shortlist_increases_loss_by_less_than_10_percent():
    pool, features, labels = make_training_data(3, class_count=20, axis_count=8)
    shortlist_loss = compute_exponential_loss(
        compute_boosted_scores(pool, features, labels, 40), labels
    )
    exhaustive_scores = compute_boosted_scores(pool, features, labels, 40, shortlist_size=1000)
    assert shortlist_loss < 1.1 * compute_exponential_loss(exhaustive_scores, labels)


def test_separable_classes_stay_finite_and_correct_after_1000_rounds():
    pool, _, _ = make_training_data(0)
    labels = np.arange(12) % 3
    scores = compute_boosted_scores(pool, np.eye(3)[labels], labels, 1000)
    assert np.isfinite(scores).all()
    assert np.array_equal(scores > 0, np.eye(3, dtype=bool)[labels])
