import numpy as np

from facesearch.core.fusion import Fusion, FusionParameters, select_fusion_parameters
from harness.synthetic import generate_faces


def generate_noise(row_count, column_count):
    return np.random.default_rng(5).normal(size=(row_count, column_count)).astype(np.float32)


def test_default_parameters_are_selected_when_texture_separates_people():
    texture, labels = generate_faces(20, 4, dimension=64)
    assert (
        select_fusion_parameters(texture, generate_noise(80, 10), labels)[0] == FusionParameters()
    )


def test_triplet_training_suppresses_noisy_axes():
    texture, labels = generate_faces(60, 5, dimension=32)
    texture[:, :2] += generate_noise(300, 2)
    parameters, map_by_stage = select_fusion_parameters(texture, generate_noise(300, 10), labels)
    assert parameters.triplet_steps > 0
    assert map_by_stage["with_triplet"] > map_by_stage["texture"] + 0.2


def test_discriminative_shape_gets_positive_weight():
    texture, labels = generate_faces(60, 5, dimension=6)
    parameters, map_by_stage = select_fusion_parameters(
        texture, generate_faces(60, 5, dimension=30, seed=1)[0], labels
    )
    assert parameters.shape_weight > 0
    assert map_by_stage["with_shape"] > map_by_stage["with_triplet"] + 0.1


def test_fusion_outputs_128_dimensions_and_survives_serialization():
    texture, labels = generate_faces(10, 3, dimension=256)
    fusion, shape = (
        Fusion.fit(texture, generate_noise(30, 40), labels, FusionParameters(2, 0.3)),
        generate_noise(30, 40),
    )
    fused = fusion.fuse_features(texture, shape)
    assert fused.shape == (30, 128)
    assert np.array_equal(
        Fusion.from_arrays(fusion.to_arrays()).fuse_features(texture, shape), fused
    )
