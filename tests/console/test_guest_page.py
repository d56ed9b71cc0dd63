import io
import zipfile

import pytest
from PIL import Image
from playwright.sync_api import expect

from harness.browser import choose_files, click_button, wait_for_image
from harness.serving import assert_status, make_group_photo


@pytest.fixture
def guest_key(server, photo_collection):
    body = {"scope": "find", "collections": [photo_collection.name]}
    key = assert_status(server.client.post("/v1/keys", json=body), 201)
    return key | {"link": f"/find#key={key['key']}&collection={photo_collection.name}"}


def choose_selfie(page, content):
    choose_files(page, "Choose a photo", {"name": "a", "mimeType": "image/png", "buffer": content})


def test_guest_finds_and_downloads_their_photos(page, server, guest_key, photos_by_person):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(guest_key["link"])
    expect(page.get_by_text("It is not stored.")).to_be_visible()

    choose_selfie(page, make_group_photo(photos_by_person[0][0], photos_by_person[1][0]))
    expect(page.get_by_role("alert")).to_contain_text("several people")
    choose_selfie(page, b"not a photo")
    expect(page.get_by_role("alert")).to_contain_text("cannot be read as a photo")
    choose_selfie(page, make_group_photo(photos_by_person[1][0]))
    expect(page.get_by_role("status")).to_have_text("3 photos of you")
    first_photo = page.get_by_alt_text("Photo 1")
    wait_for_image(page, first_photo)
    expect(first_photo).to_be_in_viewport(ratio=1)

    with page.expect_download() as download:
        page.get_by_role("button", name="Download", exact=True).first.click()
    assert Image.open(download.value.path()).size == (92, 112)
    page.clock.set_fixed_time("2100-01-01")  # The links count as expired, so the page renews them.
    with page.expect_download() as download:
        click_button(page, "Download all")
    with zipfile.ZipFile(download.value.path()) as archive:
        sizes = [Image.open(io.BytesIO(archive.read(name))).size for name in archive.namelist()]
    assert sizes == [(92, 112)] * 3

    assert sum(request.url.endswith("/search") for request in requests) == 4
    visible_text = [f"{request.url} {request.headers.get('referer')}" for request in requests]
    assert guest_key["key"] not in "".join([*visible_text, server.log.read_text()])


def test_failed_zip_download_is_explained_on_the_page(page, server, guest_key, photos_by_person):
    page.goto(guest_key["link"])
    choose_selfie(page, make_group_photo(photos_by_person[1][0]))
    expect(page.get_by_role("status")).to_have_text("3 photos of you")
    page.route("**/pictures/zip", lambda route: route.abort("connectionrefused"), times=1)
    click_button(page, "Download all")
    expect(page.get_by_role("alert")).to_contain_text("The download failed")
    assert_status(server.client.delete(f"/v1/keys/{guest_key['id']}"), 204)
    click_button(page, "Download all")
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")
    assert page.url.endswith(guest_key["link"])


def test_incomplete_or_revoked_link_is_explained(page, server, guest_key):
    page.goto("/find")
    expect(page.get_by_role("alert")).to_contain_text("incomplete")
    assert_status(server.client.delete(f"/v1/keys/{guest_key['id']}"), 204)
    page.goto(guest_key["link"])
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")
    expect(page.get_by_role("button", name="Take a selfie")).to_be_hidden()
