"""Browser tests of guest links, API keys and retention on the Settings page."""

from datetime import UTC, datetime
from urllib.parse import parse_qs

import cv2
import pytest
from playwright.sync_api import expect

from harness.browser import click_button, sign_in
from harness.serving import assert_status, make_auth_headers, make_file_parts


@pytest.fixture
def page(page):
    """Use a time zone with a UTC offset, so that a missing conversion fails."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
    return page


def test_guest_link_is_copied_scanned_and_revoked(page, server, photo_collection, photos_by_person):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    sign_in(page, f"{photo_collection.name}/settings")
    click_button(page, "New guest link")
    expect(page.get_by_text("Guests cannot open a link to 127.0.0.1")).to_be_visible()
    page.get_by_label("Expires").fill("2099-06-01T09:00")
    click_button(page, "Create")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save QR code").click()
    link, *_ = cv2.QRCodeDetectorAruco().detectAndDecode(cv2.imread(str(download.value.path())))
    click_button(page, "Copy")
    expect(page.get_by_text("Copied.")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == link

    url, fragment = link.split("#")
    parameters = parse_qs(fragment)
    assert (url, parameters["collection"]) == (f"{server.url}/find", [photo_collection.name])
    key = assert_status(server.client.get("/v1/keys"))["keys"][-1]
    assert (key["scope"], key["collections"]) == ("find", [photo_collection.name])
    assert datetime.fromisoformat(key["expires_at"]) == datetime(2099, 6, 1, tzinfo=UTC)

    def search_as_guest():
        files = make_file_parts("examples", photos_by_person[0][:1])
        headers = make_auth_headers(parameters["key"][0])
        return photo_collection.post("/search", files=files, headers=headers)

    assert assert_status(search_as_guest())["results"]
    click_button(page, "Close")
    page.get_by_label("Guest links").get_by_role("button", name="Revoke").click()
    click_button(page, "Revoke")
    expect(page.get_by_label("Guest links").get_by_role("listitem")).to_have_count(0)
    assert_status(search_as_guest(), 401)


def test_retention_needs_confirmation_and_new_key_is_limited(page, server, create_collection):
    collection = create_collection()
    sign_in(page, f"{collection.name}/settings")
    page.get_by_label("Keep previews").check()
    page.get_by_label("Retention in days").fill("30")
    page.get_by_label("Collection expiry").fill("2001-06-01T09:00")
    click_button(page, "Save")
    expect(page.get_by_text("The expiry is in the past")).to_be_visible()
    page.get_by_label("Collection expiry").fill("2099-06-01T09:00")
    click_button(page, "Save")
    expect(page.locator("dialog")).to_contain_text("permanently deleted now")
    assert assert_status(collection.get())["retention_days"] is None
    click_button(page, "Save")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.get_by_label("Collection expiry")).to_have_value("2099-06-01T09:00")

    page.get_by_label("Retention in days").fill("")
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        click_button(page, "Save")
    settings = assert_status(collection.get())
    assert (settings["keep_previews"], settings["retention_days"]) == (True, None)
    assert datetime.fromisoformat(settings["expires_at"]) == datetime(2099, 6, 1, tzinfo=UTC)

    click_button(page, "New key")
    page.get_by_label("Name", exact=True).fill("Picture desk")
    click_button(page, "Create")
    headers = make_auth_headers(page.get_by_label("Key", exact=True).input_value())
    key = assert_status(server.client.get("/v1/keys/current", headers=headers))
    assert (key["scope"], key["collections"]) == ("search", [collection.name])
    expect(page.get_by_label("API keys")).to_contain_text("Picture desk")
