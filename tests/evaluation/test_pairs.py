import numpy as np
import pytest

from facesearch.errors import InvalidInputError
from facesearch.evaluation.pairs import fit_svm_threshold, read_pairs, verify_pairs

TWO_FOLDS = """2 2
p0 1 2
p0 1 7
p0 1 p1 1
p1 2 p2 1

p3\t1\t2
p4 1 2
p3 1 p4 1
p4 2 p5 1
"""


def parse_pairs(text, dataset, tmp_path):
    (tmp_path / "pairs.txt").write_text(text)
    return read_pairs(tmp_path / "pairs.txt", dataset)


def test_fold_is_excluded_from_training_and_undetected_genuine_pair_is_misclassified(
    dataset, tmp_path
):
    excluded_labels = []

    def fit_features(training):
        excluded_labels.append(set(dataset.labels[~training]))
        return dataset.raw_features

    result = verify_pairs(parse_pairs(TWO_FOLDS, dataset, tmp_path), dataset.labels, fit_features)
    assert excluded_labels == [{0, 1, 2}, {3, 4, 5}]
    assert (result["accuracy"], result["pairs_without_a_face"]) == (7 / 8, 1)
    assert result["roc"]["true_accept_rate"][0] == 3 / 4


def test_svm_threshold_is_midway_between_equal_variance_classes():
    distances = np.random.default_rng(0).normal([5, 9], 1, (3000, 2)).ravel()
    assert fit_svm_threshold(distances, np.arange(6000) % 2 == 0) == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "first line"),
        ("2 3" + TWO_FOLDS[3:], "8 pairs"),
        (TWO_FOLDS.replace("p5", "q"), "q_0001"),
    ],
)
def test_invalid_pairs_file_is_rejected(text, expected_message, dataset, tmp_path):
    with pytest.raises(InvalidInputError, match=expected_message):
        parse_pairs(text, dataset, tmp_path)
