import cv2
import numpy as np
import pytest

from facesearch.core.sdm import Cascade
from facesearch.core.shape import compute_shape_features

MEAN_SHAPE = np.array([(20.0, 20), (44, 20), (32, 44)])


def draw_triangles(count, seed):
    shapes = np.round(MEAN_SHAPE + np.random.default_rng(seed).normal(0, 3, (count, 3, 2)))
    blank = np.zeros((64, 64), np.uint8)
    return [cv2.fillPoly(blank.copy(), [shape.astype(np.int32)], 200) for shape in shapes], shapes


def test_deserialized_cascade_locates_corners_of_unseen_triangles():
    cascade = Cascade.from_arrays(Cascade.train(*draw_triangles(300, seed=0)).to_arrays())
    crops, shapes = draw_triangles(50, seed=1)
    predicted = np.array([cascade.locate_landmarks(crop) for crop in crops])
    assert np.abs(predicted - shapes).mean() < np.abs(cascade.mean_shape - shapes).mean() / 4


def test_shape_features_are_invariant_to_similarity_transforms_only():
    shape = MEAN_SHAPE + np.array([(0, 0), (5, 0), (0, 3)])
    transformed = 7 * shape @ np.array([(0.6, 0.8), (-0.8, 0.6)]) + (100, -30)
    assert compute_shape_features(transformed, MEAN_SHAPE) == pytest.approx(
        compute_shape_features(shape, MEAN_SHAPE), abs=1e-6
    )
    assert np.linalg.norm(compute_shape_features(shape, MEAN_SHAPE)) > 0.02
