import io
import subprocess
import sys
from functools import partial

import pytest

from facesearch import Client, errors
from facesearch.api import replies
from harness.serving import find_free_port
from harness.stub_server import HANG_UP, make_error_response, run_stub_server

HEALTHY = 200, {"status": "ok"}, {}
NO_RESULTS = 200, {"results": [], "next_cursor": None, "timings_ms": {}}, {}
FACE_IDS = 200, {"face_ids": [1]}, {}


@pytest.fixture
def delays():
    """Collect the delay before each retry, in seconds."""
    return []


@pytest.fixture
def make_client(delays):
    return partial(Client, api_key="key", sleep=delays.append)


@pytest.fixture
def get_album(make_client):
    return lambda server: make_client(server.url).collection("album")


def test_429_resends_full_body_after_retry_after_delay(get_album, delays):
    with run_stub_server(make_error_response(429, Retry_After="7"), FACE_IDS) as server:
        assert get_album(server).add_vectors(io.BytesIO(b"the vectors")) == [1]
    assert delays == [7]
    assert [b"the vectors" in request.body for request in server.requests] == [True, True]


@pytest.mark.parametrize("failure", [make_error_response(503), (502, "Bad gateway", {}), HANG_UP])
def test_only_idempotent_requests_are_retried_after_server_failure(make_client, get_album, failure):
    with run_stub_server(failure, NO_RESULTS) as server:
        assert get_album(server).search(b"photo").results == []
    with run_stub_server(failure, FACE_IDS) as server, pytest.raises(errors.UnavailableError):
        make_client(server.url).create_collection("album")
    assert len(server.requests) == 1


@pytest.mark.parametrize("failure", [make_error_response(503), HANG_UP])
def test_vector_upload_retry_reuses_idempotency_key(get_album, failure):
    with run_stub_server(failure, FACE_IDS) as server:
        assert get_album(server).add_vectors(io.BytesIO(b"the vectors")) == [1]
        get_album(server).add_vectors(b"the vectors")
        get_album(server).add_vectors(b"the vectors", idempotency_key="batch-7")
    first, retry, second, third = (
        request.headers["Idempotency-Key"] for request in server.requests
    )
    assert first == retry != second
    assert third == "batch-7"
    assert all(b"the vectors" in request.body for request in server.requests)


def test_retries_are_limited_and_delays_increase(make_client, delays):
    with (
        run_stub_server(make_error_response(503, "down")) as server,
        pytest.raises(errors.UnavailableError),
    ):
        make_client(server.url, retries=4).ready()
    assert len(server.requests) == 5
    assert delays == sorted(delays) and delays[0] > 0


def test_retry_after_above_max_delay_raises_immediately(make_client, delays):
    with (
        run_stub_server(make_error_response(429, Retry_After="3600")) as server,
        pytest.raises(errors.BusyError),
    ):
        make_client(server.url).ready()
    assert delays == []


@pytest.mark.parametrize(
    ("status", "error_class"),
    [
        (400, errors.InvalidInputError),
        (401, errors.UnauthorizedError),
        (403, errors.ForbiddenError),
        (404, errors.NotFoundError),
        (409, errors.ConflictError),
        (413, errors.TooLargeError),
        (422, errors.InvalidInputError),
        (500, errors.FaceSearchError),
    ],
)
def test_status_maps_to_error_class_without_retry(make_client, status, error_class):
    with (
        run_stub_server(make_error_response(status, "cause")) as server,
        pytest.raises(error_class) as exc_info,
    ):
        make_client(server.url).health()
    assert (type(exc_info.value), exc_info.value.code, len(server.requests)) == (
        error_class,
        "cause",
        1,
    )


@pytest.mark.parametrize("response", [(200, "<html>", {}), (302, "", {"Location": "/login"})])
def test_non_facesearch_response_raises_unexpected_reply(make_client, response):
    with run_stub_server(response) as server, pytest.raises(errors.FaceSearchError) as exc_info:
        make_client(server.url).collection("album").info()
    assert (exc_info.value.code, len(server.requests)) == ("unexpected_reply", 1)


def test_connection_error_is_retried_and_reports_url(make_client, delays):
    url = f"http://127.0.0.1:{find_free_port()}"
    with pytest.raises(errors.UnavailableError, match=url):
        make_client(url).create_collection("album")
    assert len(delays) == 3


def test_loopback_requests_bypass_http_proxy(monkeypatch):
    with run_stub_server(HEALTHY) as proxy, run_stub_server(HEALTHY) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        Client(server.url, "secret").health()
    assert proxy.requests == []
    assert server.requests[0].headers["Authorization"] == "Bearer secret"


def test_list_follows_pagination_cursors(get_album):
    def make_page(face_id, cursor):
        face = dict.fromkeys(replies.Face.model_fields) | {"id": face_id}
        return 200, {"faces": [face], "next_cursor": cursor}, {}

    with run_stub_server(make_page(1, "1"), make_page(2, None)) as server:
        assert [face.id for face in get_album(server).faces.all(label="a")] == [1, 2]
    assert "cursor=1" in server.requests[1].path and "label=a" in server.requests[1].path


def test_job_wait_raises_on_failure_cancellation_and_timeout(make_client):
    def make_job(state, **fields):
        defaults = {"id": 1, "kind": "import", "collection": "album", "done": 0, "created_at": 0}
        return dict.fromkeys(replies.Job.model_fields) | defaults | {"state": state, **fields}

    queued = replies.Job(**make_job("queued"))
    failed = make_job("failed", error={"code": "bad_archive", "detail": "Truncated."})
    for final_job, message in ((failed, "Truncated"), (make_job("cancelled"), "was cancelled")):
        with (
            run_stub_server((200, final_job, {})) as server,
            pytest.raises(errors.FaceSearchError) as exc_info,
        ):
            make_client(server.url).jobs.wait(queued)
        assert message in exc_info.value.detail
    with run_stub_server((200, make_job("running"), {})) as server, pytest.raises(TimeoutError):
        make_client(server.url).jobs.wait(queued, timeout=0.1)


@pytest.mark.parametrize("name", ["", "..", "album/images/1", "album?x", "my album"])
def test_collection_name_must_be_one_path_segment(name):
    with pytest.raises(errors.InvalidInputError):
        Client().collection(name)


@pytest.mark.parametrize(
    ("statement", "excluded_modules"),
    [
        ("facesearch.Client", "faiss onnxruntime fastapi sqlalchemy numpy tenacity more_itertools"),
        ("import facesearch.settings", "httpx2"),
        ("import facesearch.cli.main", "httpx2 pydantic numpy rich sqlalchemy"),
    ],
)
def test_imports_exclude_slow_modules(statement, excluded_modules):
    program = f"import sys, facesearch; {statement}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert set(excluded_modules.split()) & set(loaded_modules) == set()


def test_search_restarts_on_stale_cursor(get_album):
    first_page = 200, NO_RESULTS[1] | {"next_cursor": "next"}, {}
    with run_stub_server(
        first_page, make_error_response(409, "stale_cursor"), NO_RESULTS
    ) as server:
        assert get_album(server).search_by_model(1, k=None).results == []
    assert [b"cursor" in request.body for request in server.requests] == [False, True, False]
