"""The first paper's joint embedding of faces and classifiers, and its reduction by PCA."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Codes, Floats
from facesearch.core.pca import Pca
from facesearch.core.pool import Classifier, Pool

_BATCH_SIZE = 2048  # faces decoded per step, which bounds temporary memory
_MIN_PCA_FACES = 4000
_MAX_PCA_VALUES = 40_000_000  # faces times stumps: 160 MB of float32
# Lower bounds that keep a stump's scale away from zero and from infinity.
_MIN_RELATIVE_IDENTITY_RATIO = 0.05
_MIN_OUTPUT_VARIANCE = 0.03


def compute_embedding_norm(pool: Pool) -> float:
    """Return N_max of equation 3. Stump outputs are +1 or -1, so every face has this norm."""
    return float(np.sqrt(pool.stump_count + 1))


def embed_faces(pool: Pool, codes: Codes) -> Floats:
    """Map (n, groups) `codes` to (n, stumps + 2) vectors: V(X) of equation 2."""
    embedded = np.ones((len(codes), pool.stump_count + 2), np.float32)
    for batch, out in zip(sliced(codes, _BATCH_SIZE), sliced(embedded, _BATCH_SIZE), strict=True):
        out[:, :-2] = pool.decode_outputs(batch)
    embedded[:, -1] = 0  # c_X of equation 4: every face already has the norm N_max
    return embedded


def flatten_classifier(classifier: Classifier) -> Floats:
    """Return the (stumps + 2,) V_orig(H) of equation 5, whose inner product with V(X) is H(X)."""
    return np.append(classifier.weights, [classifier.bias, 0])


def embed_classifier(classifier: Classifier) -> Floats:
    """Return V(H) of equation 6: V_orig(H) scaled to the norm N_max, unless it is zero."""
    vector = flatten_classifier(classifier)
    return vector * (compute_embedding_norm(classifier.pool) / float(np.linalg.norm(vector) or 1))


@dataclass(frozen=True, eq=False)
class EmbeddingFilter:
    """The embedding reduced to fewer dimensions, in which an inner product approximates H(X)."""

    pool: Pool
    pca: Pca

    @classmethod
    def fit(cls, pool: Pool, codes: Codes, dimensions: int) -> Self:
        """Fit at most `dimensions` principal components to (n, groups) `codes`; n may be 0."""
        dimensions = min(dimensions, pool.stump_count)
        min_faces = max(_MIN_PCA_FACES, dimensions)
        max_faces = max(min_faces, _MAX_PCA_VALUES // pool.stump_count)
        if len(codes) > max_faces:
            codes = np.random.default_rng(0).choice(codes, max_faces, replace=False)
        elif len(codes) < min_faces:
            # A small sample spans too few directions to represent faces that are added later.
            codes = np.vstack([codes, _generate_codes(pool, min_faces - len(codes))])
        # The last two coordinates of V(X) are constant, so the PCA omits them.
        return cls(
            pool, Pca.fit(pool.decode_outputs(codes) * _compute_stump_scales(pool), dimensions)
        )

    @property
    def dimensions(self) -> int:
        return int(self.pca.axes.shape[1])

    def project_faces(self, codes: Codes) -> Floats:
        """Map (n, groups) `codes` to (n, dimensions) float32 vectors."""
        scales = _compute_stump_scales(self.pool)
        vectors = np.empty((len(codes), self.dimensions), np.float32)
        for batch, out in zip(
            sliced(codes, _BATCH_SIZE), sliced(vectors, _BATCH_SIZE), strict=True
        ):
            out[:] = self.pca.project(self.pool.decode_outputs(batch) * scales)
        return vectors

    def project_classifier(self, classifier: Classifier) -> tuple[Floats, float]:
        """Return `(query, offset)` such that `project_faces(codes) @ query + offset` is near H."""
        weights = (classifier.weights / _compute_stump_scales(self.pool)).astype(np.float32)
        return weights @ self.pca.axes, float(weights @ self.pca.mean) + classifier.bias

    def to_arrays(self) -> dict[str, Floats]:
        return asdict(self.pca)

    @classmethod
    def from_arrays(cls, pool: Pool, arrays: Mapping[str, Floats]) -> Self:
        return cls(pool, Pca(arrays["mean"], arrays["axes"]))


def _compute_stump_scales(pool: Pool) -> Floats:
    """Return (stumps,) factors that bias the PCA towards stumps with large classifier weights."""
    identity_ratio = pool.basis.identity_ratio[pool.stump_axes]
    importance = np.maximum(identity_ratio / identity_ratio.max(), _MIN_RELATIVE_IDENTITY_RATIO)
    # A stump in the tail of its axis has low variance, but as large a weight as the others.
    variance = np.maximum(1 - pool.mean_outputs**2, _MIN_OUTPUT_VARIANCE)
    return np.asarray(np.sqrt(importance / np.sqrt(variance)), np.float32)


def _generate_codes(pool: Pool, face_count: int) -> Codes:
    """Return the codes of synthetic faces drawn from the normal model of the pool's basis."""
    basis = pool.basis
    shape = (face_count, len(basis.axis_std))
    coordinates = np.random.default_rng(0).normal(0, basis.axis_std, shape)
    return pool.encode(basis.centre + coordinates @ np.linalg.pinv(basis.projection))
