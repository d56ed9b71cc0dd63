import numpy as np
import pytest

from facesearch.core import metrics

RELEVANT = np.array([True, False, True, False])


def test_relevant_faces_lose_score_ties():
    assert metrics.compute_score_ranks(np.array([9, 5, 5, 1]), RELEVANT).tolist() == [1, 3]


def test_face_missing_from_results_has_infinite_rank():
    ranks = metrics.compute_result_ranks(np.array([1, 2]), RELEVANT)
    assert ranks.tolist() == [2, np.inf]
    assert metrics.compute_mean_average_precision([ranks]) == 0.25


def test_query_row_is_excluded_from_its_results():
    features, labels = np.array([[0.0], [1], [3]]), np.array([7, 8, 7])
    assert np.array_equal(
        metrics.compute_example_ranks(features, labels, np.array([0, 2])), [[2], [2]]
    )


def test_metrics_are_averaged_over_queries():
    query_ranks = [np.array([1, 4]), np.array([2])]
    precision, recall = metrics.compute_precision_recall(query_ranks, np.array([1, 2, 4]))
    assert metrics.compute_mean_average_precision(query_ranks) == pytest.approx((0.75 + 0.5) / 2)
    assert (
        metrics.compute_top_k_accuracy(query_ranks, 1),
        metrics.compute_top_k_accuracy(query_ranks, 5),
    ) == (0.5, 1)
    assert precision.tolist() == [0.5, 0.5, 0.375]
    assert recall.tolist() == [0.25, 0.75, 1]
