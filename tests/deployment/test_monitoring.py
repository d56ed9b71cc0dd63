import json
import logging

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from facesearch.api.app import create_app
from facesearch.runtime.logs import JsonFormatter
from facesearch.services.photos.service import PhotoService
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_error_response,
    assert_status,
    make_auth_headers,
)
from harness.synthetic import generate_faces

SEARCH_ROUTE = "/v1/collections/{name}/search/by-example"


def get_samples(api, name, **labels):
    families = text_string_to_metric_families(api.get("/metrics").raise_for_status().text)
    return [
        sample
        for family in families
        for sample in family.samples
        if sample.name == f"facesearch_{name}" and labels.items() <= sample.labels.items()
    ]


def test_metrics_count_requests_by_route_and_stage(api, photos_by_person):
    collection = CollectionApi.create(api, "secret-name", dimension=128)
    face_ids = collection.add_vectors(generate_faces(10, 4)[0])
    for face_id in face_ids[:3]:
        reply = assert_status(collection.post("/search/by-example", data={"face_id": face_id}))
    collection.post("/search/by-example", data={"face_id": 999})
    api.request("SECRET-METHOD", "/secret-path")
    CollectionApi.create(api, "album").add_photos(photos_by_person[0][:1])

    counts = get_samples(api, "request_seconds_count", route=SEARCH_ROUTE, method="POST")
    assert {sample.labels["status"]: sample.value for sample in counts} == {"200": 3, "404": 1}
    stages = get_samples(api, "stage_seconds_count", route=SEARCH_ROUTE)
    expected = dict.fromkeys(reply["timings_ms"].keys() - {"total"}, 3)
    assert {sample.labels["stage"]: sample.value for sample in stages} == expected
    assert get_samples(api, "stage_seconds_count", route="/v1/collections/{name}/images")
    assert get_samples(api, "indexed_faces")[0].value == 41
    assert get_samples(api, "requests_in_progress")[0].value == 1
    assert "secret" not in api.get("/metrics").text.lower()


def test_metrics_require_the_metrics_key_or_an_unrestricted_admin_key(start_replica):
    api = start_replica(metrics_key="for-prometheus")
    assert api.get("/metrics", headers=make_auth_headers("for-prometheus")).is_success
    assert_error_response(
        api.get("/v1/collections", headers=make_auth_headers("for-prometheus")), 401, "invalid_key"
    )
    assert_error_response(api.get("/metrics", headers={"Authorization": ""}), 401, "missing_key")
    assert_error_response(
        api.get("/metrics", headers={"Authorization": b"Bearer \xe9"}), 401, "invalid_key"
    )
    for limits in ({"scope": "write"}, {"scope": "admin", "collections": ["one"]}):
        key = assert_status(api.post("/v1/keys", json={"name": "limited", **limits}), 201)["key"]
        assert_error_response(
            api.get("/metrics", headers=make_auth_headers(key)), 403, "scope_too_small"
        )


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_valid_request_id_is_echoed_and_invalid_one_is_replaced(api):
    def get_request_id(header_value):
        return api.get("/healthz", headers={"X-Request-Id": header_value}).headers["x-request-id"]

    assert get_request_id("0a1b2c3d-proxy") == "0a1b2c3d-proxy"
    generated_ids = {
        get_request_id(header_value)
        for header_value in ("", 'abcdefgh", "level": "error', "x" * 65)
    }
    assert list(map(len, generated_ids)) == [16] * 3


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_exception_is_logged_with_the_request_id_and_without_its_message(api, monkeypatch, caplog):
    def raise_error(*_):
        raise ValueError("Jane Doe.jpg")

    CollectionApi.create(api)
    monkeypatch.setattr(PhotoService, "list_images", raise_error)
    app = create_app(api.container)

    async def log_errors_like_uvicorn(*arguments):
        try:
            await app(*arguments)
        except ValueError:
            logging.getLogger("uvicorn.error").exception("Exception in ASGI application")

    monkeypatch.setattr(caplog.handler, "formatter", JsonFormatter())
    response = CollectionApi(
        TestClient(log_errors_like_uvicorn, headers=make_auth_headers(ADMIN_KEY))
    ).get("/images")
    assert_error_response(response, 500, "internal_error")
    (entry,) = map(json.loads, caplog.text.splitlines())
    assert entry["request_id"] == response.headers["x-request-id"]
    assert entry["exceptions"][0]["type"] == "ValueError"
    assert entry["exceptions"][0]["frames"][-1].endswith(" raise_error")
    assert "Jane" not in caplog.text
