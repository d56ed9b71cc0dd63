"""The search inputs and filters that a key of scope `find` may send."""

import json

import pytest

from harness.serving import assert_error_response, assert_status, make_auth_headers, make_file_parts

pytestmark = pytest.mark.parametrize("backend", [None])


@pytest.fixture
def search_as_guest(api, album, photos_by_person):
    metadata = {"event": "gala", "table": 7, "starts_at": "2024-05-31T14:00:00"}
    attributes = {
        "label": "ann",
        "external_id": "order-7",
        "taken_at": "2024-05-31T14:30:00",
        "metadata": json.dumps(metadata),
    }
    files = {"files": ("ann.pgm", photos_by_person[4][1].read_bytes())}
    assert_status(album.post("/images", files=files, data=attributes))
    secret = assert_status(api.post("/v1/keys", json={"scope": "find"}), 201)["key"]

    def search(photo_count=1, **fields):
        examples = make_file_parts("examples", photos_by_person[4][1 : 1 + photo_count])
        return album.post("/search", files=examples, data=fields, headers=make_auth_headers(secret))

    return search


def test_exact_values_and_ranges_of_visible_fields_are_allowed(search_as_guest):
    for filter_spec, result_count in [
        ({"event": "gala"}, 1),
        ({"metadata.event": ["launch", "party"]}, 0),
        ({"event": ["gala", *map(str, range(19))]}, 1),
        ({"metadata.label": "ann"}, 0),
        ({"filename": "ann.pgm"}, 1),
        ({"table": [6, 7]}, 1),
        ({"table": 8}, 0),
        ({"external_id": "order-7"}, 1),
        ({"external_id": {"gte": "order-5"}}, 1),
        ({"taken_at": {"gte": "2024-05-31", "lte": "2024-06-01"}}, 1),
        ({"taken_at": {"gte": "2024-05-31T15:00"}}, 0),
    ]:
        results = assert_status(search_as_guest(filter=json.dumps(filter_spec)))["results"]
        assert len(results) == result_count, filter_spec


def test_filters_that_could_reveal_a_hidden_value_are_forbidden(search_as_guest):
    for filter_spec in [
        {"label": "ann"},
        {"label": None},
        {"event": "gala", "label": {"gte": "A"}},
        {"filename": {"gte": "A"}},
        {"metadata.event": {"lte": "h"}},
        {"event": {"gte": "2024-05-31", "lte": "h"}},
        {"starts_at": {"gte": "2024-05-31", "lte": "2024-05-31T15:00"}},
        {"table": {"gte": 5, "lte": 7.5}},
        {"metadata.taken_at": {"gte": 5}},
        {"table": list(range(21))},
        {"table": list(range(11)), "metadata.table": list(range(10))},
    ]:
        response = search_as_guest(filter=json.dumps(filter_spec))
        assert_error_response(response, 403, "scope_too_small")


def test_forbidden_inputs_are_named_in_the_error(search_as_guest):
    assert_status(search_as_guest(photo_count=5))
    for fields, expected_text in [
        ({"photo_count": 6}, "6 `examples`"),
        ({"face_ids": 1}, "`face_ids`"),
        ({"negative_face_ids": 1}, "`negative_face_ids`"),
        ({"exhaustive": True}, "`exhaustive=true`"),
        ({"matches_only": False}, "`matches_only=false`"),
    ]:
        error = assert_error_response(search_as_guest(**fields), 403, "scope_too_small")
        assert expected_text in error["detail"]
