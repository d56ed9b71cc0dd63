"""Face quality from features alone, for any encoder.

An encoder maps the faces that it cannot read (tiny, blurred, dark) into a small subspace, so they
are similar to each other whoever they show (Deng et al., "Harnessing Unrecognizable Faces").
The subspace is estimated from the features of degraded reference faces.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats, Mask
from facesearch.core.basis import Basis, normalize_rows

MIN_QUALITY = 0.5  # below this, almost no face is similar enough to its own person to match
LOW_QUALITY = 0.75  # below this, a face is visibly degraded
_UNDEGRADED_QUALITY = 0.85
_MAX_AXES = 16
_SAME_PERSON_SIMILARITY = 0.55
# An axis that holds this fraction of the degraded faces' energy keeps half of its own energy.
_HALF_ATTENUATION_ENERGY = 0.05
_CLEAN_REFERENCE_QUALITY = 0.75  # the references are small and averaged, so real faces exceed it
_MIN_ENERGY_GAP = 0.1  # below this, an encoder's features do not indicate degradation


@dataclass(frozen=True, eq=False)
class DegradedSubspace:
    """The principal axes of degraded faces, and how much of each to remove."""

    axes: Floats  # (k, basis axes), orthonormal rows
    retained_energy: Floats  # (k,) from 0 to 1

    @classmethod
    def fit(cls, unit_vectors: Floats) -> Self:
        """Fit the subspace to (n, basis axes) `unit_vectors`. With n = 0 it removes nothing."""
        _, singular_values, axes = np.linalg.svd(unit_vectors, full_matrices=False)
        energy = singular_values[:_MAX_AXES] ** 2 / len(unit_vectors)
        return cls(axes[:_MAX_AXES], 1 / (1 + energy / _HALF_ATTENUATION_ENERGY))

    def attenuate(self, vectors: Floats) -> Floats:
        """Shrink `vectors` along the subspace. A degraded face becomes a short vector."""
        removed: Floats = (vectors @ self.axes.T * (1 - np.sqrt(self.retained_energy))) @ self.axes
        return vectors - removed

    def measure_removed_energy(self, unit_vectors: Floats) -> Floats:
        """Return the (n,) squared length that `attenuate` removes from each vector."""
        energy: Floats = np.square(unit_vectors @ self.axes.T) @ (1 - self.retained_energy)
        return energy


@dataclass(frozen=True, eq=False)
class QualityModel:
    """Maps features to a quality, which falls with their energy in the degraded subspace."""

    basis: Basis
    clean_features: Floats  # (n, dimension)
    degraded_features: Floats  # (m, dimension)
    subspace: DegradedSubspace
    energy_range: tuple[float, float]  # removed from the median clean and degraded reference

    @classmethod
    def fit(cls, basis: Basis, clean_features: Floats, degraded_features: Floats) -> Self:
        subspace = DegradedSubspace.fit(basis.project_normalized(degraded_features))
        clean_energy, degraded_energy = (
            float(np.median(subspace.measure_removed_energy(basis.project_normalized(features))))
            for features in (clean_features, degraded_features)
        )
        energy_range = clean_energy, degraded_energy
        return cls(basis, clean_features, degraded_features, subspace, energy_range)

    def measure(self, features: Floats) -> Floats:
        """Return the (n,) quality of (n, dimension) `features`, from 0 to 1."""
        clean_energy, degraded_energy = self.energy_range
        if degraded_energy - clean_energy < _MIN_ENERGY_GAP:
            return np.ones(len(features))
        energy = self.subspace.measure_removed_energy(self.basis.project_normalized(features))
        position = (degraded_energy - energy) / (degraded_energy - clean_energy)
        quality: Floats = np.clip(_CLEAN_REFERENCE_QUALITY * position, 0, 1, dtype=np.float64)
        return quality.round(3)

    def is_usable(self, features: Floats) -> Mask:
        return self.measure(features) >= MIN_QUALITY

    def measure_shared_degradation(self, first: Floats, second: Floats) -> float:
        """Return the part of two faces' `1 - |a-b|^2/2` that is due to both being degraded."""
        features = np.stack([first, second])
        if self.measure(features).max() >= _UNDEGRADED_QUALITY:
            return 0.0
        unit_vectors = self.basis.project_normalized(features)
        attenuated = self.subspace.attenuate(unit_vectors)
        shared = np.vecdot(*unit_vectors) - np.vecdot(*attenuated)
        return max(float(shared), 0) * self.basis.total_variance

    def extend_degraded_features(self, sample: Floats) -> Floats:
        """Return the degraded references and the low-quality faces of a collection's `sample`.

        Each person is included once, so that their identity is not taken for a degradation.
        """
        features = sample[self.measure(sample) < LOW_QUALITY]
        residues = normalize_rows(self.subspace.attenuate(self.basis.project_normalized(features)))
        is_repeat = np.tril(residues @ residues.T >= _SAME_PERSON_SIMILARITY, -1).any(axis=1)
        return np.concatenate([self.degraded_features, features[~is_repeat]])
