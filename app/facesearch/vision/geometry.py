"""2D affine transforms as 3x3 matrices, plus image resizing and tiling.

Pixel i spans the coordinates i to i + 1. Angles are clockwise, in radians.
"""

import cmath
import math

import cv2
import numpy as np

from facesearch.core.arrays import Floats, Pixels

RIGHT_ANGLE = math.pi / 2
# Above this downscale factor, bilinear interpolation skips too many source pixels. A heuristic.
_MAX_BILINEAR_DOWNSCALE = 2.6


def build_scale_matrix(x: float, y: float, left: float = 0, top: float = 0) -> Floats:
    """Return the matrix that scales by (`x`, `y`), then translates by (`left`, `top`)."""
    return np.array([[x, 0, left], [0, y, top], [0, 0, 1]], dtype=np.float64)


def _build_similarity_matrix(factor: complex, shift: complex) -> Floats:
    """Return the matrix of z -> `factor` * z + `shift`, where z = x + iy."""
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]]
    )


def fit_similarity(points: Floats, targets: Floats) -> Floats:
    """Return the least-squares similarity transform from (n, 2) `points` to (n, 2) `targets`."""
    source, target = points @ (1, 1j), targets @ (1, 1j)
    source_centre, target_centre = source.sum() / len(source), target.sum() / len(target)
    centred = source - source_centre
    factor = np.vdot(centred, target) / np.vdot(centred, centred)
    return _build_similarity_matrix(factor, target_centre - factor * source_centre)


def build_crop_matrix(centre: tuple[float, float], side: float, angle: float, size: int) -> Floats:
    """Return the matrix that maps a square, rotated by `angle`, onto a `size` x `size` image."""
    factor = cmath.rect(size / side, -angle)
    return _build_similarity_matrix(factor, (1 + 1j) * size / 2 - factor * complex(*centre))


def compute_roll(landmarks: Floats) -> float:
    """Return the in-plane angle of the eyes-to-mouth axis of (5, 2) `landmarks`; 0 is upright."""
    left_eye, right_eye, _, left_lip, right_lip = (complex(*point) for point in landmarks.tolist())
    return cmath.phase((left_lip + right_lip - left_eye - right_eye) / 1j)


def compute_rotation(landmarks: Floats) -> int:
    """Return the roll of (5, 2) `landmarks`, rounded to a number of 90 degree steps (0 to 3)."""
    return round(compute_roll(landmarks) / RIGHT_ANGLE) % 4


def resize_image(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize `pixels` to `size` (width, height) for a detector, favouring speed over quality."""
    needs_averaging = pixels.shape[1] > _MAX_BILINEAR_DOWNSCALE * size[0]
    interpolation = cv2.INTER_AREA if needs_averaging else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, size, interpolation=interpolation), dtype=np.uint8)


def split_into_tiles(width: int, height: int, side: int, overlap: int) -> list[tuple[slice, slice]]:
    """Return the (rows, columns) slices of overlapping tiles, which bound a network's memory."""
    return [
        (slice(top, min(top + side, height)), slice(left, min(left + side, width)))
        for top in range(0, max(height - overlap, 1), side - overlap)
        for left in range(0, max(width - overlap, 1), side - overlap)
    ]


def transform_points(matrix: Floats, points: Floats) -> Floats:
    """Apply `matrix` to (..., 2) `points`."""
    transformed: Floats = points @ matrix[:2, :2].T + matrix[:2, 2]
    return transformed


def compute_scale(matrix: Floats) -> float:
    """Return the factor by which `matrix` scales lengths."""
    return math.sqrt(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]))
