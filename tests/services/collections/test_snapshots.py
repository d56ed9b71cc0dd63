import shutil

import numpy as np
import pytest

from facesearch.errors import SetupError
from facesearch.index.index import Index
from facesearch.services.collections.snapshots import SnapshotStore
from harness.serving import CollectionApi, assert_status, get_face_ids, open_api, wait_until
from harness.synthetic import generate_faces


def rank_all_faces(collection, face_id):
    return collection.search_by_example(face_id=face_id, k=1000, matches_only=False)


@pytest.fixture
def outdated_snapshot(settings, packs):
    """Return a snapshot that predates an upload and a deletion, a face id and its ranking."""
    features, _ = generate_faces(50, 4)
    with open_api(settings, packs) as api:
        face_ids = CollectionApi.create(api, dimension=128).add_vectors(features[:150])
    (snapshot,) = settings.snapshot_dir.iterdir()
    old_snapshot = snapshot.read_bytes()
    with open_api(settings, packs) as api:
        collection = CollectionApi(api)
        collection.add_vectors(features[150:])
        assert_status(collection.delete(f"/faces/{face_ids[1]}"), 204)
        expected = rank_all_faces(collection, face_ids[0])
    snapshot.write_bytes(old_snapshot)
    assert len(expected) == 199
    return snapshot, face_ids[0], expected


def test_outdated_snapshot_is_updated_without_a_rebuild(
    settings, packs, outdated_snapshot, monkeypatch
):
    _, face_id, expected = outdated_snapshot
    monkeypatch.delattr(Index, "build")
    with open_api(settings, packs) as api:
        assert rank_all_faces(CollectionApi(api), face_id) == expected
        assert assert_status(CollectionApi(api).get())["index"]["faces"] == 199


@pytest.mark.parametrize("damage", ["missing", "truncated", "flipped"])
def test_missing_or_corrupt_snapshot_is_rebuilt(settings, packs, outdated_snapshot, damage):
    snapshot, face_id, expected = outdated_snapshot
    data = bytearray(snapshot.read_bytes())
    data[len(data) // 2] ^= 1
    snapshot.unlink()
    if damage != "missing":
        snapshot.write_bytes(data[:500] if damage == "truncated" else data)
    with open_api(settings, packs) as api:
        assert rank_all_faces(CollectionApi(api), face_id) == expected


def test_snapshot_of_another_database_is_ignored(settings, packs, outdated_snapshot, tmp_path):
    other_settings = settings.model_copy(
        update={"data_dir": tmp_path / "other", "database_url": None}
    )
    with open_api(other_settings, packs) as api:
        face_ids = CollectionApi.create(api, dimension=128).add_vectors(
            generate_faces(300, 1, seed=9)[0]
        )
    shutil.copytree(settings.snapshot_dir, other_settings.snapshot_dir, dirs_exist_ok=True)
    with open_api(other_settings, packs) as api:
        assert sorted(get_face_ids(rank_all_faces(CollectionApi(api), face_ids[0]))) == face_ids


def test_second_server_cannot_open_the_data_directory(api, settings, packs):
    with pytest.raises(SetupError, match="Another facesearch server"), open_api(settings, packs):
        pass


@pytest.mark.parametrize("backend", [None])
def test_temporary_file_is_deleted_unless_a_worker_is_writing(api, settings):
    CollectionApi.create(api, dimension=8)
    (snapshot,) = wait_until(lambda: list(settings.snapshot_dir.glob("*.npz")))
    temporary_file = snapshot.with_name(f"{snapshot.name}.a.partial")
    with SnapshotStore(settings.snapshot_dir, "", settings.run_dir).lock_collection(1, "write"):
        temporary_file.touch()
        api.container.index_maintenance.delete_stale_snapshots()
        assert temporary_file.exists()
    wait_until(
        lambda: (
            api.container.index_maintenance.delete_stale_snapshots()
            or list(settings.snapshot_dir.iterdir()) == [snapshot]
        )
    )


@pytest.mark.parametrize("backend", [None])
def test_deletion_erases_the_face_without_rewriting_the_snapshot(settings, packs):
    with open_api(settings, packs) as api:
        face_ids = CollectionApi.create(api, dimension=128).add_vectors(generate_faces(50, 4)[0])
    (snapshot,) = settings.snapshot_dir.iterdir()
    inode = snapshot.stat().st_ino

    def count_codes():
        api.container.index_maintenance.delete_stale_snapshots()
        with np.load(snapshot) as arrays:
            return arrays["codes"].any(axis=1).sum()

    with open_api(settings, packs) as api:
        for deleted_count in (1, 2):
            assert_status(CollectionApi(api).delete(f"/faces/{face_ids[deleted_count]}"), 204)
            assert count_codes() == 200 - deleted_count
        assert snapshot.stat().st_ino == inode
