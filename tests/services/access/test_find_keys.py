"""A `find` key may only search by photo, at a limited rate, and gets no labels or metadata."""

import io
import json

import pytest
from PIL import ExifTags, Image

from harness.serving import assert_error_response, assert_status, make_auth_headers, make_file_parts

NAME = "AnnPrivate"


def create_find_secret(api, **fields):
    return assert_status(api.post("/v1/keys", json={"scope": "find", **fields}), 201)["key"]


@pytest.fixture
def find_key_search(api, album, photos_by_person):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = NAME
    exif[ExifTags.Base.DateTime] = "2024:05:31 14:30:00"
    jpeg = io.BytesIO()
    Image.open(photos_by_person[4][1]).rotate(90, expand=True).save(
        jpeg, "JPEG", exif=exif, comment=NAME
    )
    details = {
        "label": NAME,
        "external_id": "order-7",
        "metadata": json.dumps({"caption": NAME, "event": "gala"}),
    }
    assert_status(
        album.post(
            "/images", files={"files": (f"{NAME}/{NAME}.jpg", jpeg.getvalue())}, data=details
        )
    )
    find_headers = make_auth_headers(create_find_secret(api))

    def search():
        selfie = make_file_parts("examples", photos_by_person[4][1:2])
        return album.post("/search", files=selfie, headers=find_headers)

    return search


def test_result_and_linked_images_have_no_private_fields(
    api, album, photos_by_person, find_key_search
):
    response = find_key_search()
    (result,) = assert_status(response)["results"]
    assert NAME not in response.text
    assert (result["taken_at"], result["metadata"], result["external_id"]) == (None, {}, "order-7")
    for field in ("image_url", "preview_url", "thumbnail_url"):
        picture = api.get(result[field], headers=make_auth_headers(""))
        assert NAME.encode() not in picture.content
        assert NAME not in str(picture.headers.raw)
        image = Image.open(io.BytesIO(picture.content))
        assert not image.getexif()
        assert image.size == ((160, 160) if field == "thumbnail_url" else (92, 112))
    assert_error_response(
        api.get(result["image_url"].replace("sanitized", "images")), 403, "bad_signature"
    )

    (full_result,) = album.search_by_photos(photos_by_person[4][1:2])
    assert (full_result["label"], full_result["image_id"]) == (NAME, result["image_id"])
    assert NAME.encode() in api.get(full_result["image_url"]).content


def test_find_key_allows_only_search_for_matches_by_photo(api, album, photos_by_person):
    album.add_photos(photos_by_person[4][1:4] + photos_by_person[5][:3])
    find_headers = make_auth_headers(create_find_secret(api, collections=["album"]))
    selfie = make_file_parts("examples", photos_by_person[4][:1])

    results = assert_status(album.post("/search", files=selfie, headers=find_headers))["results"]
    assert len(results) == 3
    assert api.get(results[0]["image_url"], headers=make_auth_headers("")).status_code == 200
    for fields in ({"matches_only": False}, {"face_ids": 1}, {"exhaustive": True}):
        response = album.post("/search", files=selfie, data=fields, headers=find_headers)
        assert_error_response(response, 403, "scope_too_small")


def test_find_key_is_rate_limited(api, album):
    find_headers = make_auth_headers(create_find_secret(api))
    responses = [album.post("/search", data={"k": 1}, headers=find_headers) for _ in range(90)]
    assert {response.status_code for response in responses[:60]} == {422}
    rejections = [response for response in responses if response.status_code == 429]
    assert int(rejections[0].headers["Retry-After"]) >= 1
