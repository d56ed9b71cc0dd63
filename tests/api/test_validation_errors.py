"""An error's `detail` names the parameter, the value received and what is allowed."""

import pytest

from facesearch.api.middleware.body_limits import MAX_TEXT_BYTES, MAX_VALUES
from facesearch.settings import Settings
from harness.serving import ADMIN_KEY, CollectionApi, assert_error_response, assert_status, open_api

JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def api(tmp_path_factory, packs):
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), pack="trial", api_key=ADMIN_KEY)
    with open_api(settings, packs) as client:
        yield client


@pytest.fixture(scope="module")
def album(api):
    return CollectionApi.create(api, "album")


def get_detail(response):
    return assert_error_response(response, 422, "invalid_request")["detail"]


@pytest.mark.parametrize(
    ("fields", "expected_texts"),
    [
        ({"k": 5000}, ["`k`", "received 5000", "1000"]),
        ({"k": "many"}, ["`k`", "received 'many'", "integer"]),
        ({"k": None}, ["`k`", "received null", "integer"]),
        ({"k": {"a": 1}}, ["`k`", "received an object", "integer"]),
        ({"together_with": [1] * 21}, ["`together_with`", "length 21", "at most 20"]),
        ({"together_with": [1, -7]}, ["`together_with.1`", "received -7", "equal to 1"]),
    ],
)
def test_invalid_json_value_is_described(album, fields, expected_texts):
    detail = get_detail(album.post("/search/by-model", json={"classifier_id": 1, **fields}))
    assert [text for text in expected_texts if text not in detail] == [], detail


def test_invalid_choice_lists_allowed_values(api):
    detail = get_detail(api.post("/v1/keys", json={"scope": "root"}))
    assert detail == (
        "`scope`: Input should be 'find', 'search', 'write' or 'admin'; received 'root'."
    )


def test_invalid_form_query_and_path_values_are_described(album):
    for response, name, value in [
        (album.post("/search", data={"k": 0}), "`k`", "received '0'"),
        (album.get("/faces?limit=1001"), "`limit`", "received '1001'"),
        (album.get("/faces/first"), "`face_id`", "received 'first'"),
    ]:
        assert name in get_detail(response)
        assert value in get_detail(response)


def test_missing_field_does_not_quote_other_fields(api):
    assert get_detail(api.post("/v1/keys", json={"name": "private"})) == "`scope` is required."


def test_long_values_and_names_are_truncated(api, album):
    text = "x" * 100_000
    for response in (
        api.post("/v1/keys", json={"scope": text}),
        api.post("/v1/keys", json={"scope": "find", text: 1}),
        api.get(f"/v1/keys?{text[:5000]}=1"),
    ):
        assert "xxx..." in get_detail(response)
        assert len(get_detail(response)) < 300


def test_file_content_is_never_quoted(album):
    content = b"private content"
    for response, name in [
        (album.post("/identify", files={"file": (None, content)}), "`file`"),
        (album.post("/images", files={"files": (None, content)}), "`files"),
        (album.post("/search", files={"k": ("a.jpg", content)}), "`k`"),
        (album.post("/search", files={"photo": ("a.jpg", content)}), "`photo`"),
        (album.post("/search/by-model", content=content), "Content-Type"),
    ]:
        assert name in get_detail(response)
        assert "private" not in response.text


def test_api_keys_are_never_quoted(api):
    generated_secret = assert_status(api.post("/v1/keys", json={"scope": "find"}), 201)["key"]
    for secret in (generated_secret, ADMIN_KEY):
        for response in (
            api.delete(f"/v1/keys/{secret}"),
            api.get(f"/v1/keys?{secret}"),
            api.get(f"/v1/keys?api_key={secret}"),
            api.post("/v1/keys", json={"scope": "x" * 45 + secret}),
            api.post("/v1/keys", json={"scope": "find", "api_key": secret}),
        ):
            assert secret[:10] not in get_detail(response)


def test_unknown_json_field_lists_valid_fields(api):
    assert get_detail(api.post("/v1/keys", json={"scope": "find", "colections": []})) == (
        "Unknown field `colections`. "
        "The valid fields are `collections`, `expires_at`, `name`, `scope`."
    )


def test_unknown_form_field_lists_valid_fields(album):
    detail = get_detail(album.post("/search", data={"top_k": 3}))
    assert detail.startswith("Unknown field `top_k`.")
    assert "`examples`" in detail
    assert "`k`" in detail


def test_unknown_field_in_batch_lists_fields_of_query(album):
    detail = get_detail(album.post("/search/batch", json={"queries": [{"face_id": 1, "top": 3}]}))
    assert detail.startswith("Unknown field `queries.0.top`. The valid fields are")
    assert "`face_id`" in detail
    assert "`queries`" not in detail


def test_unknown_query_parameter_lists_valid_parameters(api, album):
    assert get_detail(api.get("/v1/keys?page=2")) == (
        "Unknown query parameter `page`. The valid query parameters are `cursor`, `limit`."
    )
    assert get_detail(album.post("/search?k=2")) == (
        "Unknown query parameter `k`. It is a field of the request body, so send it there. "
        "This route takes no query parameters."
    )


def test_text_size_limit_has_one_message_for_json_and_forms(album):
    fields = {"label": ["a" * 1_000_000] * 9}
    for response in (
        album.post("/search/by-model", content=b" " * (MAX_TEXT_BYTES + 1), headers=JSON_HEADERS),
        album.post("/images", data=fields),
        album.post("/images", data=fields, files={"files": b"a"}),
    ):
        detail = assert_error_response(response, 413, "request_too_large")["detail"]
        assert "bytes outside of uploaded files, and the limit is 8,388,608." in detail


def test_value_count_error_names_only_the_exceeded_limit(album):
    response = album.post("/search/by-model", content=b"," * (MAX_VALUES + 1), headers=JSON_HEADERS)
    assert assert_error_response(response, 413, "request_too_large")["detail"].startswith(
        "The request body has at least 250,001 comma-separated values, and the limit is 250,000."
    )
