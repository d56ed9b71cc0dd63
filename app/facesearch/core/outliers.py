"""Finds the examples of a person that appear to show someone else."""

import numpy as np

from facesearch.core.arrays import Floats, Mask
from facesearch.core.basis import normalize_rows
from facesearch.core.pool import Pool

# The medoid is searched among this many evenly spaced examples, so the cost stays linear.
_MAX_MEDOID_CANDIDATES = 128
# Similarity thresholds, in standard deviations of the impostor similarity.
_NEIGHBOUR_Z_SCORE = 3.0
_OUTLIER_Z_SCORE = 2.3


def find_outliers(pool: Pool, examples: Floats) -> Mask:
    """Return an (n,) mask of the (n, dimension) `examples` that do not match the largest cluster.

    Of clusters of equal size, the one with the earliest example is the person.
    """
    if len(examples) < 2:
        return np.zeros(len(examples), bool)
    unit_vectors = pool.basis.project_normalized(examples)
    candidates = unit_vectors[:: len(examples) // _MAX_MEDOID_CANDIDATES + 1]
    is_neighbour = candidates @ unit_vectors.T >= np.tanh(_NEIGHBOUR_Z_SCORE * pool.impostor_std)
    is_in_cluster = is_neighbour[is_neighbour.sum(axis=1).argmax()]
    (prototype,) = normalize_rows(unit_vectors[is_in_cluster].sum(axis=0, keepdims=True))
    is_outlier: Mask = unit_vectors @ prototype < np.tanh(_OUTLIER_Z_SCORE * pool.impostor_std)
    return is_outlier
