"""A PCA of the stump outputs that is computed from the pool alone, without any faces.

Replicas compute the same projection independently, and it needs no retraining after a deletion.
"""

from typing import Any

import numpy as np
from scipy.linalg import norm
from scipy.sparse import block_diag
from scipy.special import ndtr

from facesearch.core.arrays import Codes, Floats
from facesearch.core.pca import Pca
from facesearch.core.pool import Classifier, Pool

_DEFAULT_COMPONENTS_PER_AXIS = 2  # the linear and the quadratic component
_VARIANCE_DECIMALS = 6  # rounding makes the component order the same on every machine
_MIN_DENSITY = 1e-4  # limits the scale of stumps in the far tails


class PoolProjection:
    """The axes of the pool's basis are independent, so each has its own principal components.

    Each stump is scaled inversely to the density of faces at its threshold. The first two
    components of an axis are then linear and quadratic, like the terms of a fitted classifier.
    """

    def __init__(self, pool: Pool, dimensions: int | None) -> None:
        axis_std = pool.basis.axis_std[pool.stump_axes]
        z_scores = pool.thresholds / axis_std
        bin_spacing = pool.tabulate_terms(lambda values, axes: values).weights / axis_std
        densities = np.maximum(np.exp(-(z_scores**2) / 2), _MIN_DENSITY)
        scales = np.sqrt(np.abs(bin_spacing) / densities)
        axis_starts = np.unique(pool.stump_axes, return_index=True)[1][1:]
        covariances = [_compute_covariance(cdf) for cdf in np.split(ndtr(z_scores), axis_starts)]
        decompositions = map(_compute_components, covariances, np.split(scales, axis_starts))
        variances, components = zip(*decompositions, strict=True)
        order = np.argsort(-np.concatenate(variances).round(_VARIANCE_DECIMALS), kind="stable")
        selected = order[: dimensions or _DEFAULT_COMPONENTS_PER_AXIS * len(covariances)]
        self._axes = block_diag(components, format="csc")[:, selected]
        self._covariance: Any = block_diag(covariances, format="csr")
        mean = pool.mean_outputs.astype(np.float32)
        self.pool = pool
        self.pca = Pca(mean, self._axes.toarray().astype(np.float32))
        self.dimensions = len(selected)
        self.max_ranges = 2 * np.abs(self.pca.axes).sum(axis=0)  # of each projected coordinate

    def project_codes(self, codes: Codes) -> Floats:
        """Convert (n, groups) codes to (n, dimensions) float32 vectors."""
        return self.pca.project(self.pool.decode_outputs(codes))

    def project_classifier(self, classifier: Classifier) -> tuple[Floats, float]:
        """Return the (dimensions,) query vector, and the score of the mean face."""
        weights = classifier.weights
        return self._axes.T @ weights, float(weights @ self.pca.mean) + classifier.bias

    def compute_error_std(self, weights: Floats) -> float:
        """Return the standard deviation, over faces, of the score lost by the projection."""
        weight_norm = float(norm(weights))
        unit_weights = weights / (weight_norm or 1.0)
        residual = unit_weights - self._axes @ (self._axes.T @ unit_weights)
        return weight_norm * float(np.sqrt(abs(residual @ self._covariance @ residual)))


def _compute_covariance(cdf: Floats) -> Floats:
    """Return the covariance of one axis's stump outputs, given the `cdf` at their thresholds."""
    covariance: Floats = 4 * (np.minimum.outer(cdf, cdf) - np.outer(cdf, cdf))
    return covariance


def _compute_components(covariance: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Return descending variances, and orthonormal axes whose first n span the top n components."""
    variances, components = np.linalg.eigh(covariance * np.outer(scales, scales))
    axes = np.linalg.qr(scales[:, None] * components[:, ::-1]).Q
    # An eigenvector's sign is arbitrary, so make its first large entry positive.
    pivot_rows = (np.abs(axes) > 0.5 / np.sqrt(len(axes))).argmax(axis=0)
    return variances[::-1], axes * np.sign(axes[pivot_rows, np.arange(len(axes))])
