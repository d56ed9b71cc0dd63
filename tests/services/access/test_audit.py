"""What the audit log records, and which entries a key may read."""

from datetime import timedelta

from facesearch.services.access import audit
from facesearch.store.db.columns import get_utc_now
from facesearch.store.repositories.keys import ApiKey
from harness.serving import CollectionApi, assert_status, make_auth_headers, make_file_parts


def create_limited_key_headers(api, *collection_names):
    body = {"scope": "admin", "collections": collection_names}
    return make_auth_headers(assert_status(api.post("/v1/keys", json=body), 201)["key"])


def list_actions(api, headers=None):
    entries = assert_status(api.get("/v1/audit", headers=headers))["entries"]
    return [(entry["collection"], entry["action"]) for entry in entries if entry["collection"]]


def test_limited_key_cannot_read_entries_of_deleted_collection_with_same_name(api):
    gala, other = (CollectionApi.create(api, name, dimension=4) for name in ("gala", "other"))
    assert gala.get("/vectors").is_success
    assert other.get("/vectors").is_success
    assert_status(gala.delete(), 204)
    headers = create_limited_key_headers(api, "gala", "other")
    assert list_actions(api, headers) == [("other", "export")]

    CollectionApi.create(api, "gala", dimension=4)
    assert list_actions(api, headers) == [("other", "export")]
    assert gala.get("/vectors").is_success
    assert list_actions(api, headers) == [("other", "export"), ("gala", "export")]
    assert len(list_actions(api)) == 4


def test_limited_key_cannot_read_entry_that_another_server_flushes_after_deletion(api):
    gala = CollectionApi.create(api, "gala", dimension=4)
    other_server_log = audit.AuditLog(api.container.database, api.container.group)
    other_server_log.buffer_action(ApiKey(None, "earlier", "admin"), "search", "gala")
    assert_status(gala.delete(), 204)
    CollectionApi.create(api, "gala", dimension=4)
    other_server_log.flush()

    assert list_actions(api) == [("gala", "delete_collection"), ("gala", "search")]
    assert list_actions(api, create_limited_key_headers(api, "gala")) == []


def test_limited_key_cannot_read_earlier_entries_with_later_timestamps(api, monkeypatch):
    gala = CollectionApi.create(api, "gala", dimension=4)
    monkeypatch.setattr(audit, "get_utc_now", lambda: get_utc_now() + timedelta(hours=1))
    assert gala.get("/vectors").is_success
    assert_status(gala.delete(), 204)
    CollectionApi.create(api, "gala", dimension=4)

    assert list_actions(api, create_limited_key_headers(api, "gala")) == []


def test_entries_record_key_and_action_but_no_filename_or_label(api, album, photos_by_person):
    (image,) = album.add_photos(photos_by_person[0][:1], label="a secret name")
    key = assert_status(api.post("/v1/keys", json={"name": "write", "scope": "write"}), 201)
    writer_headers = make_auth_headers(key["key"])
    album.post(
        "/search",
        files=make_file_parts("examples", photos_by_person[0][1:2]),
        headers=writer_headers,
    )
    api.container.audit.flush()
    album.get("/vectors")
    album.delete(f"/images/{image['id']}", headers=writer_headers)

    response = api.get("/v1/audit")
    assert [
        (entry["key_name"], entry["action"]) for entry in assert_status(response)["entries"]
    ] == [
        ("FACESEARCH_API_KEY", "create_key"),
        ("write", "search"),
        ("FACESEARCH_API_KEY", "export"),
        ("write", "delete_image"),
    ]
    assert ".pgm" not in response.text
    assert "secret" not in response.text
