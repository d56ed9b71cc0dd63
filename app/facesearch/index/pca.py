"""Index kind `pca`: filter by PCA-reduced embeddings, then refine the top rows exactly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.embedding import EmbeddingFilter
from facesearch.core.pool import Classifier, Pool
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import Candidates, select_top_k
from facesearch.index.options import IndexOptions
from facesearch.index.packing import PackedCodes, unpack_codes
from facesearch.index.searcher import MergePlan, TrainingState

_DEFAULT_DIMENSIONS = 200
_DEFAULT_REFINE_COUNT = 1000
_REFINED_PER_RESULT = 4  # minimum ratio of refined rows to results, unless `refine` is set
_MAX_TRAINING_FACES = 20_000
_PROJECTION_BATCH_SIZE = 16_384  # rows; bounds the memory of unpacked codes


@dataclass(frozen=True, eq=False)
class PcaSearcher:
    options: IndexOptions
    projection: EmbeddingFilter
    vectors: Floats  # (rows, dimensions) reduced embeddings
    packed: PackedCodes
    training: TrainingState

    @classmethod
    def train(cls, pool: Pool, packed: PackedCodes, options: IndexOptions) -> Self:
        sample = unpack_codes(packed[:: len(packed) // _MAX_TRAINING_FACES + 1], pool.group_count)
        projection = EmbeddingFilter.fit(pool, sample, options.dimensions or _DEFAULT_DIMENSIONS)
        vectors = _project_codes(projection, packed)
        return cls(options, projection, vectors, packed, TrainingState(len(packed)))

    @property
    def nbytes(self) -> int:
        return self.vectors.nbytes + self.packed.nbytes + self.projection.pca.axes.nbytes

    @property
    def refine_count(self) -> int:
        return _DEFAULT_REFINE_COUNT if self.options.refine is None else self.options.refine

    def describe(self) -> dict[str, Any]:
        dimensions = self.projection.dimensions
        return {"in_use": "pca", "dimensions": dimensions, "refine": self.refine_count}

    def search(
        self, classifier: Classifier, k: int, min_score: float, allowed: RowBitmap | None
    ) -> Candidates:
        vector, scale, offset = project_query(self.projection.project_classifier, classifier)
        scores: Floats = np.multiply(self.vectors @ vector, scale, dtype=np.float64) + offset
        rows = np.arange(len(scores)) if allowed is None else allowed.to_rows()
        if allowed is not None:
            scores = scores[rows]
        is_complete = k >= len(rows)
        if self.refine_count:
            rows, scores = self._refine_rows(classifier, rows, scores, k, min_score)
        top = select_top_k(scores, k)
        return Candidates(rows[top], scores[top], 0.0, is_complete)

    def apply_merge(self, plan: MergePlan) -> "PcaSearcher":
        packed = plan.merge_rows(self.packed, plan.added_codes)
        if len(plan.live_rows) < len(self.packed):  # the PCA may depend on the removed faces
            return self.train(self.projection.pool, packed, self.options)
        vectors = plan.merge_rows(self.vectors, _project_codes(self.projection, plan.added_codes))
        training = self.training.record_merge(plan)
        return replace(self, vectors=vectors, packed=packed, training=training)

    def extract_codes(self) -> PackedCodes:
        return self.packed

    def to_arrays(self) -> dict[str, Any]:
        arrays = {"vectors": self.vectors, "codes": self.packed, "training": self.training}
        return self.projection.to_arrays() | arrays

    @classmethod
    def from_arrays(cls, pool: Pool, arrays: Mapping[str, Any], options: IndexOptions) -> Self:
        projection = EmbeddingFilter.from_arrays(pool, arrays)
        training = TrainingState(*arrays["training"].tolist())
        return cls(options, projection, arrays["vectors"], arrays["codes"], training)

    def _refine_rows(
        self, classifier: Classifier, rows: Ids, scores: Floats, k: int, min_score: float
    ) -> tuple[Ids, Floats]:
        """Return the top rows by approximate `scores`, and their exact scores.

        The row count doubles until it covers `k` results or all rows that reach `min_score`.
        """
        ratio = _REFINED_PER_RESULT if self.options.refine is None else 1
        row_count = self.refine_count
        while True:
            top_rows = rows[select_top_k(scores, row_count)]
            codes = unpack_codes(self.packed[top_rows], classifier.pool.group_count)
            exact_scores = classifier.score(codes)
            result_count = np.count_nonzero(exact_scores >= min_score)
            if row_count >= min(len(rows), ratio * k) or row_count > ratio * result_count:
                return top_rows, exact_scores
            row_count *= 2


def project_query(
    project: Callable[[Classifier], tuple[Floats, float]], classifier: Classifier
) -> tuple[Floats, float, float]:
    """Return `vector, scale, offset`; a face scores about `face @ vector * scale + offset`."""
    # User-supplied weights may overflow or underflow float32, so the scale is factored out.
    scale = float(np.abs(classifier.weights).max()) or 1.0
    vector, offset = project(Classifier(classifier.pool, classifier.weights / scale, 0))
    return vector, scale, offset * scale + classifier.bias


def _project_codes(projection: EmbeddingFilter, packed: PackedCodes) -> Floats:
    vectors = np.empty((len(packed), projection.dimensions), np.float32)
    for start in range(0, len(packed), _PROJECTION_BATCH_SIZE):
        rows = slice(start, start + _PROJECTION_BATCH_SIZE)
        vectors[rows] = projection.project_faces(
            unpack_codes(packed[rows], projection.pool.group_count)
        )
    return vectors
