import numpy as np
import pytest

from facesearch.core.basis import (
    estimate_unlabelled_basis,
    learn_basis,
    make_isotropic_basis,
    normalize_rows,
)
from facesearch.core.fit import compute_score_offset, fit_classifier, make_similarity_classifier
from facesearch.core.starter import make_starter_pool
from harness.synthetic import generate_faces, make_irregular_pool

STARTER_POOL = make_starter_pool(make_isotropic_basis(128))
POOLS = {
    "starter": STARTER_POOL,
    "uneven": make_irregular_pool(),
    "learned": make_starter_pool(learn_basis(*generate_faces(2000, 5, seed=9))),
}
FEATURES, LABELS = generate_faces(40, 25)
NO_NEGATIVES = FEATURES[:0]


def compute_scores(classifier, features=FEATURES):
    return classifier.score(classifier.pool.encode(features))


@pytest.mark.parametrize("pool_name", POOLS)
@pytest.mark.parametrize("example_count", [1, 3, 20])
def test_positive_score_identifies_person_in_small_collection(pool_name, example_count):
    is_positive = (
        compute_scores(fit_classifier(POOLS[pool_name], FEATURES[:example_count], NO_NEGATIVES)) > 0
    )
    assert is_positive[LABELS == 0].mean() > 0.95
    assert is_positive[LABELS != 0].sum() <= 1


@pytest.mark.parametrize("example_count", [1, 3, 20])
def test_score_equals_cosine_to_mean_example_minus_offset(example_count):
    cosines = FEATURES @ normalize_rows(FEATURES[:example_count].mean(axis=0, keepdims=True))[0]
    errors = (
        compute_scores(fit_classifier(STARTER_POOL, FEATURES[:example_count], NO_NEGATIVES))
        + compute_score_offset(STARTER_POOL)
        - cosines
    )
    assert np.abs(errors).mean() < 0.02


@pytest.mark.parametrize("pool_name", POOLS)
def test_negatives_lower_impostor_scores_more_than_genuine_scores(pool_name):
    similar_impostor = normalize_rows(
        FEATURES[LABELS == 1] + 0.9 * FEATURES[LABELS == 0].mean(axis=0)
    )
    before, after = (
        fit_classifier(POOLS[pool_name], FEATURES[:3], negatives)
        for negatives in (NO_NEGATIVES, similar_impostor[:3])
    )
    impostor_drop = np.mean(
        compute_scores(before, similar_impostor[3:]) - compute_scores(after, similar_impostor[3:])
    )
    genuine_drop = np.mean(
        compute_scores(before, FEATURES[3:25]) - compute_scores(after, FEATURES[3:25])
    )
    assert impostor_drop > 0.025
    assert genuine_drop < impostor_drop / 3


def test_low_scoring_negative_is_still_lowered():
    impostor = FEATURES[-1:]
    before, after = (
        fit_classifier(STARTER_POOL, FEATURES[:3], negatives)
        for negatives in (NO_NEGATIVES, impostor)
    )
    assert compute_scores(after, impostor) < compute_scores(before, impostor)


@pytest.mark.parametrize("negatives", [FEATURES[:3], FEATURES[25:]], ids=["examples", "everyone"])
def test_contradictory_or_numerous_negatives_keep_genuine_scores_positive(negatives):
    assert (
        compute_scores(fit_classifier(STARTER_POOL, FEATURES[:3], negatives), FEATURES[3:25]) > 0
    ).all()


@pytest.mark.parametrize("examples", [0 * FEATURES[:1], np.stack([FEATURES[0], -FEATURES[0]])])
def test_examples_with_zero_mean_give_finite_scores(examples):
    assert np.isfinite(compute_scores(fit_classifier(STARTER_POOL, examples, FEATURES[:2]))).all()


def test_classifier_separates_two_dimensional_clusters():
    centres = np.repeat([[10, 10], [14, 10], [10, 14], [14, 14]], 20, axis=0)
    points = centres + np.random.default_rng(0).normal(0, 0.2, centres.shape)
    classifier = fit_classifier(
        make_starter_pool(estimate_unlabelled_basis(points)), points[:3], points[:0]
    )
    assert np.array_equal(compute_scores(classifier, points) > 0, np.arange(80) < 20)


@pytest.mark.parametrize("pool_name", POOLS)
def test_similarity_classifier_reports_its_rms_error(pool_name):
    classifier, rms_error = make_similarity_classifier(POOLS[pool_name], FEATURES[0])
    errors = compute_scores(classifier) - FEATURES @ FEATURES[0]
    assert rms_error / 2 < np.sqrt(np.mean(errors**2)) < rms_error * 1.5
    assert np.abs(errors[LABELS == 0]).max() < 4 * rms_error
