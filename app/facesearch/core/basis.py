"""The PLDA basis: a linear projection of face features onto statistically independent axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from facesearch.core.arrays import Floats

# The between-person fraction of feature variance, assumed wherever labels cannot measure it.
_DEFAULT_IDENTITY_RATIO = 0.6
# Shrinkage (0 to 1) of the within-person covariance. It is strong because the low-noise axes of
# the training photos do not generalize to other photos.
_WITHIN_SHRINKAGE = 0.85

# Factor on the impostor standard deviation: real scores have heavier tails than a normal model.
HEAVY_TAIL_FACTOR = 1.3
_MAX_EFFECTIVE_AXES = 128  # wider encoders do not have many more informative axes
PAIR_Z_SCORE = 3.7  # the normal quantile for a false match rate of 1 in 10,000
MAX_SIMILARITY_THRESHOLD = 0.9

# The remaining constants are for estimating a basis from unlabelled vectors.
_MAX_SAMPLE_ROWS = 1024
_CLUSTER_DISTANCE_RATIO = 0.4  # a cluster's squared radius over the sample's squared diameter
_MIN_CLUSTERS_FOR_PCA = 20
_ISOTROPIC_NOISE_RATIO = 0.2  # the fraction of within-person variance that is equal on all axes
_MIN_ROWS_FOR_CLUSTERING = 30
# Squared distances over the squared diameter: below the first are duplicates, and few pairs of a
# clustered sample lie between the cluster radius and the second.
_DUPLICATE_DISTANCE_RATIO, _GAP_DISTANCE_RATIO = 0.05, 0.6
_MAX_SINGLE_PERSON_COSINE = 0.75  # the mean cosine of one person's faces, with a centred encoder
_MAX_SINGLE_PERSON_ROWS = 999
# With dlib's encoder: the mean cosine of one person's faces, and the fraction of the norm of their
# mean that is not the shared offset.
_OFFSET_PERSON_COSINES, _OFFSET_PERSON_NORM_RATIO = (0.92, 0.995), 0.3
# The squared distances between this many or more unrelated vectors have a coefficient of variation
# below this. Photos of one person differ less evenly.
_MIN_ROWS_FOR_VARIATION, _MAX_UNRELATED_VARIATION = 8, 0.16
# An encoder with a large offset uses few of its axes, which a small sample cannot show.
_MIN_OFFSET_SIMILARITY = 0.55


@dataclass(frozen=True, eq=False)
class Basis:
    """A projection that diagonalizes the between-person and within-person covariances.

    The field names are the array keys of stored pools and of a pack's basis file.
    """

    centre: Floats  # (dimension,) the mean feature vector
    projection: Floats  # (dimension, axes)
    between: Floats  # (axes,) between-person variance
    within: Floats  # (axes,) within-person variance

    @property
    def axis_std(self) -> Floats:
        """Return the (axes,) total standard deviation of each axis."""
        return np.sqrt(self.between + self.within)

    @cached_property
    def identity_ratio(self) -> Floats:
        """Return the (axes,) between-person fraction of each axis's variance."""
        return self.between / (self.between + self.within)

    @cached_property
    def inverse_projection(self) -> Floats:
        """Return the (axes, dimension) pseudoinverse: row i is axis i as a feature vector."""
        inverse: Floats = np.linalg.solve(self.projection.T @ self.projection, self.projection.T)
        return inverse

    @cached_property
    def squared_axis_norms(self) -> Floats:
        """Return the (axes,) squared norms of the rows of `inverse_projection`."""
        squared_norms: Floats = np.square(self.inverse_projection).sum(axis=1)
        return squared_norms

    @cached_property
    def total_variance(self) -> float:
        """Return the features' variance. The mean impostor `1 - |a-b|^2/2` is 1 minus this."""
        return float(self.squared_axis_norms @ (self.between + self.within))

    @cached_property
    def cross_term_variance(self) -> float:
        """Return the variance of the cross terms of `|x|^2/2`, which is 0 for orthogonal axes."""
        scaled_axes = self.inverse_projection * self.axis_std[:, None]
        return float(np.square(np.triu(scaled_axes @ scaled_axes.T, 1)).sum())

    @cached_property
    def feature_impostor_std(self) -> float:
        """Return what `estimate_impostor_std` does, for the cosine of the centred features."""
        variances = self.squared_axis_norms * (self.between + self.within)
        squared_eigenvalue_sum = variances @ variances + 2 * self.cross_term_variance
        effective_axes = self.total_variance**2 / float(squared_eigenvalue_sum)
        return HEAVY_TAIL_FACTOR / float(np.sqrt(min(effective_axes, _MAX_EFFECTIVE_AXES)))

    def project(self, features: Floats) -> Floats:
        """Project (n, dimension) `features` to (n, axes) coordinates."""
        # Double precision makes a face's code independent of the batch that contains it.
        centred = np.subtract(features, self.centre, dtype=np.float64)
        return (centred @ self.projection).astype(np.float32)

    @cached_property
    def axis_weights(self) -> Floats:
        """Return the (axes,) factors that give each axis a variance of its identity ratio."""
        return (np.sqrt(self.identity_ratio) / self.axis_std).astype(np.float32)

    def project_weighted(self, features: Floats) -> Floats:
        """Project (n, dimension) `features` to (n, axes) coordinates, times `axis_weights`."""
        return self.project(features) * self.axis_weights

    def project_normalized(self, features: Floats) -> Floats:
        """Return `project_weighted(features)` at unit length.

        The rows' inner product is the similarity: about 0 for impostors and 1 for duplicates.
        """
        return normalize_rows(self.project_weighted(features))

    def estimate_impostor_std(self, retained_variance: Floats | float = 1.0) -> float:
        """Return the standard deviation of impostors' arctanh(similarity), which is near normal.

        `retained_variance` is the fraction of each axis's variance that survives quantization.
        """
        retained_ratio = self.identity_ratio * retained_variance
        effective_axes = retained_ratio.sum() ** 2 / (retained_ratio @ self.identity_ratio)
        return HEAVY_TAIL_FACTOR / float(np.sqrt(min(effective_axes, _MAX_EFFECTIVE_AXES)))


def normalize_rows(rows: Floats) -> Floats:
    """Scale each of the (n, dimension) `rows` to unit length. Zero rows stay zero."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    unit_rows: Floats = rows / np.where(norms > 0, norms, 1)
    return unit_rows


def make_isotropic_basis(dimension: int) -> Basis:
    """Return the default basis for unit-length features from an encoder with a margin loss."""
    return _make_identity_basis(np.zeros(dimension), 1.0)


def estimate_match_threshold(basis: Basis) -> float:
    """Return a 1:1 threshold on `1 - |a-b|^2/2`, for features whose pack defines no threshold."""
    similarity = float(np.tanh(PAIR_Z_SCORE * basis.estimate_impostor_std()))
    return 1 - (1 - min(similarity, MAX_SIMILARITY_THRESHOLD)) * basis.total_variance


def estimate_sample_match_threshold(vectors: Floats) -> float:
    """Return a 1:1 threshold for a small sample of unlabelled (n, dimension) `vectors`."""
    basis = estimate_unlabelled_basis(vectors)
    threshold = estimate_match_threshold(basis)
    if not basis.centre.any():
        return threshold
    return max(threshold, 1 - (1 - _MIN_OFFSET_SIMILARITY) * basis.total_variance)


def learn_basis(features: Floats, labels: NDArray[Any]) -> Basis:
    """Fit PLDA to (n, dimension) `features` and (n,) `labels`, most discriminative axis first."""
    centre = features.mean(axis=0, dtype=np.float64)
    centred = features - centre
    _, person_indices, face_counts = np.unique(labels, return_inverse=True, return_counts=True)
    face_count, person_count, dimension = len(features), len(face_counts), len(centre)
    person_means = np.zeros((person_count, dimension))
    np.add.at(person_means, person_indices, centred / face_counts[person_indices, None])

    total = _compute_covariance(centred, face_count)
    total = _shrink_covariance(total, _compute_shrinkage(face_count, dimension))
    within = _compute_covariance(centred - person_means[person_indices], face_count - person_count)
    if not within.any():
        within = (1 - _DEFAULT_IDENTITY_RATIO) * total
    # A few people span only a few axes, but unseen people also differ along the others.
    shrinkage = _compute_shrinkage(person_count, dimension)
    between = (1 - shrinkage) * _compute_covariance(person_means, person_count)
    between += shrinkage * _DEFAULT_IDENTITY_RATIO * total

    ratios, axes = eigh(between, _shrink_covariance(within, _WITHIN_SHRINKAGE))
    ratios, axes = ratios[::-1], axes[:, ::-1]
    projection = axes / np.sqrt(np.sum(axes * (total @ axes), axis=0))
    return Basis(centre, projection, ratios / (1 + ratios), 1 / (1 + ratios))


def estimate_unlabelled_basis(vectors: Floats) -> Basis:
    """Estimate a basis from unlabelled (n, dimension) `vectors`, treating clusters as people.

    The axes are the input's unless its variance is clearly concentrated; then they come from PCA.
    """
    rows = np.linspace(0, len(vectors) - 1, min(len(vectors), _MAX_SAMPLE_ROWS)).astype(int)
    sample = vectors[rows].astype(np.float64)
    distance_ratios = _compute_distance_ratios(sample)
    weights = 1 / (distance_ratios <= _CLUSTER_DISTANCE_RATIO).sum(axis=1)  # 1 in total per person
    cluster_count, dimension = float(weights.sum()), sample.shape[1]
    centre = np.average(sample, axis=0, weights=weights)
    mean_squared_norm = float(np.average(np.square(sample).sum(axis=1), weights=weights))

    # The mean and covariance of a single person's vectors do not generalize to other people.
    is_offset_person = _is_one_person_with_offset(sample, distance_ratios, cluster_count)
    has_multiple_people = not is_offset_person and _has_multiple_people(
        sample, distance_ratios, cluster_count
    )
    # Sampling error alone gives the mean 1 / cluster_count of the mean squared norm.
    has_offset = centre @ centre > mean_squared_norm * (0.1 + 1.5 / cluster_count)
    if is_offset_person:
        centre *= 1 - _OFFSET_PERSON_NORM_RATIO
    elif not (has_multiple_people and has_offset):
        centre = np.zeros(dimension)
    weighted = (sample - centre) * np.sqrt(weights / cluster_count)[:, None]
    # Rounding keeps the basis, and so the pool id, stable as similar vectors are added.
    variance = float(f"{np.square(weighted).sum():.2g}")
    identity_basis = _make_identity_basis(centre, variance or 1.0)
    if not has_multiple_people or cluster_count < _MIN_CLUSTERS_FOR_PCA:
        return identity_basis
    covariance = weighted.T @ weighted
    # This is about 1 / dimension for isotropic vectors.
    concentration = np.square(covariance).sum() / np.trace(covariance) ** 2 - 1 / cluster_count
    if concentration < 2 / dimension:
        return identity_basis
    effective_row_count = cluster_count**2 / float(weights @ weights)
    return _make_pca_basis(centre, covariance, _compute_shrinkage(effective_row_count, dimension))


def _has_multiple_people(sample: Floats, distance_ratios: Floats, cluster_count: float) -> bool:
    """Distinguish several people who share an offset from the faces of one person."""
    if _has_separate_clusters(distance_ratios, cluster_count):
        return True
    return _compute_mean_cosine(sample, distance_ratios) > _MAX_SINGLE_PERSON_COSINE


def _is_one_person_with_offset(
    sample: Floats, distance_ratios: Floats, cluster_count: float
) -> bool:
    """Return whether `sample` resembles one person's faces from an encoder such as dlib's."""
    if _has_separate_clusters(distance_ratios, cluster_count):
        return False
    min_cosine, max_cosine = _OFFSET_PERSON_COSINES
    if not min_cosine <= _compute_mean_cosine(sample, distance_ratios) <= max_cosine:
        return False
    ratios = distance_ratios[np.triu_indices(len(sample), 1)]
    is_uneven = bool(ratios.std() > _MAX_UNRELATED_VARIATION * ratios.mean())
    return is_uneven or len(sample) < _MIN_ROWS_FOR_VARIATION


def _has_separate_clusters(distance_ratios: Floats, cluster_count: float) -> bool:
    row_count = len(distance_ratios)
    if row_count > _MAX_SINGLE_PERSON_ROWS:
        return True
    if row_count >= _MIN_ROWS_FOR_CLUSTERING and cluster_count < 0.6 * row_count:
        return True
    bins = (_DUPLICATE_DISTANCE_RATIO, _CLUSTER_DISTANCE_RATIO, _GAP_DISTANCE_RATIO, np.inf)
    cluster_pairs, gap_pairs, _ = np.histogram(distance_ratios, bins)[0]
    return bool(cluster_pairs > 2 * gap_pairs)


def _compute_mean_cosine(sample: Floats, distance_ratios: Floats) -> float:
    """Return the mean cosine of the pairs that are not in one cluster, or 0 if there are none."""
    unit_rows = normalize_rows(sample)
    cosines = (unit_rows @ unit_rows.T)[distance_ratios > _CLUSTER_DISTANCE_RATIO]
    return float(cosines.mean()) if len(cosines) else 0.0


def _make_identity_basis(centre: Floats, total_variance: float) -> Basis:
    variances, ratio = np.full(len(centre), total_variance / len(centre)), _DEFAULT_IDENTITY_RATIO
    return Basis(centre, np.eye(len(centre)), ratio * variances, (1 - ratio) * variances)


def _make_pca_basis(centre: Floats, covariance: Floats, shrinkage: float) -> Basis:
    """Return the principal axes, assuming that high-variance axes are the more discriminative."""
    variances, axes = eigh(_shrink_covariance(covariance, shrinkage))
    mean_variance = variances.mean()
    # Shrinkage adds variance to unused axes, which should not count as between-person variance.
    signal = variances - shrinkage * (1 - shrinkage) * mean_variance
    total = (1 - _ISOTROPIC_NOISE_RATIO) * variances + _ISOTROPIC_NOISE_RATIO * mean_variance
    identity_ratio = _DEFAULT_IDENTITY_RATIO * signal / total
    return Basis(centre, axes, identity_ratio * variances, (1 - identity_ratio) * variances)


def _compute_distance_ratios(rows: Floats) -> Floats:
    """Return the (n, n) squared distances between `rows`, over the sample's squared diameter."""
    gram = (rows - rows[0]) @ (rows - rows[0]).T
    squared_distances = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    ratios: Floats = squared_distances / (np.quantile(squared_distances, 0.99) or 1.0)
    return ratios


def _compute_covariance(centred_rows: Floats, degrees_of_freedom: int) -> Floats:
    return centred_rows.T @ centred_rows / max(degrees_of_freedom, 1)


def _compute_shrinkage(sample_count: float, dimension: int) -> float:
    return dimension / (dimension + sample_count)


def _shrink_covariance(covariance: Floats, shrinkage: float) -> Floats:
    """Interpolate between `covariance` and the isotropic covariance with the same trace."""
    mean_variance = float(np.trace(covariance)) / len(covariance) or 1.0
    return (1 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(len(covariance))
