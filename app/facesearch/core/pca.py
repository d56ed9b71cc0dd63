"""Randomized principal component analysis."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import qr

from facesearch.core.arrays import Floats

# Extra axes and passes over the data. Increasing either trades time for accuracy.
_OVERSAMPLING_AXES = 32
_POWER_ITERATIONS = 4


@dataclass(frozen=True, eq=False)
class Pca:
    """A fitted PCA. The field names are array keys of stored snapshots and recipes."""

    mean: Floats  # (dimension,)
    axes: Floats  # (dimension, axis_count) orthonormal, in descending order of variance

    @classmethod
    def fit(cls, samples: Floats, axis_count: int) -> Self:
        """Fit to (n, dimension) `samples` by subspace iteration (Halko, Martinsson and Tropp).

        This avoids the (dimension, dimension) covariance. Axes beyond the rank are arbitrary.
        """
        mean = samples.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = np.subtract(samples, mean, dtype=np.float32)
        shape = (len(mean), min(axis_count + _OVERSAMPLING_AXES, len(mean)))
        subspace: Floats = np.random.default_rng(0).standard_normal(shape, np.float32)
        for _ in range(_POWER_ITERATIONS):
            subspace = qr(centred.T @ (centred @ subspace), mode="economic")[0]
        coordinates = (centred @ subspace).astype(np.float64)
        rotation = np.linalg.eigh(coordinates.T @ coordinates).eigenvectors[:, ::-1]
        return cls(mean, (subspace @ rotation[:, :axis_count]).astype(np.float32))

    def project(self, samples: Floats) -> Floats:
        """Project (n, dimension) `samples` to (n, axis_count) float32 coordinates."""
        return np.subtract(samples, self.mean, dtype=np.float32) @ self.axes
