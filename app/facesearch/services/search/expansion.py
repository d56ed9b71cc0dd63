"""Connects the core's query expansion to a collection's index."""

import numpy as np

from facesearch.core.arrays import Ids, is_in_sorted
from facesearch.core.candidates import FaceBatch
from facesearch.core.pool import Classifier
from facesearch.services.search.exhaustive import SearchableFaces


def search_candidates(
    faces: SearchableFaces, excluded_ids: Ids, classifier: Classifier, k: int, min_score: float
) -> tuple[FaceBatch, bool]:
    """Implement `SearchFunction`, leaving out the ascending `excluded_ids`."""
    candidates = faces.index.search(classifier, k + len(excluded_ids), min_score)
    ids = candidates.ids[~is_in_sorted(candidates.ids, excluded_ids)]
    return faces.features.load_faces(np.sort(ids[:k])), candidates.is_complete and len(ids) <= k
