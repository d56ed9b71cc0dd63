import numpy as np
import pytest
from scipy.spatial.distance import cdist

from facesearch.index.neighbours import find_nearest_neighbours
from harness.synthetic import generate_faces


@pytest.mark.parametrize(("max_exact_count", "min_recall"), [(50_000, 1), (100, 0.99)])
def test_neighbours_match_brute_force(max_exact_count, min_recall):
    features, _ = generate_faces(300, 5, 32)
    expected = np.argsort(cdist(features, features))[:, 1:5]
    neighbours = find_nearest_neighbours(features, 4, max_exact_count)
    assert np.mean(np.sort(neighbours) == np.sort(expected)) >= min_recall


def test_missing_neighbours_are_padded():
    features, _ = generate_faces(1, 2, 8)
    assert find_nearest_neighbours(features, 3).tolist() == [[1, -1, -1], [0, -1, -1]]
    assert find_nearest_neighbours(features[:0], 3).shape == (0, 3)


def test_duplicate_rows_exclude_themselves():
    neighbours = find_nearest_neighbours(np.ones((10, 8), np.float32), 3)
    assert (neighbours != np.arange(10)[:, None]).all()
    assert (neighbours >= 0).all()
