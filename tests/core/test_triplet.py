import numpy as np
import pytest
from scipy.optimize import approx_fprime

from facesearch.core.triplet import apply_projection, compute_triplet_loss


def test_loss_matches_equation_2_and_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    projection, triplets = rng.normal(size=(4, 6)), rng.normal(size=(3, 30, 6))

    def compute_reference_loss(flat_projection):
        anchor, positive, negative = (
            apply_projection(flat_projection.reshape(4, 6), features) for features in triplets
        )
        genuine_distance, impostor_distance = (
            np.square(anchor - other).sum(axis=1) for other in (positive, negative)
        )
        return np.maximum(0, 0.3 - impostor_distance + genuine_distance).sum()

    loss, gradient = compute_triplet_loss(projection, triplets, 0.3)
    assert loss == pytest.approx(compute_reference_loss(projection.ravel()))
    assert gradient.ravel() == pytest.approx(
        approx_fprime(projection.ravel(), compute_reference_loss), abs=1e-4
    )
