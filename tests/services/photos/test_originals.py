"""Photos that were added while `keep_originals` was false."""

from facesearch.store.repositories import images
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    wait_for_job,
)


def test_uploading_again_stores_the_missing_original(api, settings, photos_by_person):
    album, photo = CollectionApi.create(api, keep_originals=False), photos_by_person[0][0]
    (first,) = album.add_photos([photo])
    assert album.add_photos([photo])[0]["image_url"] is None

    assert_status(album.patch(json={"keep_originals": True}))
    for duplicate in album.add_photos([photo, photo]):
        assert (duplicate["status"], duplicate["id"]) == ("duplicate", first["id"])
        assert api.get(duplicate["image_url"]).content == photo.read_bytes()
    assert len(list(api.container.blobs.list())) == 2
    assert not find_inconsistencies(settings)


def test_uploading_again_does_not_restore_an_erased_original(api, album, photos_by_person):
    (image,) = album.add_photos(photos_by_person[0][:1])
    with api.container.database.begin_write() as connection:
        # The state in which migration 0002 leaves a shared photo erased by release 0.1.0.
        erased_state = {"original_key": None, "original_erased": True}
        images.update_image(connection, images.find_image(connection, image["id"]), erased_state)
    assert album.add_photos(photos_by_person[0][:1])[0]["image_url"] is None
    job = wait_for_job(api, album.post("/encodings", json={}))
    assert job["result"]["thumbnail_face_count"] == 1


def test_reencoding_is_rejected_until_every_original_is_stored(api, photos_by_person):
    album = CollectionApi.create(api, keep_originals=False)
    (image,) = album.add_photos(photos_by_person[0][:1])
    assert_status(album.patch(json={"keep_originals": True}))
    error = assert_error_response(album.post("/encodings", json={}), 409, "no_originals")
    assert error["image_ids"] == [image["id"]]

    album.add_photos(photos_by_person[0][:1])
    assert (
        wait_for_job(api, album.post("/encodings", json={}))["result"]["thumbnail_face_count"] == 0
    )


def test_reencoding_fails_if_an_original_file_is_missing(api, album, photos_by_person):
    (image,) = album.add_photos(photos_by_person[0][:1])
    with api.container.database.connect() as connection:
        api.container.blobs.delete([images.find_image(connection, image["id"]).original_key])
    job = wait_for_job(api, album.post("/encodings", json={}), "failed")
    assert job["error"]["code"] == "blob_missing"
