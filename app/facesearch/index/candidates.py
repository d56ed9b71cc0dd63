"""The result of an index search: faces with approximate scores, to be rescored exactly."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats, Ids

# An error bound is this many standard deviations of the approximation error.
ERROR_BOUND_DEVIATIONS = 4


class Candidates(NamedTuple):
    ids: Ids  # by descending score
    scores: Floats  # approximate classifier scores
    error_bound: float  # bound on the difference between an approximate score and the exact one
    is_complete: bool  # whether a larger k would return no further faces

    def drop_below(self, min_score: float) -> "Candidates":
        """Drop candidates whose exact score cannot reach `min_score`; return self if all can."""
        count = np.count_nonzero(self.scores >= min_score - self.error_bound)
        if count == len(self.ids):
            return self
        return Candidates(self.ids[:count], self.scores[:count], self.error_bound, True)


def merge_candidates(parts: Sequence[Candidates], k: int) -> Candidates:
    """Return the top `k` of `parts`, which are the results for disjoint sets of faces."""
    if len(parts) <= 1:
        return parts[0] if parts else Candidates(np.empty(0, np.int64), np.empty(0), 0.0, True)
    ids = np.concatenate([part.ids for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    top = np.argsort(-scores, kind="stable")[:k]
    is_complete = len(ids) <= k and all(part.is_complete for part in parts)
    return Candidates(ids[top], scores[top], max(part.error_bound for part in parts), is_complete)


def select_top_k(scores: Floats, k: int) -> Ids:
    """Return the indices of the `k` highest scores, highest first."""
    indices = np.argpartition(scores, -k)[-k:] if k < len(scores) else np.arange(len(scores))
    return indices[np.argsort(-scores[indices])]
