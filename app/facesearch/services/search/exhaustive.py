"""Candidate searches that consider every face, and whose error bound always holds."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.candidates import FaceBatch
from facesearch.core.pool import Classifier
from facesearch.index.candidates import Candidates, select_top_k
from facesearch.index.index import Index
from facesearch.index.selection import Selection

_FLOAT32_RELATIVE_ERROR = 1e-3  # generous, for a sum of up to 4,096 squares


class FeatureSource(Protocol):
    def load_faces(self, face_ids: Ids) -> FaceBatch: ...

    def list_face_ids_in_photos(self, photo_ids: Ids) -> Ids: ...

    def iter_faces(self, face_ids: Ids | None = None) -> Iterator[FaceBatch]: ...


class SearchableFaces(Protocol):
    """An index and the exact features of its faces."""

    @property
    def index(self) -> Index: ...

    @property
    def features(self) -> FeatureSource: ...


def scan_by_classifier(
    faces: SearchableFaces,
    classifier: Classifier,
    k: int,
    min_score: float = -math.inf,
    selection: Selection | None = None,
) -> Candidates:
    """Return the top `k` faces in `selection` whose score may reach `min_score`."""
    if faces.index.supports_exhaustive_search:
        return faces.index.search(classifier, k, min_score, selection, exhaustive=True)

    def score_features(features: Floats) -> Floats:
        return classifier.score(classifier.pool.encode(features))

    return _scan_features(faces, score_features, k, selection).drop_below(min_score)


def scan_by_similarity(
    faces: SearchableFaces, example: Floats, k: int, min_score: float, selection: Selection | None
) -> Candidates:
    """Return the same for the score 1 - |features - example|^2 / 2."""

    def score_features(features: Floats) -> Floats:
        differences = features - example
        scores: Floats = 1 - np.vecdot(differences, differences).astype(np.float64) / 2
        return scores

    candidates = _scan_features(faces, score_features, k, selection)
    error_bound = _FLOAT32_RELATIVE_ERROR * (1 - float(candidates.scores.min(initial=1)))
    return candidates._replace(error_bound=error_bound).drop_below(min_score)


def _scan_features(
    faces: SearchableFaces,
    score_features: Callable[[Floats], Floats],
    k: int,
    selection: Selection | None,
) -> Candidates:
    id_batches: list[Ids] = [np.empty(0, np.int64)]
    score_batches: list[Floats] = [np.empty(0)]
    for batch in faces.features.iter_faces(None if selection is None else selection.get_ids()):
        id_batches.append(batch.ids)
        score_batches.append(score_features(batch.features))
    ids, scores = np.concatenate(id_batches), np.concatenate(score_batches)
    rows = select_top_k(scores, k)
    return Candidates(ids[rows], scores[rows], 0.0, len(ids) <= k)
