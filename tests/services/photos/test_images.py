"""Uploading, reading and updating photos and faces."""

import hashlib
import io
import json

import pytest
from PIL import Image

from facesearch.store.schema import pending_blobs
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    make_file_parts,
    make_group_photo,
)


def make_blank_photo():
    buffer = io.BytesIO()
    Image.new("RGB", (200, 200), "white").save(buffer, "PNG")
    return buffer.getvalue()


def test_upload_preserves_order_and_rejects_only_the_invalid_file(album, photos_by_person):
    photo = photos_by_person[0][0]
    images = album.add_photos(
        [photo, b"not a photo", make_blank_photo(), photo], label=["ann", "", "bo", ""]
    )
    assert [image["status"] for image in images] == ["added", "rejected", "added", "duplicate"]
    assert images[0]["faces"][0]["label"] == "ann"
    assert images[1]["error"]["code"] == "not_an_image"
    assert (images[2]["faces"], images[2]["not_applied"]) == ([], ["label"])
    assert images[3]["id"] == images[0]["id"]
    collection = assert_status(album.get())
    assert (collection["image_count"], collection["face_count"]) == (2, 1)
    assert len(list(album.client.container.blobs.list())) == 3


def test_upload_leaves_no_unwritten_key_in_pending_blobs(album, photos_by_person):
    album.add_photos(photos_by_person[0][:1])
    album.add_photos([photos_by_person[0][0], b"not a photo", make_blank_photo()])
    with album.client.container.database.connect() as connection:
        assert connection.execute(pending_blobs.select()).all() == []


def test_upload_fails_if_every_file_is_invalid(album):
    reply = assert_error_response(
        album.post("/images", files=make_file_parts("files", [b"x", b""])), 422, "not_an_image"
    )
    assert [image["status"] for image in reply["images"]] == ["rejected", "rejected"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"label": ["a", "b", "c"]}, "wrong_count"),
        ({"metadata": "[1]"}, "invalid_request"),
        ({"metadata": '{"a": NaN}'}, "invalid_request"),
        ({"taken_at": "31/05/2024"}, "invalid_request"),
        ({"label": "a\0b"}, "invalid_request"),
    ],
)
def test_upload_with_invalid_attributes_adds_nothing(album, photos_by_person, fields, code):
    assert_error_response(
        album.post("/images", files=make_file_parts("files", photos_by_person[0][:2]), data=fields),
        422,
        code,
    )
    assert assert_status(album.get())["image_count"] == 0


def test_duplicate_sets_missing_attributes_and_reports_conflicts(album, photos_by_person):
    photo = photos_by_person[0][:1]
    album.add_photos(photo, external_id="first", metadata=json.dumps({"a": 1}))
    metadata = json.dumps({"a": 2, "b": 3})
    (duplicate,) = album.add_photos(photo, label="ann", external_id="second", metadata=metadata)
    assert sorted(duplicate["not_applied"]) == ["external_id", "metadata.a"]
    stored_image = assert_status(album.get(f"/images/{duplicate['id']}"))
    assert (stored_image["external_id"], stored_image["metadata"]) == ("first", {"a": 1, "b": 3})
    assert [face["label"] for face in stored_image["faces"]] == ["ann"]


def test_label_is_not_applied_without_a_clear_face(album, photos_by_person):
    (image,) = album.add_photos(
        [make_group_photo(*(photos[0] for photos in photos_by_person[:3]))], label="ann"
    )
    assert [face["label"] for face in image["faces"]] == [None, None, None]
    assert image["not_applied"] == ["label"]
    assert 160 < image["faces"][0]["box"]["x"] < 320


def test_download_returns_the_original_bytes_with_an_image_content_type(album, photos_by_person):
    data = photos_by_person[0][0].read_bytes()
    name = "写真 <b>é;.html"
    (image,) = assert_status(album.post("/images", files={"files": (name, data, "text/html")}))[
        "images"
    ]
    assert image["filename"] == name
    original = album.get(f"/images/{image['id']}/file")
    assert original.content == data
    assert original.headers["content-type"].startswith("image/")
    assert original.headers["x-content-type-options"] == "nosniff"
    thumbnail = album.get(f"/faces/{image['faces'][0]['id']}/thumbnail")
    assert Image.open(io.BytesIO(thumbnail.content)).format == "JPEG"


def test_keep_originals_false_stores_only_thumbnails(api, photos_by_person):
    collection = CollectionApi.create(api, keep_originals=False)
    (image,) = collection.add_photos(photos_by_person[0][:1])
    assert image["image_url"] is None
    assert_error_response(collection.get(f"/images/{image['id']}/file"), 404, "picture_not_stored")
    assert len(list(api.container.blobs.list())) == 1


def test_patch_updates_only_the_given_fields(album, photos_by_person):
    (image,) = album.add_photos(
        photos_by_person[0][:1], external_id="unchanged", taken_at="2020-01-02"
    )
    updated_image = assert_status(
        album.patch(f"/images/{image['id']}", json={"label": "ann", "taken_at": None})
    )
    assert (updated_image["external_id"], updated_image["taken_at"]) == ("unchanged", None)
    face_url = f"/faces/{image['faces'][0]['id']}"
    assert assert_status(album.get(face_url))["label"] == "ann"
    assert_status(album.patch(face_url, json={"label": None}))
    assert assert_status(album.get(face_url))["label"] is None


def test_list_is_paginated_and_lookup_finds_existing_digests(album, photos_by_person):
    image_ids = [image["id"] for image in album.add_photos(photos_by_person[0][:5])]
    first_page = assert_status(album.get("/images?limit=3"))
    second_page = assert_status(album.get(f"/images?limit=3&cursor={first_page['next_cursor']}"))
    assert [image["id"] for image in first_page["images"] + second_page["images"]] == image_ids
    assert second_page["next_cursor"] is None
    digests = [hashlib.sha256(photo.read_bytes()).hexdigest() for photo in photos_by_person[0][4:6]]
    existing_images = assert_status(album.post("/images/lookup", json={"sha256": digests}))[
        "images"
    ]
    assert [image["id"] for image in existing_images] == image_ids[4:]


def test_ids_are_never_reused(album, photos_by_person):
    (first,) = album.add_photos(photos_by_person[0][:1])
    assert_status(album.delete(f"/images/{first['id']}"), 204)
    (second,) = album.add_photos(photos_by_person[0][:1])
    assert second["id"] > first["id"]
    assert second["faces"][0]["id"] > first["faces"][0]["id"]


def test_label_is_not_applied_after_the_main_face_is_deleted(album, photos_by_person):
    group_photo = make_group_photo(photos_by_person[4][0], photos_by_person[5][0])
    (image,) = album.add_photos([group_photo], label="ann", metadata='{"a": 1}')
    assert_status(album.delete(f"/faces/{image['faces'][0]['id']}"), 204)
    (duplicate,) = album.add_photos([group_photo], label="ann")
    assert (duplicate["not_applied"], duplicate["faces"][0]["label"]) == (["label"], None)
    assert_error_response(
        album.patch(f"/images/{image['id']}", json={"label": "ann"}), 409, "no_face"
    )
    assert (
        assert_status(album.patch(f"/images/{image['id']}", json={"metadata": None}))["metadata"]
        == {}
    )


def test_filename_preserves_quotation_marks(album, photos_by_person):
    upload = {"files": ('the "best".pgm', photos_by_person[0][0].read_bytes())}
    assert (
        assert_status(album.post("/images", files=upload))["images"][0]["filename"]
        == 'the "best".pgm'
    )
