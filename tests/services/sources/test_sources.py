"""Tests the source routes on both databases. tests/cli/test_sync.py tests their use."""

import io

from PIL import Image

from harness.serving import CollectionApi, assert_error_response, assert_status


def upload_file(collection, key, photo, comment=b""):
    buffer = io.BytesIO()
    Image.open(photo).save(buffer, "JPEG", comment=comment)
    request = {"files": {"files": (f"{key}.jpg", buffer.getvalue())}}
    response = collection.post("/sources/1/images", data={"key": key, "stamp": "1"}, **request)
    return assert_status(response)["images"][0]


def test_files_are_recorded_paged_moved_and_deleted(api, album, photos_by_person):
    photos = [person_photos[0] for person_photos in photos_by_person[:3]]
    moved_id, removed_id, present_id = (
        upload_file(album, key, photo)["id"] for key, photo in zip("abc", photos, strict=True)
    )
    first_page = assert_status(album.get("/sources/1/files?limit=2"))
    last_page = assert_status(album.get(f"/sources/1/files?cursor={first_page['next_cursor']}"))
    assert (first_page["keys"], last_page["keys"]) == (["a", "b"], ["c"])

    missing_files = [{"key": key, "status": "missing"} for key in "ab"]
    assert_status(album.post("/sources/1/files", json={"files": missing_files}))
    edited = upload_file(album, "d", photos[0], b"edited")
    assert (edited["id"], edited["status"], edited["updated"]) == (moved_id, "duplicate", True)

    images = [{"id": moved_id, "paths": ["d.jpg"]}, {"id": removed_id}, {"id": present_id}]
    expected = {
        "deleted": {str(removed_id): "b.jpg"},
        "moved": {str(moved_id): "d.jpg"},
        "kept": {},
    }
    for dry_run, image_count in ((True, 3), (False, 2)):
        response = album.post("/sources/1/sync", json={"images": images, "dry_run": dry_run})
        assert assert_status(response) == expected
        assert assert_status(album.get())["image_count"] == image_count
    assert assert_status(album.get("/sources/1/files"))["keys"] == ["c", "d"]
    # Two originals and two thumbnails remain, without the replaced original.
    assert sum(key[0].isdigit() for key in api.container.blobs.list()) == 4

    other = CollectionApi.create(api, "other")
    foreign_file = {"key": "c", "status": "stored", "image_id": present_id}
    response = other.post("/sources/1/files", json={"files": [foreign_file]})
    assert assert_status(response)["upload_keys"] == ["c"]
    files, form = {"files": b"content"}, {"key": ["a", "b"], "stamp": "1"}
    assert_error_response(
        other.post("/sources/1/images", files=files, data=form), 422, "wrong_count"
    )
