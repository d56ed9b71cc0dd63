import numpy as np
import pytest

from harness.serving import CollectionApi, assert_status
from harness.synthetic import generate_faces

pytestmark = pytest.mark.parametrize("backend", [None])
FEATURES = generate_faces(330, 4)[0]


def get_state(collection):
    return collection.client.container.registry.get_state(collection.name)


def assert_new_process_calibrates_equally(collection):
    state = get_state(collection)
    loader = collection.client.container.registry.loader
    expected = loader.build_state(state.collection, state.generation).impostor_model
    assert np.array_equal(state.impostor_model.sample, expected.sample)
    assert state.impostor_model.compute_pair_threshold() == expected.compute_pair_threshold()


def test_calibration_is_independent_of_the_history_of_changes(api):
    collection = CollectionApi.create(api, dimension=128)
    face_ids = []
    for features in np.split(FEATURES, [200, 203, 1200, 1210, 1310]):
        face_ids += collection.add_vectors(features)
        assert_new_process_calibrates_equally(collection)
        assert_status(collection.delete(f"/faces/{face_ids.pop(5)}"), 204)
        assert_new_process_calibrates_equally(collection)


def test_changes_outside_the_sample_keep_the_model(api):
    collection = CollectionApi.create(api, dimension=128)
    collection.add_vectors(FEATURES[:1300])
    model = get_state(collection).impostor_model
    (face_id,) = collection.add_vectors(FEATURES[-1:])
    assert get_state(collection).impostor_model is model
    assert_status(collection.delete(f"/faces/{face_id}"), 204)
    assert get_state(collection).impostor_model is model
