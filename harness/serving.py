"""Runs the service in this process or in a subprocess, with helpers to call its API."""

import io
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
import zipfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx2
import numpy as np
from fastapi.testclient import TestClient
from PIL import Image

from facesearch.api.app import create_app
from facesearch.container import open_container
from facesearch.services.admin.check import ConsistencyChecker
from facesearch.services.admin.storage import open_database
from facesearch.services.periodic_tasks import TaskIntervals
from facesearch.settings import Settings

ADMIN_KEY = "a-key-for-the-tests"
# Periodic tasks run 20 times as often, and a snapshot follows every change.
SHORT_TASK_INTERVALS = TaskIntervals(scale=1 / 20, snapshot_seconds=0)
COMMAND = str(Path(sys.executable).with_name("facesearch"))


def make_auth_headers(key):
    return {"Authorization": f"Bearer {key}"}


@cache
def _build_empty_database():
    with tempfile.TemporaryDirectory() as data_dir:
        with open_database(Settings(data_dir=data_dir, database_url=None)) as database:
            path = database.file
        return path.read_bytes()


def _copy_empty_database(data_dir):
    """Create the SQLite file from a template, which is faster than running the migrations."""
    data_dir.mkdir(mode=0o700, parents=True)
    path = data_dir / "facesearch.db"
    path.write_bytes(_build_empty_database())
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(
            "UPDATE installation SET epoch = ?, link_secret = ?",
            (secrets.token_hex(8), secrets.token_bytes(32)),
        )


@contextmanager
def open_api(settings, packs, schedule=None, intervals=None):
    if not settings.database_url and not settings.data_dir.exists():
        _copy_empty_database(settings.data_dir)
    with (
        open_container(settings, packs, schedule, intervals) as container,
        TestClient(create_app(container), headers=make_auth_headers(ADMIN_KEY)) as client,
    ):
        client.container = container
        yield client


def assert_status(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def assert_error_response(response, status, code):
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()


def wait_until(condition, timeout_seconds=30, interval_seconds=0.05):
    """Poll `condition` and return its first truthy value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(interval_seconds)
    return value


def make_file_parts(field, photos):
    """Return multipart file parts for `photos`, which are paths or bytes."""
    return [
        (field, (f"{photo.parent.name}/{photo.name}", photo.read_bytes()))
        if isinstance(photo, Path)
        else (field, (f"photo-{index}.jpg", photo))
        for index, photo in enumerate(photos)
    ]


def make_group_photo(*photos):
    """Return a PNG with the sample faces side by side."""
    canvas = Image.new("RGB", (160 * len(photos), 180), "grey")
    for index, path in enumerate(photos):
        canvas.paste(Image.open(path), (160 * index + 34, 34))
    buffer = io.BytesIO()
    canvas.save(buffer, "PNG")
    return buffer.getvalue()


def make_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def list_all_items(client, url):
    """Return the items of every page of a list route."""
    items, cursor = [], ""
    while cursor is not None:
        page = assert_status(client.get(url, params={"limit": 1000, "cursor": cursor}))
        cursor = page.pop("next_cursor")
        items += next(iter(page.values()))
    return items


def find_inconsistencies(settings):
    """Return the messages that `facesearch check` would print."""
    with open_database(settings) as database:
        inconsistencies = ConsistencyChecker(settings, database).find_inconsistencies()
        return [inconsistency.message for inconsistency in inconsistencies]


def get_face_ids(results):
    return [result["face_id"] for result in results]


class CollectionApi:
    """Calls one collection's routes. HTTP verbs return the response, other methods its JSON."""

    def __init__(self, client, name="people"):
        self.client = client
        self.name = name
        self.url = f"/v1/collections/{name}"

    @classmethod
    def create(cls, client, name="people", **fields):
        assert_status(client.post("/v1/collections", json={"name": name, **fields}), 201)
        return cls(client, name)

    def get(self, path="", **options):
        return self.client.get(self.url + path, **options)

    def post(self, path, **options):
        return self.client.post(self.url + path, **options)

    def put(self, path, **options):
        return self.client.put(self.url + path, **options)

    def patch(self, path="", **options):
        return self.client.patch(self.url + path, **options)

    def delete(self, path="", **options):
        return self.client.delete(self.url + path, **options)

    def add_photos(self, photos, **fields):
        return assert_status(
            self.post("/images", files=make_file_parts("files", photos), data=fields)
        )["images"]

    def add_vectors(self, features, **arrays):
        file = {"file": ("vectors.npz", make_npz(features=features, **arrays))}
        return assert_status(self.post("/vectors", files=file))["face_ids"]

    def create_classifier(self, photos=(), name=None, **fields):
        name = name or f"person {uuid.uuid4().hex}"
        form = {"files": make_file_parts("examples", photos), "data": {"name": name, **fields}}
        return assert_status(self.post("/classifiers", **form), 201)

    def search_by_model(self, classifier_id=None, **options):
        body = {"classifier_id": classifier_id, **options}
        return assert_status(self.post("/search/by-model", json=body))["results"]

    def search_by_example(self, **fields):
        return assert_status(self.post("/search/by-example", data=fields))["results"]

    def search_by_photos(self, photos=(), **fields):
        return assert_status(
            self.post("/search", files=make_file_parts("examples", photos), data=fields)
        )["results"]


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    client: httpx2.Client
    log: Path

    def list_pids(self):
        """Return the ids of the server's process and of all its descendants."""
        pids = [self.process.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with suppress(OSError):  # The thread has exited.
                    pids += map(int, children.read_text().split())
        return pids

    def get_memory_mib(self, field):
        """Sum `VmRSS` (current memory) or `VmHWM` (peak memory) over the server's processes."""
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in self.list_pids()]
        return sum(int(status.partition(f"{field}:")[2].split()[0]) for status in statuses) / 1024


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_server(data_dir, command=COMMAND, **variables):
    """Run `facesearch serve` on loopback. `variables` are settings; "" leaves one unset."""
    port = find_free_port()
    values = {"data_dir": data_dir, "pack": "trial", "api_key": ADMIN_KEY, "workers": 1} | variables
    environment = {f"FACESEARCH_{name.upper()}": str(value) for name, value in values.items()}
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.NamedTemporaryFile() as log,
        httpx2.Client(base_url=url, headers=make_auth_headers(ADMIN_KEY), timeout=300) as client,
    ):
        process = subprocess.Popen(
            [command, "serve", "--port", str(port)],
            env=os.environ | environment,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        server = Server(process, url, client, Path(log.name))
        try:
            wait_until(lambda: _is_ready(server), timeout_seconds=300)
            yield server
        finally:
            process.terminate()
            process.wait()


def begin_request(server, path, length=None, key=ADMIN_KEY):
    """Send a multipart POST's headers and return the socket. No `length` means chunked."""
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port), timeout=60)
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
        f"Content-Type: multipart/form-data; boundary=b\r\n{framing}\r\n\r\n".encode()
    )
    return connection


def _is_ready(server):
    assert server.process.poll() is None, server.log.read_text()
    try:
        return server.client.get("/readyz").is_success
    except httpx2.TransportError:
        return False


def wait_for_job(client, response, state="done"):
    """Wait for the job that `response` started, assert its final `state`, and return it."""
    url = f"/v1/jobs/{assert_status(response, 202)['id']}"
    wait_until(
        lambda: assert_status(client.get(url))["state"] not in ("queued", "running"),
        timeout_seconds=600,
    )
    job = assert_status(client.get(url))
    assert job["state"] == state, job
    return job


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()
