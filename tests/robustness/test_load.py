from contextlib import ExitStack

from facesearch.api.middleware.limits import MAX_CONCURRENT_REQUESTS
from harness.serving import (
    assert_error_response,
    assert_status,
    begin_request,
    make_auth_headers,
    wait_until,
)
from scripts.soak.load import run_load_test


def test_mixed_workload_causes_no_errors(server):
    statuses, _ = run_load_test(server, seconds=4, seed=0)
    # A 404 is a thumbnail that another client has just deleted.
    assert {status for status, _ in statuses} <= {200, 201, 202, 204, 404}, statuses
    assert statuses[200, ""] > 0


def test_upload_concurrency_limit_returns_429_and_allows_searches(server, album, photos_by_person):
    with ExitStack() as stack:
        for _ in range(MAX_CONCURRENT_REQUESTS["upload"]):
            stack.enter_context(begin_request(server, f"{album.url}/images", length=1000))
        # An empty upload gets 422 for as long as a slot is free.
        response = wait_until(
            lambda: (response := album.post("/images")).status_code != 422 and response
        )
        assert_error_response(response, 429, "busy")
        assert response.headers["Retry-After"] == "1"
        assert album.search_by_photos(photos_by_person[0][:1]) == []
    wait_until(lambda: album.post("/images").status_code == 422)
    assert assert_status(album.get())["image_count"] == 0


def test_find_keys_cannot_use_every_slot(server, album, photos_by_person):
    find_keys = [
        assert_status(server.client.post("/v1/keys", json={"scope": "find"}), 201) for _ in range(4)
    ]
    with ExitStack() as stack:
        for index in range(MAX_CONCURRENT_REQUESTS["other"]):
            key = find_keys[index % 3]["key"]
            stack.enter_context(begin_request(server, f"{album.url}/search", 1000, key))
        late_headers = make_auth_headers(find_keys[3]["key"])
        wait_until(
            lambda: album.post("/search", headers=late_headers).json()["code"] == "busy",
            interval_seconds=0.5,
        )
        assert album.search_by_photos(photos_by_person[0][:1]) == []
