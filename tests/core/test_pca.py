import numpy as np
import pytest

from facesearch.core.pca import Pca


def test_axes_match_singular_value_decomposition():
    samples = np.random.default_rng(0).normal(3, 0.9 ** np.arange(120), (400, 120))
    expected = np.linalg.svd(samples - samples.mean(axis=0))[2][:10]
    assert np.abs(expected @ Pca.fit(samples, 10).axes) == pytest.approx(np.eye(10), abs=1e-3)


def test_axes_are_orthonormal_with_fewer_samples_than_axes():
    axes = Pca.fit(np.random.default_rng(0).normal(size=(3, 50)), 20).axes
    assert axes.T @ axes == pytest.approx(np.eye(20), abs=1e-5)
