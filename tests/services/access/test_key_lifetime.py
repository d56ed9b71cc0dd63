"""When a key and its signed links become invalid."""

import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from pydantic import SecretStr

from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    list_all_items,
    make_auth_headers,
    make_file_parts,
    open_api,
)


def create_key(api, scope="search", **fields):
    return assert_status(api.post("/v1/keys", json={"scope": scope, **fields}), 201)


def get_links(api, key):
    (image,) = assert_status(
        api.get("/v1/collections/album/images", headers=make_auth_headers(key["key"]))
    )["images"]
    return [image["image_url"], image["preview_url"], image["faces"][0]["thumbnail_url"]]


def get_statuses(api, links):
    return {api.get(link).status_code for link in links}


def test_deleting_collection_removes_it_from_limited_keys(api):
    gala, other = (CollectionApi.create(api, name, dimension=4) for name in ("gala", "other"))
    gala_headers = make_auth_headers(create_key(api, "admin", collections=["gala"])["key"])
    both_headers = make_auth_headers(create_key(api, collections=["gala", "other"])["key"])
    unlimited_headers = make_auth_headers(create_key(api)["key"])
    assert_status(gala.get(headers=both_headers))
    assert_status(gala.delete(headers=gala_headers), 204)
    CollectionApi.create(api, "gala", dimension=4)

    for headers in (gala_headers, both_headers):
        assert_error_response(gala.get(headers=headers), 403, "collection_not_allowed")
    assert_status(gala.get(headers=unlimited_headers))
    assert_status(other.get(headers=both_headers))
    assert [key["collections"] for key in list_all_items(api, "/v1/keys")] == [[], ["other"], None]
    assert_error_response(other.get(headers=gala_headers), 403, "collection_not_allowed")
    assert_error_response(api.get("/v1/keys", headers=gala_headers), 403, "collection_not_allowed")
    assert_error_response(api.get("/metrics", headers=gala_headers), 403, "scope_too_small")
    assert assert_status(api.get("/v1/collections", headers=gala_headers))["collections"] == []
    assert assert_status(api.get("/v1/audit", headers=gala_headers))["entries"] == []


def test_key_for_future_collection_accesses_only_first_of_that_name(api):
    headers = make_auth_headers(create_key(api, "admin", collections=["gala"])["key"])
    request = {"json": {"name": "gala", "dimension": 4}, "headers": headers}
    assert_status(api.post("/v1/collections", **request), 201)
    assert_status(CollectionApi(api, "gala").delete(headers=headers), 204)
    assert_error_response(api.post("/v1/collections", **request), 403, "collection_not_allowed")


def test_request_in_progress_cannot_access_recreated_collection(api, album, photos_by_person):
    headers = make_auth_headers(create_key(api, "find", collections=["album"])["key"])
    selfie = make_file_parts("examples", photos_by_person[0][:1])
    request = api.build_request("POST", f"{album.url}/search", files=selfie, headers=headers)
    messages = []

    def replace_collection():
        assert_status(album.delete(), 204)
        CollectionApi.create(api, "album")

    async def receive():
        await anyio.to_thread.run_sync(replace_collection)
        return {"type": "http.request", "body": request.read()}

    async def send(message):
        messages.append(message)

    scope = {"type": "http", "method": "POST", "path": request.url.path, "query_string": b""}
    scope["headers"] = [(name.lower(), value) for name, value in request.headers.raw]
    anyio.run(api.app, scope, receive, send)
    assert messages[0]["status"] == 403


def test_revoking_key_invalidates_its_links(api, album, photos_by_person):
    album.add_photos(photos_by_person[0][:1])
    revoked_key, active_key = create_key(api), create_key(api)
    links, active_links = get_links(api, revoked_key), get_links(api, active_key)
    assert get_statuses(api, links) == {200}
    assert_status(api.delete(f"/v1/keys/{revoked_key['id']}"), 204)
    assert (get_statuses(api, links), get_statuses(api, active_links)) == ({403}, {200})
    for key_id in (active_key["id"], 0):
        altered_link = links[0].replace(f"key_id={revoked_key['id']}", f"key_id={key_id}")
        assert_error_response(api.get(altered_link), 403, "bad_signature")


def test_key_and_its_links_expire_at_expires_at(api, album, photos_by_person, monkeypatch):
    album.add_photos(photos_by_person[0][:1])
    expires_at = datetime.now(UTC) + timedelta(minutes=5)
    key = create_key(api, expires_at=expires_at.isoformat())
    assert datetime.fromisoformat(list_all_items(api, "/v1/keys")[0]["expires_at"]) == expires_at
    # The cache must not extend the key past expires_at.
    monkeypatch.setattr(
        "facesearch.services.access.keys.get_utc_now", lambda: expires_at - timedelta.resolution
    )
    links = get_links(api, key)
    assert get_statuses(api, links) == {200}

    monkeypatch.setattr("facesearch.services.access.keys.get_utc_now", lambda: expires_at)
    assert (
        "expired"
        in assert_error_response(
            album.get(headers=make_auth_headers(key["key"])), 401, "invalid_key"
        )["detail"]
    )
    assert get_statuses(api, links) == {403}


@pytest.mark.parametrize("backend", [None])
def test_invalid_expires_at_is_rejected(api):
    for expires_at in (
        "2020-01-01T00:00Z",
        "0001-01-01T00:00+01:00",
        "9999-12-31T23:59-10:00",
        "x",
    ):
        response = api.post("/v1/keys", json={"scope": "find", "expires_at": expires_at})
        assert "expires_at" in assert_error_response(response, 422, "invalid_request")["detail"]


def test_changing_configured_key_invalidates_its_links(settings, packs, photos_by_person):
    with open_api(settings, packs) as api:
        (image,) = CollectionApi.create(api).add_photos(photos_by_person[0][:1])
    for api_key, status in [(settings.api_key, 200), (SecretStr("another"), 403), (None, 403)]:
        with open_api(settings.model_copy(update={"api_key": api_key}), packs) as api:
            assert api.get(image["image_url"]).status_code == status


def test_link_is_valid_for_one_picture_until_it_expires(api, album, photos_by_person, monkeypatch):
    first, second = (image["faces"][0] for image in album.add_photos(photos_by_person[0][:2]))
    link = first["thumbnail_url"]
    assert api.get(link, headers=make_auth_headers("")).status_code == 200
    assert_error_response(
        api.get(link.replace(f"/{first['id']}?", f"/{second['id']}?")), 403, "bad_signature"
    )
    assert_error_response(api.get(link.replace("faces", "images")), 403, "bad_signature")
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert_error_response(api.get(link), 403, "link_expired")
