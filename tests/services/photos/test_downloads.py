import io
import tracemalloc
import zipfile

import pytest
from PIL import Image

from facesearch.formats.zip_stream import iter_zip_chunks
from harness.serving import assert_error_response, assert_status, make_auth_headers, make_file_parts


@pytest.fixture
def backend():
    """Use SQLite only, since downloads have no SQL of their own."""


def download_zip(api, urls):
    return api.post("/pictures/zip", data={"url": urls}, headers={"Authorization": ""})


def read_zip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_zip_has_each_stored_original_once(api, album, photos_by_person):
    paths = [photos[0] for photos in photos_by_person[:3]]
    images = album.add_photos(paths)
    urls = [image["image_url"] for image in images]
    assert_status(album.delete(f"/images/{images[1]['id']}"), 204)
    response = download_zip(api, [*urls, f"https://example.com{urls[0]}"])
    assert response.headers["content-type"] == "application/zip"
    expected = {"1.pgm": paths[0].read_bytes(), "1 (2).pgm": paths[2].read_bytes()}
    assert read_zip(response.content) == expected
    assert_error_response(download_zip(api, [urls[1]]), 404, "picture_not_stored")


def test_find_key_downloads_sanitized_copies_until_it_is_revoked(api, album, photos_by_person):
    album.add_photos(photos_by_person[0][:3])
    key = assert_status(api.post("/v1/keys", json={"scope": "find"}), 201)
    selfie = make_file_parts("examples", photos_by_person[0][:3])
    response = album.post("/search", files=selfie, headers=make_auth_headers(key["key"]))
    results = assert_status(response)["results"]
    urls = [result["image_url"] for result in results]
    files = read_zip(download_zip(api, urls).content)
    assert set(files) == {f"photo-{result['image_id']}.png" for result in results}
    assert [Image.open(io.BytesIO(data)).size for data in files.values()] == [(92, 112)] * 3

    original_url = urls[0].replace("/sanitized/", "/images/")
    assert_error_response(download_zip(api, [urls[0], original_url]), 403, "bad_signature")
    assert_status(api.delete(f"/v1/keys/{key['id']}"), 204)
    assert_error_response(download_zip(api, urls), 403, "link_expired")


@pytest.mark.parametrize("urls", [[], ["photo.jpg"], ["/pictures/images/x?expires=1"]])
def test_missing_or_malformed_url_is_rejected(api, urls):
    assert (
        "`url`" in assert_error_response(download_zip(api, urls), 422, "invalid_request")["detail"]
    )


def test_oversized_request_is_rejected(api):
    assert_error_response(download_zip(api, ["x" * 1000] * 5000), 413, "request_too_large")


def test_entry_names_are_portable_unique_and_have_no_directory():
    paths = ["../../a.jpg", "C:\\x\\A.JPG", "b/..", 'q?"\n.png', "é" * 300 + ".jpg", ".hidden.jpg"]
    paths += ["con.jpg", "a\u202egpj.exe"]
    files = read_zip(b"".join(iter_zip_chunks((path, b"data") for path in paths)))
    expected = ["a.jpg", "A (2).JPG", "photo", "q___.png", "é" * 100 + ".jpg", "hidden.jpg"]
    expected += ["_con.jpg", "a_gpj.exe"]
    assert list(files) == expected


def test_memory_does_not_grow_with_the_zip():
    tracemalloc.start()
    size = sum(map(len, iter_zip_chunks((f"{n}.jpg", bytes(1 << 20)) for n in range(100))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size > 100 << 20
    assert peak < 8 << 20
