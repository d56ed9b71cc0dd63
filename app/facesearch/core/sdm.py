"""Landmark regression by the supervised descent method (Xiong and De la Torre).

This is Algorithm 1 of the second paper. A "shape" is a (points, 2) array of pixel coordinates.
A stored model depends on the descriptor constants, so changing them requires retraining it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy.linalg import solve

from facesearch.core.arrays import Floats, Pixels

_CELL_SIZES = (10.0, 7.0, 5.0, 4.0)  # a descriptor cell's width in pixels, at each stage
_CELL_OFFSETS = (-1.5, -0.5, 0.5, 1.5)  # a descriptor is a 4 x 4 grid of cells
_ORIENTATION_COUNT = 8
_MAX_DESCRIPTOR_POINTS = 72
_GRADIENT_NOISE_FLOOR = 8.0  # keeps normalization from amplifying the noise of a flat patch
_SHAPE_SCALE = 0.02  # converts offsets in pixels to the scale of the descriptors
_DISTANCE_EPSILON = 0.01
_RIDGE_PER_SAMPLE = 0.04


@dataclass(frozen=True, eq=False)
class Cascade:
    """A sequence of linear regressors that locate landmarks in an aligned square greyscale crop."""

    mean_shape: Floats  # (points, 2) the paper's x_0
    regressors: Floats  # (stages, inputs, points * 2) each R_k, with b_k as its last row

    @classmethod
    def train(cls, crops: Sequence[Pixels], shapes: Floats) -> Self:
        """Fit each stage (equation 1) to n `crops` and their true (n, points, 2) `shapes`."""
        mean_shape = shapes.mean(axis=0, dtype=np.float32)
        estimates, regressors = np.tile(mean_shape, (len(shapes), 1, 1)), []
        for cell_size in _CELL_SIZES:
            inputs = np.array(
                [
                    _build_inputs(_compute_gradient_maps(crop), shape, mean_shape, cell_size)
                    for crop, shape in zip(crops, estimates, strict=True)
                ]
            )
            regressors.append(_fit_regressor(inputs, (shapes - estimates).reshape(len(shapes), -1)))
            estimates += (inputs @ regressors[-1]).reshape(estimates.shape)
        return cls(mean_shape, np.array(regressors))

    def locate_landmarks(self, crop: Pixels) -> Floats:
        """Return the (points, 2) landmarks in pixels of `crop`."""
        gradient_maps, shape = _compute_gradient_maps(crop), self.mean_shape
        for cell_size, regressor in zip(_CELL_SIZES, self.regressors, strict=True):
            inputs = _build_inputs(gradient_maps, shape, self.mean_shape, cell_size)
            shape = shape + (inputs @ regressor).reshape(shape.shape)
        return shape

    def to_arrays(self) -> dict[str, Floats]:
        return {"start": self.mean_shape, "steps": self.regressors.astype(np.float16)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        return cls(arrays["start"], arrays["steps"].astype(np.float32))


def _compute_gradient_maps(crop: Pixels) -> Floats:
    """Return the (size / 2, size / 2, orientations) gradient magnitude in each orientation bin."""
    dx = cv2.Sobel(crop, cv2.CV_32F, 1, 0, ksize=1)
    dy = cv2.Sobel(crop, cv2.CV_32F, 0, 1, ksize=1)
    gradients = cv2.merge([dx, dy, cv2.magnitude(dx, dy)])
    angles = np.arange(_ORIENTATION_COUNT) * 2 * np.pi / _ORIENTATION_COUNT
    # The third row makes a bin's response fall to zero at the angles of the adjacent bins.
    filters = [np.cos(angles), np.sin(angles), np.full(_ORIENTATION_COUNT, -np.cos(angles[1]))]
    maps = gradients.reshape(-1, 3) @ np.array(filters, np.float32)
    maps = np.maximum(maps, 0, out=maps).reshape(*crop.shape, _ORIENTATION_COUNT)
    return np.asarray(cv2.resize(maps, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))


def _build_inputs(maps: Floats, shape: Floats, mean_shape: Floats, cell_size: float) -> Floats:
    """Concatenate SIFT-like descriptors at `shape`, its offset from `mean_shape`, and a 1."""
    kernel_size = 2 * round(cell_size / 3) + 1
    blurred = cv2.GaussianBlur(maps, (kernel_size, kernel_size), cell_size / 5)
    points = shape[:: int(np.ceil(len(shape) / _MAX_DESCRIPTOR_POINTS))]
    offsets = np.array([(x, y) for y in _CELL_OFFSETS for x in _CELL_OFFSETS], np.float32)
    centres = (points[:, None] + offsets * cell_size) / 2 - 0.5
    cells = cv2.remap(blurred, centres, np.empty(0), cv2.INTER_LINEAR).reshape(len(points), -1)
    descriptors = np.sqrt(cells / (cells.sum(axis=1, keepdims=True) + _GRADIENT_NOISE_FLOOR))
    parts = [descriptors.ravel(), (shape - mean_shape).ravel() * _SHAPE_SCALE, np.ones(1)]
    return np.concatenate(parts, dtype=np.float32)


def _fit_regressor(inputs: Floats, targets: Floats) -> Floats:
    """Fit a weighted ridge regression. The last column of `inputs` is the unpenalized intercept.

    Samples with large `targets` get less weight, so that mislabelled faces do not dominate.
    """
    distances = np.linalg.norm(targets, axis=1) + _DISTANCE_EPSILON
    weights = np.minimum(np.median(distances) / distances, 1).astype(np.float32)
    mean_input = np.average(inputs[:, :-1], 0, weights)
    mean_target = np.average(targets, 0, weights)
    sqrt_weights = np.sqrt(weights)[:, None]
    centred = (inputs[:, :-1] - mean_input) * sqrt_weights
    gram = centred.T @ centred
    gram[np.diag_indices_from(gram)] += _RIDGE_PER_SAMPLE * weights.sum()
    moments = centred.T @ (targets * sqrt_weights).astype(np.float32)
    coefficients = solve(gram, moments, assume_a="pos")
    return np.vstack([coefficients, mean_target - mean_input @ coefficients], dtype=np.float32)
