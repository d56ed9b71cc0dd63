"""A restore keeps the revocations and the erasures that came after its backup."""

import numpy as np
import pytest

from facesearch.errors import SetupError
from facesearch.services.admin.backup import create_backup, restore_backup
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    make_auth_headers,
    make_file_parts,
    make_group_photo,
    open_api,
    wait_until,
)
from harness.synthetic import generate_faces


@pytest.fixture
def backend():
    return None


@pytest.fixture
def settings(settings, tmp_path):
    return settings.model_copy(update={"journal_dir": tmp_path / "journal"})


@pytest.fixture
def open_restored(settings, packs, tmp_path):
    def open_restored_api(name, backup_name="backup", database_url=None, **options):
        values = dict(settings) | {"data_dir": tmp_path / name, "database_url": database_url}
        target = type(settings)(**values)
        restore_backup(tmp_path / backup_name, target, **options)
        return open_api(target, packs)

    return open_restored_api


def wait_for_job_states(api):
    def list_states():
        return [job["state"] for job in assert_status(api.get("/v1/jobs"))["jobs"]]

    wait_until(lambda: not {"queued", "running"}.intersection(list_states()))
    return list_states()


def list_face_ids(api):
    return [face["id"] for face in assert_status(CollectionApi(api).get("/faces"))["faces"]]


def test_revoked_key_stays_revoked(api, settings, open_restored, tmp_path):
    keys = [assert_status(api.post("/v1/keys", json={"scope": "search"}), 201) for _ in range(2)]
    revoked, kept = (make_auth_headers(key["key"]) for key in keys)
    create_backup(settings, tmp_path / "backup")
    assert_status(api.delete(f"/v1/keys/{keys[0]['id']}"), 204)
    with open_restored("default") as restored:
        assert_error_response(restored.get("/v1/collections", headers=revoked), 401, "invalid_key")
        assert_status(restored.get("/v1/collections", headers=kept))
        assert assert_status(restored.get("/v1/audit"))["entries"][-1]["action"] == "revoke_key"
    with open_restored("ignored", ignore_journal=True) as restored:
        assert_status(restored.get("/v1/collections", headers=revoked))


def test_erasure_is_repeated_as_it_was_reviewed(
    api, settings, open_restored, photos_by_person, tmp_path
):
    person, other = photos_by_person[4], photos_by_person[5]
    album = CollectionApi.create(api)
    album.add_photos(person[:2], label="Jane Doe")
    spared, shared = album.add_photos([person[2], make_group_photo(person[7], other[7])])
    create_backup(settings, tmp_path / "backup")
    examples, spared_id = make_file_parts("examples", person[:3]), spared["faces"][0]["id"]
    plan = assert_status(album.post("/erasures", files=examples, data={"dry_run": True}))
    fields = {"plan_id": plan["plan_id"], "exclude_face_ids": spared_id, "block_uploads": True}
    assert_status(album.post("/erasures", data=fields))
    expected_face_ids = list_face_ids(api)
    assert len(expected_face_ids) == 2
    assert "Jane" not in "".join(path.read_text() for path in settings.journal_dir.iterdir())

    with open_restored("restored") as restored:
        assert wait_for_job_states(restored) == ["done"]
        assert list_face_ids(restored) == expected_face_ids
        restored_album, file_path = CollectionApi(restored), f"/images/{shared['id']}/file"
        assert restored_album.get(file_path).content == album.get(file_path).content
        (erasure,) = assert_status(restored_album.get("/erasures"))["erasures"]
        assert erasure["blocked_names"] == ["Jane Doe"]
        assert assert_status(restored_album.get("/classifiers"))["total"] == 0


def test_erasure_applies_to_the_same_rows_and_not_to_reused_ids(
    api, settings, open_restored, tmp_path, cluster
):
    features, person_indices = generate_faces(20, 4)
    collection = CollectionApi.create(api, dimension=128)
    old_ids = collection.add_vectors(features[person_indices > 0])
    create_backup(settings, tmp_path / "backup")
    new_ids = collection.add_vectors(features[person_indices == 0])
    create_backup(settings, tmp_path / "later")
    with open_restored("fork") as fork:
        forked = CollectionApi(fork)
        assert forked.add_vectors(features[person_indices == 0]) == new_ids
        person_ids = np.array(old_ids)[person_indices[person_indices > 0] == 1].tolist()
        for face_ids in (new_ids, person_ids):
            assert_status(forked.post("/erasures", data={"face_ids": face_ids, "dry_run": False}))
    with (
        cluster.create_database("template0") as url,
        open_restored("restored", "later", url) as restored,
    ):
        assert wait_for_job_states(restored) == ["done"]
        assert set(list_face_ids(restored)) == {*old_ids, *new_ids} - set(person_ids)


def test_collection_is_withheld_until_its_erasure_is_repeated(api, settings, packs, tmp_path):
    collection = CollectionApi.create(api, dimension=128)
    face_ids = collection.add_vectors(generate_faces(20, 4)[0])
    headers = make_auth_headers(api.post("/v1/keys", json={"scope": "search"}).json()["key"])
    create_backup(settings, tmp_path / "backup")
    assert_status(collection.post("/erasures", data={"face_ids": face_ids[0], "dry_run": False}))
    target = settings.model_copy(update={"data_dir": tmp_path / "restored"})
    restore_backup(tmp_path / "backup", target)
    with open_api(target.model_copy(update={"job_threads": 0}), packs) as restored:
        response = CollectionApi(restored).get("/faces", headers=headers)
        assert_error_response(response, 503, "expiration_pending")
    with open_api(target, packs) as restored:
        wait_until(lambda: CollectionApi(restored).get("/faces", headers=headers).is_success)
        assert list_face_ids(restored) == list_face_ids(api)


def test_damaged_journal_stops_the_restore(api, settings, open_restored, tmp_path):
    create_backup(settings, tmp_path / "backup")
    settings.journal_dir.mkdir()
    (settings.journal_dir / "a.erasure").write_text("{")
    with pytest.raises(SetupError, match=r"a\.erasure"):
        open_restored("restored")
    with open_restored("restored", ignore_journal=True) as restored:
        assert_status(restored.get("/v1/collections"))
