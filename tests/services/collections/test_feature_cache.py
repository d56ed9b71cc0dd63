"""The feature file: readers get the database's features from it, whatever has happened to it."""

import shutil

import numpy as np
import pytest

from facesearch.services.collections.feature_cache import MIN_FACE_COUNT
from facesearch.services.periodic_tasks import TaskIntervals
from facesearch.store.feature_file import FeatureFile
from facesearch.store.repositories import features as feature_repository
from harness.serving import CollectionApi, assert_status, open_api
from harness.synthetic import generate_faces

FEATURES = generate_faces(MIN_FACE_COUNT + 100, 1, dimension=16)[0]


@pytest.fixture
def backend():
    return None


@pytest.fixture
def collection(settings, packs):
    """Yield a collection whose feature file changes only when the test updates it."""
    with open_api(settings, packs, intervals=TaskIntervals(scale=1000)) as api:
        for runner in api.container._runners:
            runner.stop()
        collection = CollectionApi.create(api, dimension=16)
        collection.face_ids = np.array(collection.add_vectors(FEATURES))
        update_files(collection)
        yield collection


def update_files(collection):
    while collection.client.container.feature_cache.update_files():
        pass


def load_faces(collection, face_ids):
    state = collection.client.container.registry.get_state(collection.name)
    return state.features.load_faces(np.array(face_ids))


def get_file_path(settings):
    (path,) = settings.feature_dir.iterdir()
    return path


def test_reader_uses_the_file_instead_of_the_database(collection, monkeypatch):
    monkeypatch.delattr(feature_repository, "load_features")
    batch = load_faces(collection, collection.face_ids[[7, 3, 7, -1]])
    assert batch.ids.tolist() == collection.face_ids[[3, 7, -1]].tolist()
    assert np.array_equal(batch.features, FEATURES[[3, 7, -1]])
    assert batch.photo_ids.tolist() == [-1] * 3


def test_reader_reflects_writes_before_the_file_does(collection, settings):
    first_id, deleted_id = collection.face_ids[:2].tolist()
    (added_id,) = collection.add_vectors(-FEATURES[:1])
    assert_status(collection.delete(f"/faces/{deleted_id}"), 204)
    file = FeatureFile(get_file_path(settings))
    for expected_file_ids in ([first_id, deleted_id], [first_id, added_id]):
        face_ids = np.array([first_id, deleted_id, added_id, added_id + 1])
        assert file.refresh_map().load_faces(face_ids).ids.tolist() == expected_file_ids
        batch = load_faces(collection, face_ids)
        assert batch.ids.tolist() == [first_id, added_id]
        assert np.array_equal(batch.features, [FEATURES[0], -FEATURES[0]])
        update_files(collection)
    assert FEATURES[1].tobytes() not in get_file_path(settings).read_bytes()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:20], lambda data: data[:-9], lambda data: data[::-1]],
    ids=["empty", "partial header", "truncated", "garbage"],
)
def test_damaged_file_is_ignored_and_written_again(collection, settings, damage):
    path = get_file_path(settings)
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(damage(data))
    assert np.array_equal(load_faces(collection, collection.face_ids).features, FEATURES)
    collection.add_vectors(-FEATURES[:1])
    update_files(collection)
    update_files(collection)
    batch = FeatureFile(path).refresh_map().load_faces(collection.face_ids)
    assert np.array_equal(batch.features, FEATURES)


def test_rows_of_an_interrupted_append_are_removed(collection, settings):
    path = get_file_path(settings)
    with path.open("ab") as file:
        file.write(b"uncounted" * 100)
    assert_status(collection.delete(f"/faces/{collection.face_ids[0]}"), 204)
    update_files(collection)
    assert b"uncounted" not in path.read_bytes()


def test_full_file_is_replaced_by_a_larger_one(collection, settings):
    added_ids = np.array(collection.add_vectors(np.tile(FEATURES, (4, 1))))
    update_files(collection)
    update_files(collection)
    assert FeatureFile(get_file_path(settings)).refresh_map().get_ids()[-1] == added_ids[-1]


def test_file_is_deleted_with_its_collection(collection, settings):
    assert_status(collection.delete(), 204)
    update_files(collection)
    assert not list(settings.feature_dir.iterdir())


def test_file_that_is_ahead_of_the_database_is_deleted_at_start(settings, packs, tmp_path):
    with open_api(settings, packs) as api:
        CollectionApi.create(api, dimension=16).add_vectors(FEATURES)
    shutil.copytree(settings.data_dir, tmp_path / "copy", ignore=shutil.ignore_patterns("features"))
    with open_api(settings, packs) as api:
        CollectionApi(api).add_vectors(FEATURES[:1])
        update_files(CollectionApi(api))
    shutil.copytree(tmp_path / "copy", settings.data_dir, dirs_exist_ok=True)
    with open_api(settings, packs) as api:
        collection = CollectionApi(api)
        face_ids = collection.add_vectors(-FEATURES[:1])
        assert np.array_equal(load_faces(collection, face_ids).features, -FEATURES[:1])
