"""The job that adds the faces that an earlier detection missed."""

import pytest

from facesearch.services.rebuild import redetection
from facesearch.services.rebuild.missed_faces import MissedFaceFinder
from facesearch.vision.pack import Pack
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    list_all_items,
    make_file_parts,
    make_group_photo,
    wait_for_job,
)

sqlite_only = pytest.mark.parametrize("backend", [None])


@pytest.fixture
def collection(api, photos_by_person):
    """Return a collection of three photos of two people each, with only the left faces stored."""
    collection = CollectionApi.create(api)
    detect_faces = Pack.detect_faces
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Pack,
            "detect_faces",
            lambda pack, photo: [face for face in detect_faces(pack, photo) if face.box.x < 160],
        )
        pairs = [(photos_by_person[n][0], photos_by_person[n + 1][0]) for n in (0, 2, 4)]
        collection.photos = [
            collection.add_photos([make_group_photo(*pair)], label=f"left {index}")[0]
            for index, pair in enumerate(pairs)
        ]
    return collection


def run_job(collection, state="done", **body):
    return wait_for_job(collection.client, collection.post("/detections", json=body), state)


def list_face_ids(collection):
    photos = list_all_items(collection.client, collection.url + "/images")
    return [[face["id"] for face in photo["faces"]] for photo in photos]


def count_faces(collection):
    return [len(face_ids) for face_ids in list_face_ids(collection)]


def erase_person(collection, photo, **fields):
    files = make_file_parts("examples", [photo])
    assert_status(collection.post("/erasures", files=files, data={"dry_run": False, **fields}))


def test_missed_faces_are_added_once_after_the_stored_ones(collection, photos_by_person, settings):
    old_ids = list_face_ids(collection)

    result = run_job(collection)["result"]

    assert (result["added_face_count"], result["changed_image_count"]) == (3, 3)
    new_ids = list_face_ids(collection)
    assert [face_ids[:1] for face_ids in new_ids] == old_ids
    faces = list_all_items(collection.client, collection.url + "/faces")
    assert [face["label"] for face in faces] == ["left 0", "left 1", "left 2", None, None, None]
    hits = collection.search_by_photos([photos_by_person[3][0]])
    assert hits[0]["face_id"] == new_ids[1][1]
    assert run_job(collection)["result"]["added_face_count"] == 0
    assert find_inconsistencies(settings) == []


@sqlite_only
@pytest.mark.parametrize("is_concurrent", [False, True])
def test_deleted_face_does_not_return(collection, monkeypatch, is_concurrent):
    photo = collection.photos[1]
    find_missed_faces = MissedFaceFinder.find_missed_faces

    def delete_face():
        collection.delete(f"/faces/{photo['faces'][0]['id']}")

    def find_and_delete(finder, state, screen, source, stored_faces):
        if source.id == photo["id"]:
            delete_face()
        return find_missed_faces(finder, state, screen, source, stored_faces)

    if is_concurrent:
        monkeypatch.setattr(MissedFaceFinder, "find_missed_faces", find_and_delete)
    else:
        delete_face()

    skipped = run_job(collection)["result"]["skipped"]

    assert skipped["deleted_faces"] == {"count": 1, "image_ids": [photo["id"]]}
    assert count_faces(collection) == [2, 0, 2]


@sqlite_only
def test_blocked_person_is_not_added(collection, photos_by_person):
    erase_person(collection, photos_by_person[3][0], block_uploads=True)

    skipped = run_job(collection)["result"]["skipped"]

    assert skipped["blocked_person"]["image_ids"] == [collection.photos[1]["id"]]
    assert count_faces(collection) == [2, 1, 2]


def test_erasure_without_block_requires_consent(collection, photos_by_person):
    erase_person(collection, photos_by_person[0][0])

    assert_error_response(collection.post("/detections"), 409, "unblocked_erasures")
    assert run_job(collection, ignore_erasures=True)["result"]["added_face_count"] == 2


@sqlite_only
@pytest.mark.parametrize(
    ("action", "state", "expected_counts"),
    [("cancel", "cancelled", [2, 1, 1]), ("erase", "failed", [2, 1, 1])],
)
def test_stopped_job_keeps_its_commits(
    api, collection, photos_by_person, monkeypatch, action, state, expected_counts
):
    monkeypatch.setattr(redetection, "_PHOTO_BATCH_SIZE", 1)
    find_missed_faces = MissedFaceFinder.find_missed_faces

    def stop_at_second_photo(finder, collection_state, screen, source, stored_faces):
        if source.id == collection.photos[1]["id"] and action == "cancel":
            api.delete(f"/v1/jobs/{assert_status(api.get('/v1/jobs'))['jobs'][0]['id']}")
        elif source.id == collection.photos[1]["id"]:
            erase_person(collection, photos_by_person[5][0])
        return find_missed_faces(finder, collection_state, screen, source, stored_faces)

    monkeypatch.setattr(MissedFaceFinder, "find_missed_faces", stop_at_second_photo)

    job = run_job(collection, state)

    assert (job["done"], job["total"]) == (1, 3)
    assert count_faces(collection) == expected_counts


@sqlite_only
def test_photo_without_original_is_reported(api, photos_by_person):
    collection = CollectionApi.create(api, keep_originals=False)
    (photo,) = collection.add_photos([photos_by_person[0][0]])
    assert run_job(collection)["result"]["skipped"]["no_original"]["image_ids"] == [photo["id"]]
