import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facesearch.core.arrays import arrays_from_bytes, arrays_to_bytes
from facesearch.core.basis import make_isotropic_basis
from facesearch.core.embedding import (
    EmbeddingFilter,
    compute_embedding_norm,
    embed_classifier,
    embed_faces,
    flatten_classifier,
)
from facesearch.core.pool import Classifier, Pool
from facesearch.core.starter import make_starter_pool


@st.composite
def draw_search(draw):
    """Draw a classifier over an irregular pool, and the codes of 20 inliers and 20 outliers."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    counts = draw(st.lists(st.integers(1, 40), min_size=1, max_size=6))
    thresholds = np.concatenate([np.sort(rng.normal(size=count)) for count in counts])
    axes = np.repeat(np.arange(len(counts)), counts)
    pool = Pool(make_isotropic_basis(len(counts)), axes, thresholds.astype(np.float32))
    weights = rng.normal(size=pool.stump_count) * draw(st.floats(1e-3, 1e3))
    inliers, outliers = rng.normal(size=(2, 20, len(counts)))
    codes = pool.encode(np.vstack([inliers, outliers * draw(st.floats(1, 1e6))]))
    return Classifier(pool, weights, draw(st.floats(-100, 100))), codes


@settings(deadline=None)
@given(draw_search())
def test_embedded_faces_and_classifiers_have_equal_norm(search):
    classifier, codes = search
    vectors = np.vstack([embed_faces(classifier.pool, codes), embed_classifier(classifier)])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(compute_embedding_norm(classifier.pool))


@settings(deadline=None)
@given(draw_search())
def test_score_inner_product_and_distance_rank_identically(search):
    classifier, codes = search
    faces, query = embed_faces(classifier.pool, codes), embed_classifier(classifier)
    scores = classifier.score(codes)
    ranked_faces = faces[np.argsort(-scores)]

    assert faces @ flatten_classifier(classifier) == pytest.approx(scores, abs=1e-6)
    assert np.all(np.diff(ranked_faces @ query) < 1e-9)
    assert np.all(np.diff(np.linalg.norm(ranked_faces - query, axis=1)) > -1e-9)


@settings(deadline=None, max_examples=25)
@given(draw_search())
def test_filter_with_all_dimensions_is_exact(search):
    classifier, codes = search
    embedding_filter = EmbeddingFilter.fit(classifier.pool, codes[:20], 10_000)
    query, offset = embedding_filter.project_classifier(classifier)
    scale = np.abs(flatten_classifier(classifier)).sum()
    assert embedding_filter.project_faces(codes) @ query + offset == pytest.approx(
        classifier.score(codes), abs=1e-3 * scale
    )


@pytest.mark.parametrize("sample_size", [0, 3, 2000])
def test_reduced_filter_approximates_scores_of_unseen_faces(sample_size):
    rng = np.random.default_rng(1)
    pool = make_starter_pool(make_isotropic_basis(16))
    codes = pool.encode(rng.normal(size=(2500, 16)) / 4)
    direction = rng.normal(size=16)
    classifier = pool.tabulate_terms(lambda values, axes: values * direction[axes])

    serialized = arrays_to_bytes(EmbeddingFilter.fit(pool, codes[:sample_size], 40).to_arrays())
    embedding_filter = EmbeddingFilter.from_arrays(pool, arrays_from_bytes(serialized))
    query, offset = embedding_filter.project_classifier(classifier)

    outputs = pool.decode_outputs(codes[2000:])
    outputs -= outputs.mean(axis=0)
    dropped_axes = np.linalg.svd(outputs, full_matrices=False)[2][40:]
    optimal_error = np.std(outputs @ dropped_axes.T @ dropped_axes @ classifier.weights)
    errors = (
        embedding_filter.project_faces(codes[2000:]) @ query
        + offset
        - classifier.score(codes[2000:])
    )
    assert query.shape == (40,)
    assert np.sqrt(np.mean(errors**2)) < 1.2 * optimal_error
