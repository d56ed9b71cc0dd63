"""One server with two worker processes on SQLite."""

import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from facesearch.api.middleware.limits import MAX_CONCURRENT_REQUESTS
from facesearch.local_server import read_saved_key
from facesearch.settings import Settings
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    begin_request,
    find_inconsistencies,
    get_face_ids,
    make_auth_headers,
    run_server,
    wait_for_job,
    wait_until,
)
from harness.synthetic import generate_faces

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def read_process_state(pid):
    """Return the state letter of the process, or "Z" once it has exited."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def list_worker_pids(server):
    """Return the pids that hold the worker locks, primary first."""
    locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    pid_by_inode = {int(lock[-3].rpartition(":")[2]): int(lock[-4]) for lock in locks}
    inodes = [path.stat().st_ino for path in sorted(server.data_dir.glob("run/worker-*.lock"))]
    return [pid_by_inode[inode] for inode in inodes if inode in pid_by_inode]


@contextmanager
def pause_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: read_process_state(pid) == "T")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def connect_to_each_worker(server):
    """Yield two clients, each with a keep-alive connection to one worker, primary first."""
    wait_until(lambda: len(list_worker_pids(server)) == 2, timeout_seconds=120)
    with ExitStack() as stack:
        clients = []
        for other_pid in reversed(list_worker_pids(server)):
            client = httpx2.Client(
                base_url=server.url,
                headers=make_auth_headers(server.key),
                timeout=120,
                limits=httpx2.Limits(keepalive_expiry=None),
            )
            clients.append(stack.enter_context(client))
            with pause_process(other_pid):
                assert_status(client.get("/healthz"))
        yield clients


@contextmanager
def run_two_workers(data_dir):
    with run_server(data_dir, workers=2, api_key="", find_per_minute=3) as server:
        server.data_dir = data_dir
        server.key = (data_dir / "api-key").read_text().strip()
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_two_workers(tmp_path_factory.mktemp("server")) as running_server:
        yield running_server


@pytest.fixture
def clients(server):
    with connect_to_each_worker(server) as worker_clients:
        yield worker_clients


def get_metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def search_all_faces(client, name, face_id):
    results = CollectionApi(client, name).search_by_example(face_id=face_id, matches_only=False)
    return sorted(get_face_ids(results))


def test_first_key_is_printed_once_and_found_by_local_commands(server, clients):
    assert server.log.read_text().count(server.key) == 1
    assert len(assert_status(clients[1].get("/v1/keys"))["keys"]) == 1
    assert read_saved_key(Settings(data_dir=server.data_dir, url=server.url)) == server.key


def test_write_on_one_worker_shows_in_the_next_search_on_the_other(clients):
    features, _ = generate_faces(8, 1)
    face_ids = CollectionApi.create(clients[0], "writes", dimension=128).add_vectors(features[:1])
    for index in range(1, len(features)):
        writer, reader = clients if index % 2 else reversed(clients)
        face_ids += CollectionApi(writer, "writes").add_vectors(features[index : index + 1])
        if index % 3 == 0:
            assert_status(CollectionApi(writer, "writes").delete(f"/faces/{face_ids.pop(1)}"), 204)
        assert search_all_faces(reader, "writes", face_ids[0]) == face_ids
    assert_status(CollectionApi(clients[0], "writes").delete(), 204)
    assert_error_response(CollectionApi(clients[1], "writes").get(), 404, "collection_not_found")


def test_revocation_and_rate_limit_apply_to_every_worker(clients):
    CollectionApi.create(clients[0], "gala")
    key = assert_status(clients[0].post("/v1/keys", json={"name": "guest", "scope": "find"}), 201)

    def get_search_status(client):
        headers = make_auth_headers(key["key"])
        return CollectionApi(client, "gala").post("/search", headers=headers).status_code

    assert [get_search_status(client) for client in clients * 3] == [422] * 3 + [429] * 3
    assert_status(clients[0].delete(f"/v1/keys/{key['id']}"), 204)
    assert get_search_status(clients[1]) == 401


def test_concurrency_limit_is_for_the_whole_server(server, clients):
    album, limit = CollectionApi.create(clients[0], "busy"), MAX_CONCURRENT_REQUESTS["upload"]
    with ExitStack() as stack:
        with pause_process(list_worker_pids(server)[1]):
            for _ in range(limit):
                stack.enter_context(begin_request(server, f"{album.url}/images", key=server.key))
            wait_until(lambda: get_metric(clients[0], "facesearch_requests_in_progress") > limit)
        assert_error_response(clients[1].post(f"{album.url}/images"), 429, "busy")


def test_metrics_and_audit_log_cover_every_worker(clients):
    collection = CollectionApi.create(clients[0], "counted", dimension=128)
    (face_id,) = collection.add_vectors(generate_faces(1, 1)[0])
    counter = {"name": "facesearch_request_seconds_count", "route": "/v1/jobs"}
    initial_count = get_metric(clients[0], **counter)
    for client in clients:
        assert_status(client.get("/v1/jobs"))
        search_all_faces(client, "counted", face_id)
    entries = assert_status(clients[0].get("/v1/audit", params={"limit": 1000}))["entries"]
    assert [entry["collection"] for entry in entries].count("counted") == 2
    assert [get_metric(client, **counter) for client in clients] == [initial_count + 2] * 2


def test_job_runs_once_and_the_other_worker_loads_its_index(server, clients):
    collection = CollectionApi.create(clients[1], "switched", dimension=128)
    collection.add_vectors(generate_faces(300, 2)[0])
    wait_for_job(clients[1], collection.put("/index", json={"kind": "pca"}))
    assert assert_status(collection.get())["index"]["in_use"] == "pca"
    assert "Building the index of switched" not in server.log.read_text()


def test_killed_worker_is_replaced_and_sigterm_removes_deleted_bytes(server):
    killed_pid = list_worker_pids(server)[0]
    os.kill(killed_pid, signal.SIGKILL)
    wait_until(lambda: killed_pid not in list_worker_pids(server))
    with connect_to_each_worker(server) as clients:
        collection = CollectionApi.create(clients[1], "erased", dimension=128)
        features, _ = generate_faces(2, 1, seed=7)
        face_ids = collection.add_vectors(features, labels=["deleted-label", "retained-label"])
        wait_for_job(clients[1], collection.post("/groupings"))  # The new primary runs the jobs.
        assert_status(collection.delete(f"/faces/{face_ids[0]}"), 204)
    pids = server.list_pids()
    server.process.terminate()
    assert server.process.wait() == 0
    wait_until(lambda: set(map(read_process_state, pids)) == {"Z"})
    data = b"".join(path.read_bytes() for path in server.data_dir.rglob("*") if path.is_file())
    assert b"retained-label" in data
    assert b"deleted-label" not in data
    assert '"level": "error"' not in server.log.read_text()
    assert not find_inconsistencies(Settings(data_dir=server.data_dir))


def test_killed_supervisor_leaves_no_process(tmp_path):
    with run_two_workers(tmp_path) as server:
        wait_until(lambda: len(list_worker_pids(server)) == 2, timeout_seconds=120)
        pids = server.list_pids()
        server.process.kill()
        wait_until(lambda: set(map(read_process_state, pids)) == {"Z"})
        assert read_saved_key(Settings(data_dir=tmp_path, url=server.url)) is None
