import numpy as np
import pytest

from facesearch.core.basis import make_isotropic_basis, normalize_rows
from facesearch.core.grouping import NEIGHBOUR_COUNT, group_faces
from facesearch.core.matching import ImpostorModel
from facesearch.core.starter import make_starter_pool
from facesearch.index.neighbours import find_nearest_neighbours
from harness.synthetic import generate_faces

POOL = make_starter_pool(make_isotropic_basis(128))


def cluster_faces(features, photo_ids=None, quality_model=None):
    features = features.astype(np.float32)
    photo_ids = np.full(len(features), -1) if photo_ids is None else photo_ids
    impostor_model = ImpostorModel.from_sample(
        POOL, 0.4, len(features), features[:256], quality_model
    )
    return group_faces(
        features, photo_ids, impostor_model, find_nearest_neighbours(features, NEIGHBOUR_COUNT)
    )


def is_same_partition(cluster_ids, labels):
    return (
        len(set(cluster_ids)) == len(set(labels)) == len(set(zip(cluster_ids, labels, strict=True)))
    )


@pytest.mark.parametrize(
    ("person_count", "faces_per_person"), [(0, 1), (1, 1), (2, 1), (3, 2), (100, 1), (200, 5)]
)
def test_each_person_forms_one_cluster(person_count, faces_per_person):
    features, labels = generate_faces(person_count, faces_per_person)
    assert is_same_partition(cluster_faces(features), labels)


def test_person_with_5000_faces_forms_one_cluster():
    other_features, labels = generate_faces(100, 3, seed=1)
    cluster_ids = cluster_faces(np.concatenate([generate_faces(1, 5000)[0], other_features]))
    assert is_same_partition(cluster_ids, np.r_[np.full(5000, -1), labels])


@pytest.mark.parametrize("noise_std", [0, 0.015])
def test_bursts_larger_than_neighbour_count_are_merged(noise_std):
    features, labels = (
        np.repeat(array, 2 * NEIGHBOUR_COUNT, axis=0) for array in generate_faces(4, 10)
    )
    features = normalize_rows(
        features + np.random.default_rng(0).normal(0, noise_std, features.shape)
    )
    assert is_same_partition(cluster_faces(features), labels)


def test_similar_people_in_the_same_photos_stay_separate():
    features, labels = generate_faces(2, 20)
    siblings = normalize_rows(features + generate_faces(1, 1, seed=5)[0])
    assert len(set(cluster_faces(siblings))) < 2
    assert is_same_partition(cluster_faces(siblings, np.tile(np.arange(20), 2)), labels)


def test_collage_of_one_person_forms_one_cluster():
    assert set(cluster_faces(generate_faces(1, 6)[0], np.zeros(6, np.int64))) == {0}


def test_shared_offset_does_not_merge_people():
    features, labels = generate_faces(300, 3)
    features = normalize_rows(features + 0.6 * generate_faces(1, 1, seed=5)[0])
    assert is_same_partition(cluster_faces(features), labels)


@pytest.mark.parametrize("strength", [0.9, 2])
def test_degraded_faces_of_different_people_stay_separate(degradation, strength):
    features, labels = generate_faces(20, 4)
    degraded = degradation.apply(generate_faces(60, 1, seed=1)[0], strength)
    features, labels = np.concatenate([features, degraded]), np.r_[labels, 20 + np.arange(60)]
    cluster_ids = cluster_faces(features, quality_model=degradation.quality_model)
    assert is_same_partition(cluster_ids, labels)
