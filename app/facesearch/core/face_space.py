"""The space in which matches are decided.

A face's embedding is its unit vector from the collection's centre, attenuated along the subspace of
degraded faces. It is not rescaled, so a low-quality face is short and similar to nothing.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.basis import normalize_rows
from facesearch.core.pool import Classifier, Pool
from facesearch.core.quality import DegradedSubspace

_MIN_PEOPLE_FOR_CENTRE = 1.5


@dataclass(frozen=True, eq=False)
class FaceSpace:
    pool: Pool
    centre: Floats  # (axes,) in the coordinates of `Basis.project_weighted`
    rms_radius: float  # of the faces around `centre`
    subspace: DegradedSubspace
    gain: float  # gives the average face a unit norm after the attenuation

    @classmethod
    def fit(cls, pool: Pool, sample: Floats, weights: Floats, degraded_features: Floats) -> Self:
        """Fit the space to (n, dimension) `sample`, whose (n,) `weights` sum to 1 per person."""
        basis = pool.basis
        coordinates, person_count = basis.project_weighted(sample), float(weights.sum())
        centre = _estimate_centre(coordinates, weights)
        centred = coordinates - centre
        degraded = normalize_rows(basis.project_weighted(degraded_features) - centre)
        subspace = DegradedSubspace.fit(degraded)
        # The basis's prediction counts as one more person, so an empty sample is valid.
        prior_energy = max(basis.identity_ratio.sum() - centre @ centre, 0)
        energy = (weights @ np.vecdot(centred, centred) + prior_energy) / (person_count + 1)
        removed_energy = weights @ subspace.measure_removed_energy(normalize_rows(centred))
        gain = 1 / math.sqrt(1 - removed_energy / (person_count + 1))
        return cls(pool, centre, math.sqrt(energy) or 1.0, subspace, gain)

    def embed_faces(self, features: Floats) -> Floats:
        """Map (n, dimension) `features` to (n, axes) embeddings."""
        centred = self.pool.basis.project_weighted(features) - self.centre
        return self.gain * self.subspace.attenuate(normalize_rows(centred))

    def convert_similarity(self, raw_similarity: float) -> float:
        """Convert a value of `1 - |a-b|^2/2` on features to the similarity of embeddings."""
        energy = self.rms_radius**2
        variance = self.pool.basis.total_variance * energy / (energy + self.centre @ self.centre)
        return float(1 - (1 - raw_similarity) / variance)

    def build_classifier(self, prototype: Floats, threshold: float) -> Classifier:
        """Return a classifier for which H(x) is about `prototype @ embedding - threshold`.

        A stump sees one axis, so it cannot divide by a face's radius r. H multiplies `threshold`
        by r instead, approximated as (r^2 + 1) / 2 in units of `rms_radius`.
        """
        basis = self.pool.basis
        linear = self.gain * self.subspace.attenuate(prototype) / self.rms_radius
        quadratic = -threshold / (2 * self.rms_radius**2)

        def compute_terms(coordinates: Floats, axes: Ids) -> Floats:
            centred = coordinates * basis.axis_weights[axes] - self.centre[axes]
            terms: Floats = (linear[axes] + quadratic * centred) * centred
            return terms

        term_sum = self.pool.tabulate_terms(compute_terms)
        quantized_away = float(basis.identity_ratio @ (1 - self.pool.retained_variance))
        bias = term_sum.bias + quadratic * quantized_away - threshold / 2
        return Classifier(self.pool, term_sum.weights, bias)


def _estimate_centre(coordinates: Floats, weights: Floats) -> Floats:
    """Return the weighted mean, shrunk towards 0 by its sampling error (James-Stein)."""
    person_count = float(weights.sum())
    if person_count < _MIN_PEOPLE_FOR_CENTRE:
        return np.zeros(coordinates.shape[1], np.float32)
    mean = weights @ coordinates / person_count
    variance = weights @ np.square(coordinates - mean).sum(axis=1) / (person_count - 1)
    # With few people the variance is itself uncertain, and two look-alikes resemble an offset.
    sampling_error = variance / person_count * (person_count + 1) / (person_count - 1)
    shrinkage = sampling_error / (mean @ mean or 1.0)
    return np.asarray(mean * max(1 - shrinkage, 0), np.float32)
