"""Downloads of full-size photos are in the audit log."""

from harness.serving import assert_status, make_auth_headers, make_file_parts


def test_downloads_are_recorded_with_the_key_that_allowed_them(api, album, photos_by_person):
    first, second = album.add_photos(photos_by_person[0][:2])
    key = assert_status(api.post("/v1/keys", json={"name": "guest", "scope": "find"}), 201)
    selfies = make_file_parts("examples", photos_by_person[0][:2])
    response = album.post("/search", files=selfies, headers=make_auth_headers(key["key"]))
    result = assert_status(response)["results"][0]

    assert album.get(f"/images/{first['id']}/file").is_success
    for url in (
        second["image_url"],
        *(result[f"{k}_url"] for k in ("image", "thumbnail", "preview")),
    ):
        assert api.get(url).is_success
    assert api.post(
        "/pictures/zip", data={"url": [first["image_url"], second["image_url"]]}
    ).is_success
    assert api.get(f"{first['image_url']}0").status_code == 403
    assert_status(album.delete(f"/images/{second['id']}"), 204)
    assert api.get(second["image_url"]).status_code == 404

    entries = assert_status(api.get("/v1/audit"))["entries"]
    downloads = [entry for entry in entries if entry["action"].startswith("download")]
    assert {entry["collection"] for entry in downloads} == {album.name}
    assert [(entry["key_id"], entry["action"], entry["details"]) for entry in downloads] == [
        (None, "download", {"image_id": first["id"], "via": "key"}),
        (None, "download", {"image_id": second["id"], "via": "link"}),
        (key["id"], "download_sanitized", {"image_id": result["image_id"], "via": "link"}),
        (None, "download", {"image_id": first["id"], "via": "zip"}),
        (None, "download", {"image_id": second["id"], "via": "zip"}),
    ]
