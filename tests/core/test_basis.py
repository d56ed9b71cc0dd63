import numpy as np
import pytest

from facesearch.core.basis import (
    estimate_match_threshold,
    estimate_unlabelled_basis,
    learn_basis,
    make_isotropic_basis,
)
from facesearch.core.metrics import compute_example_ranks, compute_mean_average_precision
from harness.synthetic import generate_faces


def compute_retrieval_map(features, labels):
    return compute_mean_average_precision(
        compute_example_ranks(features, labels, np.arange(len(labels)))
    )


def generate_noisy_faces(person_count, seed):
    """Return scaled and shifted features with strong noise on four axes, and their labels."""
    features, labels = generate_faces(person_count, 6, dimension=32, seed=seed)
    features[:, :4] += np.random.default_rng(seed).normal(0, 0.6, (len(labels), 4))
    return 50 * features + 100, labels


def test_learned_basis_suppresses_noisy_axes_for_unseen_people():
    basis = learn_basis(*generate_noisy_faces(300, seed=0))
    features, labels = generate_noisy_faces(100, seed=1)
    assert (
        compute_retrieval_map(basis.project_normalized(features), labels)
        > compute_retrieval_map(features, labels) + 0.3
    )
    assert basis.project(features).std(axis=0) == pytest.approx(basis.axis_std, rel=0.3)


def test_basis_learned_from_three_people_generalizes():
    basis = learn_basis(*generate_faces(3, 5))
    features, labels = generate_faces(100, 4, seed=1)
    assert compute_retrieval_map(basis.project_normalized(features), labels) > 0.98


@pytest.mark.parametrize(
    "features", [generate_faces(9, 1)[0], np.ones((9, 128))], ids=["one face each", "identical"]
)
def test_degenerate_training_data_gives_finite_positive_variances(features):
    basis = learn_basis(features, np.arange(9))
    assert np.isfinite(basis.projection).all()
    assert (basis.between > 0).all()
    assert (basis.within > 0).all()


@pytest.mark.parametrize(
    "sample",
    [
        generate_faces(1, 1)[0],
        generate_faces(1, 200)[0],
        np.concatenate([generate_faces(1, 1900)[0], generate_faces(100, 1, seed=1)[0]]),
        generate_faces(25, 40)[0],
        generate_faces(500, 4)[0],
    ],
    ids=["one row", "one person", "mostly one person", "a few people", "many people"],
)
def test_isotropic_vectors_keep_the_isotropic_basis(sample):
    basis, isotropic = estimate_unlabelled_basis(sample), make_isotropic_basis(128)
    assert not basis.centre.any()
    assert np.array_equal(basis.projection, isotropic.projection)
    assert np.array_equal(basis.axis_std, isotropic.axis_std)


@pytest.mark.parametrize("dimension", [32, 128, 512])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 0), (40, 25)])
def test_estimated_threshold_separates_people_at_any_scale_and_offset(dimension, scale, offset):
    features, labels = generate_faces(40, 4, dimension)
    features = (scale * features + offset).astype(np.float64)
    threshold = estimate_match_threshold(estimate_unlabelled_basis(features))
    squared_norms = np.square(features).sum(axis=1)
    matches = (
        1 - (squared_norms + squared_norms[:, None] - 2 * features @ features.T) / 2 >= threshold
    )
    is_genuine = labels == labels[:, None]
    assert matches[is_genuine].mean() > (0.5 if dimension == 32 else 0.99)
    assert matches[~is_genuine].mean() < 0.001


def test_low_rank_vectors_increase_estimated_impostor_std():
    features = generate_faces(300, 3, dimension=32)[0] @ np.random.default_rng(0).normal(
        size=(32, 128)
    )
    assert (
        estimate_unlabelled_basis(features).estimate_impostor_std()
        > 1.3 * make_isotropic_basis(128).estimate_impostor_std()
    )


def test_zero_vectors_give_positive_axis_std():
    assert (estimate_unlabelled_basis(np.zeros((5, 2), np.float32)).axis_std > 0).all()
