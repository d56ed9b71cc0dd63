"""Shape features: landmarks with translation, scale and rotation removed."""

import numpy as np

from facesearch.core.arrays import Floats


def compute_shape_features(landmarks: Floats, reference: Floats) -> Floats:
    """Return the (points * 2,) Procrustes residual of (points, 2) `landmarks` from `reference`."""
    shape, target = _normalize_points(landmarks), _normalize_points(reference)
    aligned = shape * np.exp(1j * np.angle(np.vdot(shape, target)))
    residual = aligned - target
    return np.concatenate([residual.real, residual.imag], dtype=np.float32)


def _normalize_points(points: Floats) -> np.typing.NDArray[np.complex128]:
    """Return (n, 2) `points` as n complex numbers with zero mean and unit norm."""
    complex_points = points @ (1, 1j)
    centred = complex_points - complex_points.mean()
    return np.asarray(centred / np.linalg.norm(centred))
