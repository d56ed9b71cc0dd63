import numpy as np
import pytest

from facesearch.core.basis import make_isotropic_basis
from facesearch.core.pool_learning import compare_pools, learn_pool
from facesearch.core.starter import make_starter_pool
from facesearch.errors import InvalidInputError
from harness.synthetic import generate_faces


def ignore_progress(completed, total):
    pass


@pytest.mark.parametrize(("stump_count", "max_groups"), [(1, 1), (100, 16), (240, 16), (300, 32)])
def test_pool_has_requested_stump_count_sorted_in_minimal_groups(stump_count, max_groups):
    pool = learn_pool(*generate_faces(12, 5, dimension=16), stump_count, ignore_progress).pool
    pairs = list(zip(pool.stump_axes, pool.thresholds, strict=True))
    assert pairs == sorted(set(pairs))
    assert len(pairs) == stump_count
    assert pool.group_count <= max_groups


def test_joint_classifiers_identify_unseen_faces_of_training_people():
    features, labels = generate_faces(15, 20, dimension=32)
    labels, is_training = labels * 3 + 5, np.arange(len(labels)) % 20 < 15
    learned = learn_pool(features, np.where(is_training, labels, -1), 480, ignore_progress)
    codes = learned.pool.encode(features[~is_training])
    scores = [classifier.score(codes) for classifier in learned.classifiers.values()]
    predicted_labels = np.array(list(learned.classifiers))[np.argmax(scores, axis=0)]
    assert np.mean(predicted_labels == labels[~is_training]) > 0.9


def test_truncation_limits_stump_count_and_preserves_scores_when_not_binding():
    features, labels = generate_faces(12, 5, dimension=16)
    learned = learn_pool(features, labels, 240, ignore_progress)
    truncated, complete = learned.truncate_rounds(10), learned.truncate_rounds(1000)
    assert truncated.pool.stump_count == 10
    assert complete.classifiers[3].score(complete.pool.encode(features)) == pytest.approx(
        learned.classifiers[3].score(learned.pool.encode(features))
    )


def test_only_most_frequent_labels_become_classes():
    features, labels = generate_faces(10, 3, dimension=8)
    labels[:2] = 7, 9
    assert list(learn_pool(features, labels, 20, ignore_progress, max_classes=2).classifiers) == [
        7,
        9,
    ]


def test_learned_pool_beats_starter_pool_under_correlated_noise():
    features, labels = generate_faces(90, 6, dimension=24)
    rng = np.random.default_rng(0)
    features = features + rng.normal(size=(len(labels), 2)) @ rng.normal(size=(2, 24)) / 5
    current_map, candidate_map = compare_pools(
        make_starter_pool(make_isotropic_basis(24)), features, labels, 360, ignore_progress
    )
    assert candidate_map > current_map + 0.15


def test_current_basis_is_kept_without_significant_gain():
    current_basis = make_isotropic_basis(32)
    assert (
        learn_pool(
            *generate_faces(6, 3, dimension=32), 20, ignore_progress, current_basis
        ).pool.basis
        is current_basis
    )


def test_exception_from_progress_callback_cancels_training():
    def cancel_training(completed, total):
        if completed == 3:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        learn_pool(*generate_faces(6, 3, dimension=8), 100, cancel_training)


def test_too_few_people_are_rejected():
    with pytest.raises(InvalidInputError, match="there are 3"):
        learn_pool(*generate_faces(3, 10), 100, ignore_progress)
