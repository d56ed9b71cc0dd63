import numpy as np
import pytest

from facesearch.index.options import IndexOptions
from tests.index.faces import Faces


@pytest.fixture(scope="module")
def faces():
    return Faces.generate(400)


def test_zero_refine_returns_approximate_scores(faces):
    classifier = faces.fit_classifier([0, 1])
    candidates = faces.build_index(IndexOptions("pca", dimensions=32, refine=0)).search(
        classifier, 2000
    )
    exact_scores = faces.score_exactly(classifier, candidates.ids)
    assert candidates.error_bound == 0
    assert 0 < np.std(candidates.scores - exact_scores) < 0.4 * exact_scores.std()
    assert abs(np.mean(candidates.scores - exact_scores)) < 0.1 * exact_scores.std()


def test_refine_reorders_top_rows_by_exact_score(faces):
    classifier = faces.fit_classifier([0, 1])
    top_ids = (
        faces.build_index(IndexOptions("pca", dimensions=8, refine=0)).search(classifier, 50).ids
    )
    refined = faces.build_index(IndexOptions("pca", dimensions=8, refine=50)).search(classifier, 10)
    assert np.array_equal(
        refined.ids, top_ids[np.argsort(-faces.score_exactly(classifier, top_ids))[:10]]
    )
    assert not np.array_equal(refined.ids, top_ids[:10])
