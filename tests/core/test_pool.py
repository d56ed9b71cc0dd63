from dataclasses import replace

import numpy as np
import pytest

from facesearch.core.basis import make_isotropic_basis
from facesearch.core.pool import GROUP_STUMPS, Classifier, Pool
from facesearch.core.starter import make_starter_pool
from harness.synthetic import generate_faces, make_irregular_pool

POOLS = {"starter": make_starter_pool(make_isotropic_basis(128)), "uneven": make_irregular_pool()}


@pytest.fixture(params=POOLS)
def pool(request):
    return POOLS[request.param]


@pytest.fixture
def features():
    return generate_faces(300, 2)[0]


def compute_stump_outputs(pool, features):
    return np.where(pool.basis.project(features)[:, pool.stump_axes] > pool.thresholds, 1, -1)


def test_four_bit_codes_preserve_all_stump_outputs(pool, features):
    codes = pool.encode(features)
    assert codes.max() <= GROUP_STUMPS
    assert np.array_equal(pool.decode_outputs(codes), compute_stump_outputs(pool, features))


def test_score_is_weighted_sum_of_stump_outputs_plus_bias(pool, features):
    weights = np.random.default_rng(0).normal(size=pool.stump_count)
    scores = Classifier(pool, weights, 0.25).score(pool.encode(features))
    assert scores == pytest.approx(compute_stump_outputs(pool, features) @ weights + 0.25)


def test_code_is_independent_of_batch(pool, features):
    unbatched_codes = np.concatenate([pool.encode(row[None]) for row in features])
    assert np.array_equal(unbatched_codes, pool.encode(features))


def test_empty_input_gives_empty_scores(pool, features):
    classifier = Classifier(pool, np.ones(pool.stump_count), 0.0)
    assert classifier.score(pool.encode(features[:0])).shape == (0,)


def test_tabulated_terms_approximate_exact_sum(features):
    pool = POOLS["starter"]
    slope = features[0]
    classifier = pool.tabulate_terms(lambda coordinates, axes: slope[axes] * coordinates + 0.01)
    errors = classifier.score(pool.encode(features)) - (features @ slope + 1.28)
    assert np.sqrt(np.mean(errors**2)) < 0.012


def test_serialization_preserves_id_and_codes(pool, features):
    restored = Pool.from_bytes(pool.to_bytes())
    assert restored.id == pool.id
    assert np.array_equal(restored.encode(features), pool.encode(features))


def test_id_depends_on_thresholds_and_centre(pool):
    shifted = replace(pool, thresholds=pool.thresholds + np.float32(1e-3))
    recentred = replace(pool, basis=replace(pool.basis, centre=pool.basis.centre + 1e-3))
    assert len({pool.id, shifted.id, recentred.id}) == 3
