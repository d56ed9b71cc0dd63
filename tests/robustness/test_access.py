"""Calls every route of the OpenAPI document with each key that it must reject."""

import asyncio
import re
from typing import NamedTuple

import pytest

from facesearch.settings import Settings
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_error_response,
    assert_status,
    list_all_items,
    make_auth_headers,
    make_file_parts,
    open_api,
    wait_for_job,
)
from harness.suggestions import wait_for_matching

SCOPES = ["find", "search", "write", "admin"]
PUBLIC_PATHS = {"/healthz", "/readyz", "/pictures/{kind}/{picture_id}", "/pictures/zip"}
# Independent of the routes' declarations, so that lowering a route's scope fails a test.
ADMIN_ROUTE_PATTERN = re.compile(
    r"(POST /v1/collections|(PATCH|DELETE) C|GET C/vectors|\w+ C/(index|pools.*|erasures.*"
    r"|encodings|detections)|\w+ /v1/(keys|keys/\{key_id\}|qr-codes|audit)|GET /metrics)"
)
SEARCH_ROUTE_PATTERN = re.compile(
    r"GET .*|POST (C/search/.*|C/identify|C/images/lookup|/v1/(detect|verify))"
)
JSON_BODIES = {"rename_classifier": {"name": "x"}, "name_group": {"name": "x"}}
JSON_BODIES |= {"merge_classifiers": {"classifier_id": 2**40}}
JSON_BODIES |= {"label_face": {"label": "x"}, "update_image": {"label": "x"}}


class Route(NamedTuple):
    method: str
    path: str
    name: str

    @property
    def required_scope(self):
        method_and_path = f"{self.method} {self.path}".replace("/v1/collections/{name}", "C")
        if method_and_path == "POST C/search":
            return "find"
        if ADMIN_ROUTE_PATTERN.fullmatch(method_and_path):
            return "admin"
        return "search" if SEARCH_ROUTE_PATTERN.fullmatch(method_and_path) else "write"


@pytest.fixture(scope="module")
def api(tmp_path_factory, packs):
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), pack="trial", api_key=ADMIN_KEY)
    with open_api(settings, packs) as client:
        yield client


@pytest.fixture(scope="module")
def routes(api):
    paths = assert_status(api.get("/openapi.json"))["paths"]
    guarded_routes = [
        Route(method.upper(), path, operation["operationId"])
        for path in paths.keys() - PUBLIC_PATHS
        for method, operation in paths[path].items()
    ]
    assert len(guarded_routes) > 45
    return sorted(guarded_routes)


def seed_collection(api, name, photos):
    """Create a collection with one resource of each kind, and return their path parameters."""
    collection = CollectionApi.create(api, name)
    erasure = collection.post(
        "/erasures", files=make_file_parts("examples", photos[:1]), data={"dry_run": False}
    )
    image = collection.add_photos(photos[:4])[0]
    # Grouping comes first, since `GET /groups` omits the groups of enrolled people.
    job = wait_for_job(api, collection.post("/groupings"))
    classifier = collection.create_classifier(photos[4:5])
    return {
        "name": name,
        "image_id": image["id"],
        "face_id": image["faces"][0]["id"],
        "classifier_id": classifier["id"],
        "example_id": classifier["examples"][0]["id"],
        "group_id": assert_status(collection.get("/groups"))["groups"][0]["id"],
        "job_id": job["id"],
        "erasure_id": assert_status(erasure)["erasure_id"],
        "pool_id": "0",
        "source_id": "0",
        "key_id": 1,
    }


@pytest.fixture(scope="module")
def allowed_ids(api, photos_by_person):
    return seed_collection(api, "allowed", photos_by_person[4])


@pytest.fixture(scope="module")
def forbidden_ids(api, photos_by_person):
    return seed_collection(api, "forbidden", photos_by_person[4])


@pytest.fixture(autouse=True)
def unchanged_forbidden_collection(api, forbidden_ids):
    def list_contents():
        wait_for_matching(api)  # Suggestions appear in the background.
        kinds = ("images", "faces", "classifiers", "groups")
        listings = [list_all_items(api, f"/v1/collections/forbidden/{kind}") for kind in kinds]
        return re.sub(r"expires=\d+&signature=\w+", "", str(listings))

    before = list_contents()
    yield
    assert list_contents() == before


def create_key(api, scope, **fields):
    return assert_status(api.post("/v1/keys", json={"scope": scope, **fields}), 201)


def send_raw_request(api, route, path_parameters, secret):
    """Return the response's status, and whether the application read any of the body."""
    messages, reads = [], []

    async def receive():
        reads.append(True)
        return {"type": "http.request", "body": b""}

    async def send(message):
        messages.append(message)

    headers = [] if secret is None else [(b"authorization", f"Bearer {secret}".encode())]
    request = {
        "type": "http",
        "method": route.method,
        "path": route.path.format_map(path_parameters),
    }
    asyncio.run(api.app(request | {"headers": headers, "query_string": b""}, receive, send))
    return messages[0]["status"], bool(reads)


def test_invalid_key_is_rejected_before_body_is_read(api, routes, forbidden_ids):
    revoked = create_key(api, "admin")
    assert_status(api.get("/v1/collections", headers=make_auth_headers(revoked["key"])))
    assert_status(api.delete(f"/v1/keys/{revoked['id']}"), 204)
    for route in routes:
        for secret in (None, "", "unknown", ADMIN_KEY[:-1], revoked["key"]):
            assert send_raw_request(api, route, forbidden_ids, secret) == (401, False), route


@pytest.mark.parametrize("scope", SCOPES[:-1])
def test_scope_allows_only_its_routes(api, routes, forbidden_ids, scope):
    secret = create_key(api, scope)["key"]
    missing_ids = dict.fromkeys(forbidden_ids, 10**6)
    for route in routes:
        if SCOPES.index(scope) < SCOPES.index(route.required_scope):
            assert send_raw_request(api, route, forbidden_ids, secret) == (403, False), route
        else:
            response = api.request(
                route.method, route.path.format_map(missing_ids), headers=make_auth_headers(secret)
            )
            assert response.status_code in (200, 404, 422), route


def test_limited_key_cannot_access_other_collection(api, routes, allowed_ids, forbidden_ids):
    secret = create_key(api, "admin", collections=["allowed"])["key"]
    limited_headers = make_auth_headers(secret)
    for route in routes:
        if "{name}" in route.path:
            assert send_raw_request(api, route, forbidden_ids, secret) == (403, False), route
        elif "{job_id}" in route.path:
            assert send_raw_request(api, route, forbidden_ids, secret)[0] == 404, route
        elif route.method == "GET":
            is_paged = not route.path.endswith("/current")
            response = api.get(route.path + "?limit=1000" * is_paged, headers=limited_headers)
            assert response.status_code in (200, 403)
            assert "forbidden" not in response.text, route
    for method, url, body in [
        ("POST", "/v1/collections", {"name": "third"}),
        ("POST", "/v1/keys", {"scope": "admin"}),
        ("DELETE", "/v1/keys/1", None),
    ]:
        assert_error_response(
            api.request(method, url, json=body, headers=limited_headers),
            403,
            "collection_not_allowed",
        )
    assert (
        assert_status(api.get("/v1/jobs?collection=forbidden", headers=limited_headers))["jobs"]
        == []
    )


def test_path_id_from_other_collection_is_not_found(api, routes, allowed_ids, forbidden_ids):
    tested_fields = set()
    for route in (route for route in routes if "{name}" in route.path):
        for field in set(re.findall(r"\{(\w+_id)\}", route.path)) - {"pool_id", "source_id"}:
            url = route.path.format_map(allowed_ids | {field: forbidden_ids[field]})
            body = (
                {"json": JSON_BODIES[route.name]}
                if route.name in JSON_BODIES
                else {"data": {"mine": 0}}
            )
            response = api.request(route.method, url, **body)
            assert_error_response(response, 404, field.replace("_id", "_not_found"))
            tested_fields.add(field)
    assert tested_fields == {
        "image_id",
        "face_id",
        "classifier_id",
        "example_id",
        "group_id",
        "erasure_id",
    }


def test_body_id_from_other_collection_is_not_found(api, allowed_ids, forbidden_ids):
    collection = CollectionApi(api, "allowed")
    face, classifier = forbidden_ids["face_id"], forbidden_ids["classifier_id"]
    forms = [("/search/by-example", {"face_id": face})]
    for path, extra in [
        ("/search", {}),
        ("/erasures", {"dry_run": False}),
        ("/classifiers", {"name": "x"}),
        (f"/classifiers/{allowed_ids['classifier_id']}/examples", {}),
    ]:
        forms.append((path, extra | {"face_ids": face}))
        forms.append(
            (path, extra | {"face_ids": allowed_ids["face_id"], "negative_face_ids": face})
        )
    for path, form in forms:
        assert_error_response(collection.post(path, data=form), 404, "face_not_found")
    erasure = collection.post("/erasures", data={"classifier_id": classifier, "dry_run": False})
    assert_error_response(erasure, 404, "classifier_not_found")
    merge_path = f"/classifiers/{allowed_ids['classifier_id']}/merge"
    merge = collection.post(merge_path, json={"classifier_id": classifier})
    assert_error_response(merge, 404, "classifier_not_found")
    for query in (
        {"classifier_id": classifier},
        {"classifier_id": allowed_ids["classifier_id"], "together_with": [classifier]},
    ):
        assert_error_response(
            collection.post("/search/by-model", json=query), 404, "classifier_not_found"
        )
    batch = collection.post("/search/batch", json={"queries": [{"face_id": face}]})
    assert_error_response(batch, 404, "face_not_found")


def test_search_excludes_identical_photos_in_other_collection(
    api, allowed_ids, forbidden_ids, photos_by_person
):
    collection = CollectionApi(api, "allowed")
    allowed_face_ids = {face["id"] for face in list_all_items(api, f"{collection.url}/faces")}
    for options in ({}, {"exhaustive": True}, {"filter": '{"label": null}'}):
        results = collection.search_by_photos(
            photos_by_person[4][:1], matches_only=False, **options
        )
        assert {hit["face_id"] for hit in results} == allowed_face_ids
    identified_faces = assert_status(
        collection.post("/identify", files=make_file_parts("file", photos_by_person[4][4:5]))
    )["faces"]
    assert [candidate["classifier_id"] for candidate in identified_faces[0]["candidates"]] == [
        allowed_ids["classifier_id"]
    ]


def test_stored_files_are_served_with_headers_that_block_scripts(api, photos_by_person):
    collection = CollectionApi.create(api, "pages")
    page = photos_by_person[0][0].read_bytes() + b"<html><script>alert(1)</script>"
    upload = {"files": ('x";.html', page, "text/html")}
    (image,) = assert_status(collection.post("/images", files=upload))["images"]
    (face,) = image["faces"]
    links = [image["image_url"], image["preview_url"], face["thumbnail_url"]]
    for link in links:
        assert_error_response(api.get(link.partition("?")[0]), 403, "bad_signature")
    routes = [f"/images/{image['id']}/file", f"/faces/{face['id']}/thumbnail"]
    for response in (*map(api.get, links), *map(collection.get, routes)):
        assert re.fullmatch(r"image/(?!svg)[\w.-]+", response.headers["content-type"])
        assert response.headers["x-content-type-options"] == "nosniff"
        assert "sandbox" in response.headers["content-security-policy"]
        assert '"' not in response.headers.get("content-disposition", "")
