"""The faces that an index search proposes for a person, and their similarities to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.basis import normalize_rows
from facesearch.core.matching import ImpostorModel
from facesearch.core.pool import Classifier

_DUPLICATE_SIMILARITY = 0.93
_NEIGHBOUR_COUNT = 10
_RIVAL_COUNT = 3
# A neighbour's weight, relative to the face's own, per impostor standard deviation by which their
# similarity exceeds the 1:1 threshold.
_NEIGHBOUR_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class FaceBatch:
    """Parallel arrays that describe n faces of a collection."""

    ids: Ids  # (n,)
    features: Floats  # (n, dimension)
    photo_ids: Ids  # (n,) -1 for a face without a photo

    def select_rows(self, rows: Ids | Mask) -> "FaceBatch":
        return FaceBatch(self.ids[rows], self.features[rows], self.photo_ids[rows])

    def select_top(self, scores: Floats, k: int, min_score: float) -> tuple["FaceBatch", bool]:
        """Return the result of a `SearchFunction`, given the (n,) `scores` of these faces."""
        rows = np.flatnonzero(scores >= min_score)
        return self.select_rows(rows[np.argsort(-scores[rows])[:k]]), len(rows) <= k

    @staticmethod
    def concatenate(batches: Sequence["FaceBatch"]) -> "FaceBatch":
        return FaceBatch(
            np.concatenate([batch.ids for batch in batches]),
            np.concatenate([batch.features for batch in batches]),
            np.concatenate([batch.photo_ids for batch in batches]),
        )


# (classifier, k, min_score) -> the top k faces except the user's examples, in any order, and
# whether they include every face that reaches min_score.
SearchFunction = Callable[[Classifier, int, float], tuple[FaceBatch, bool]]


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """Faces by descending similarity to the prototype that they were searched with."""

    faces: FaceBatch
    embeddings: Floats  # (n, axes)
    similarities: Floats  # (n, n) between the unit-length embeddings
    is_duplicate: Mask  # (n, n), including the diagonal
    # (n,) how much new evidence a face is. Near-duplicates share a total of 1. It is 0 for a copy
    # of an example, a low-quality face, and a face that is not the best of its photo.
    novelty: Floats
    is_complete: bool  # whether the search returned every face above its minimum score

    @classmethod
    def from_faces(
        cls,
        model: ImpostorModel,
        faces: FaceBatch,
        is_complete: bool,
        prototype: Floats,
        example_embeddings: Floats,
    ) -> Self:
        embeddings = model.space.embed_faces(faces.features)
        order = np.lexsort((faces.ids, -embeddings @ prototype))
        faces, embeddings = faces.select_rows(order), embeddings[order]
        unit_vectors = normalize_rows(embeddings)
        similarities = unit_vectors @ unit_vectors.T
        is_novel = faces.photo_ids < 0
        is_novel[np.unique(faces.photo_ids, return_index=True)[1]] = True
        is_novel &= model.is_usable(faces.features)
        example_similarities = unit_vectors @ normalize_rows(example_embeddings).T
        is_novel &= example_similarities.max(axis=1) < _DUPLICATE_SIMILARITY
        is_duplicate = similarities >= _DUPLICATE_SIMILARITY
        novelty = is_novel / np.maximum(is_duplicate.sum(axis=1, dtype=np.float32), 1)
        return cls(faces, embeddings, similarities, is_duplicate, novelty, is_complete)

    def score_leave_one_out(self, example_sum: Floats, weights: Floats) -> Floats:
        """Return each face's similarity to the examples plus the faces, weighted by `weights`.

        The face and its duplicates are left out of that sum, so they cannot support themselves.
        """
        total = example_sum + weights @ self.embeddings
        own_parts = (self.is_duplicate @ weights)[:, None] * self.embeddings
        scores: Floats = np.vecdot(normalize_rows(total - own_parts), self.embeddings)
        return scores

    def measure_rival_similarities(self, z_scores: Floats) -> Floats:
        """Return each face's mean similarity to its nearest faces that score at most 1 higher.

        It is high for a look-alike with several photos. A missing rival counts as 0.
        """
        is_rival = (z_scores < z_scores[:, None] + 1) & ~self.is_duplicate
        nearest = np.sort(self.similarities * is_rival)[:, -_RIVAL_COUNT:]
        similarities: Floats = nearest.sum(axis=1) / _RIVAL_COUNT
        return similarities

    def build_smoothing_matrix(self, model: ImpostorModel) -> Floats:
        """Return the (n, n) matrix that averages a face's score with its nearest neighbours'.

        It raises an unusual photo that resembles other photos of the person, and lowers a
        look-alike's best photo towards their other photos.
        """
        excess = np.maximum(self.similarities - model.compute_pair_threshold(), 0)
        edges = (
            excess * ~self.is_duplicate * (_NEIGHBOUR_WEIGHT / model.impostor_std * self.novelty)
        )
        if len(edges) > _NEIGHBOUR_COUNT:
            edges *= edges >= np.partition(edges, -_NEIGHBOUR_COUNT)[:, -_NEIGHBOUR_COUNT, None]
        np.fill_diagonal(edges, 1)
        matrix: Floats = edges / edges.sum(axis=1, keepdims=True)
        return matrix
