import numpy as np
import pytest

from facesearch.core.basis import make_isotropic_basis
from facesearch.core.pool import Classifier
from facesearch.core.starter import make_starter_pool
from facesearch.index.milvus.projection import PoolProjection
from harness.synthetic import make_irregular_pool


@pytest.mark.parametrize(
    "pool", [make_starter_pool(make_isotropic_basis(16)), make_irregular_pool(16)]
)
def test_predicted_error_matches_measured_error(pool):
    rng, projection = np.random.default_rng(0), PoolProjection(pool, None)
    codes = pool.encode(rng.normal(0, pool.basis.axis_std, (4000, 16)))
    classifier = Classifier(pool, rng.standard_normal(pool.stump_count), 1.0)
    vector, offset = projection.project_classifier(classifier)
    errors = projection.project_codes(codes) @ vector + offset - classifier.score(codes)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(
        projection.compute_error_std(classifier.weights), 0.1
    )


def test_default_dimensions_preserve_linear_and_quadratic_terms():
    pool = make_starter_pool(make_isotropic_basis(16))
    classifier = pool.tabulate_terms(lambda values, axes: (axes - 8) * values - 10 * values**2)
    single_component_error = PoolProjection(pool, 1).compute_error_std(classifier.weights)
    assert (
        PoolProjection(pool, None).compute_error_std(classifier.weights)
        < 0.05 * single_component_error
    )
