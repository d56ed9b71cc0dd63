"""Synthetic face features and pools, for tests and benchmarks that need no photos."""

import numpy as np

from facesearch.core.basis import make_isotropic_basis, normalize_rows
from facesearch.core.pool import Pool

GENUINE_COSINE = 0.7


def generate_faces(person_count, faces_per_person, dimension=128, seed=0):
    """Return unit-length float32 features and their labels, sorted by label.

    As with a real encoder, the cosine is about 0.7 for a genuine pair and about 0 for an impostor
    pair. A different `seed` generates different people.
    """
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(person_count), faces_per_person)
    centres = normalize_rows(rng.standard_normal((person_count, dimension), np.float32))
    noise = normalize_rows(rng.standard_normal((len(labels), dimension), np.float32))
    features = GENUINE_COSINE**0.5 * centres[labels] + (1 - GENUINE_COSINE) ** 0.5 * noise
    return normalize_rows(features), labels


def make_irregular_pool(dimension=128, seed=0):
    """Return a pool with random thresholds and from 0 to 40 stumps per axis."""
    rng = np.random.default_rng(seed)
    basis = make_isotropic_basis(dimension)
    stump_counts = rng.choice([0, 1, 4, 15, 16, 40], dimension)
    z_scores = np.concatenate([np.sort(rng.standard_normal(count)) for count in stump_counts])
    axes = np.repeat(np.arange(dimension), stump_counts)
    return Pool(basis, axes, (z_scores * basis.axis_std[axes]).astype(np.float32))
