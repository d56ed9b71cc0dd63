"""Retrieval metrics.

A query's result is summarized by its "ranks": the ascending, one-based positions of its relevant
faces. `query_ranks` holds one such array per query.
"""

from collections.abc import Sequence

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids, Mask

_QUERY_BATCH_SIZE = 256  # bounds the size of the score matrix
_SIGNIFICANCE_Z_SCORE = 2  # standard errors by which a trial must beat the baseline


def compute_score_ranks(scores: Floats, relevant: Mask) -> Floats:
    """Return the ranks of the `relevant` faces by descending (n,) `scores`. They lose ties."""
    impostor_scores = np.sort(scores[~relevant])
    genuine_scores = np.sort(scores[relevant])[::-1]
    impostors_above = len(impostor_scores) - np.searchsorted(impostor_scores, genuine_scores)
    return impostors_above + np.arange(1.0, len(genuine_scores) + 1)


def compute_leave_one_out_ranks(scores: Floats, labels: Ids, query_row: int) -> Floats:
    """Return the ranks of the faces with the label of `query_row`, excluding that row."""
    relevant = labels == labels[query_row]
    return compute_score_ranks(np.delete(scores, query_row), np.delete(relevant, query_row))


def compute_result_ranks(result_rows: Ids, relevant: Mask) -> Floats:
    """Return the ranks of the `relevant` faces in `result_rows`, with infinity for absent ones."""
    ranks = np.full(np.count_nonzero(relevant), np.inf)
    hit_indices = np.flatnonzero(relevant[result_rows])
    ranks[: len(hit_indices)] = hit_indices + 1
    return ranks


def compute_example_ranks(features: Floats, labels: Ids, query_rows: Ids) -> list[Floats]:
    """Return the leave-one-out ranks for each of `query_rows`, by Euclidean distance."""
    half_squared_norms = np.square(features).sum(axis=1) / 2
    return [
        compute_leave_one_out_ranks(scores, labels, row)
        for rows in sliced(query_rows, _QUERY_BATCH_SIZE)
        for row, scores in zip(rows, features[rows] @ features.T - half_squared_norms, strict=True)
    ]


def _compute_average_precisions(query_ranks: Sequence[Floats]) -> Floats:
    return np.array([np.mean(np.arange(1, len(ranks) + 1) / ranks) for ranks in query_ranks])


def compute_mean_average_precision(query_ranks: Sequence[Floats]) -> float:
    return float(_compute_average_precisions(query_ranks).mean())


def select_best_trial(trials: Sequence[Sequence[Floats]], query_labels: Ids) -> int:
    """Return the index of the trial whose mAP gain over trial 0 has the highest lower bound.

    Each trial is the `query_ranks` of the same queries. The result is 0 if no gain is significant.
    Gains are averaged per person first, because one person's queries are correlated.
    """
    _, person_indices, counts = np.unique(query_labels, return_inverse=True, return_counts=True)
    person_sums = np.array(
        [np.bincount(person_indices, _compute_average_precisions(trial)) for trial in trials]
    )
    gains = (person_sums - person_sums[0]) / counts
    standard_errors = gains.std(axis=1) / np.sqrt(max(len(counts) - 1, 1))
    return int(np.argmax(gains.mean(axis=1) - _SIGNIFICANCE_Z_SCORE * standard_errors))


def compute_top_k_accuracy(query_ranks: Sequence[Floats], k: int) -> float:
    """Return the fraction of queries with a relevant face in the first `k` results."""
    return float(np.mean([ranks[0] <= k for ranks in query_ranks]))


def compute_precision_recall(query_ranks: Sequence[Floats], cutoffs: Ids) -> tuple[Floats, Floats]:
    """Return the mean precision and mean recall of the first K results, for K in `cutoffs`."""
    hit_counts = np.array([np.searchsorted(ranks, cutoffs, side="right") for ranks in query_ranks])
    relevant_counts = np.array([len(ranks) for ranks in query_ranks])
    return hit_counts.mean(axis=0) / cutoffs, (hit_counts / relevant_counts[:, None]).mean(axis=0)
