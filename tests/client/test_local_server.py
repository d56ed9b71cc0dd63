import subprocess
import sys

import pytest

from facesearch import Client
from facesearch.errors import SetupError
from facesearch.local_server import find_local_server, read_saved_key, register_server
from facesearch.settings import Settings
from harness.stub_server import run_stub_server

REGISTER_AND_CRASH = """
import os, pathlib, sys
from facesearch.local_server import register_server
with register_server("127.0.0.1", 81, pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


@pytest.fixture
def root_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("facesearch.local_server.user_state_path", lambda _: tmp_path / "state")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "subprocess-state"))
    monkeypatch.setenv("FACESEARCH_DATA_DIR", str(tmp_path / "default"))
    monkeypatch.delenv("FACESEARCH_API_KEY", raising=False)
    for name in ("default", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "api-key").write_text(f"{name}-key\n")
    return tmp_path


def read_key_for_url(url):
    return read_saved_key(Settings(url=url))


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("127.0.0.1", "http://127.0.0.1:81"),
        ("127.0.0.1", "http://LOCALHOST:81/"),
        ("0.0.0.0", "http://127.0.0.1:81"),
        ("::1", "http://[::1]:81"),
        ("::", "http://localhost:81"),
    ],
)
def test_saved_key_is_read_from_registered_server(root_directory, address, url):
    with register_server(address, 81, root_directory / "other"):
        assert read_key_for_url(url) == "other-key"
    assert read_key_for_url(url) is None


@pytest.mark.parametrize("authority", ["127.0.0.1:82", "127.0.0.2:81", "[::1]:81"])
def test_no_key_for_other_loopback_address_or_port(root_directory, authority):
    with register_server("127.0.0.1", 81, root_directory / "default"):
        assert read_key_for_url(f"http://{authority}") is None


@pytest.mark.parametrize(
    "host", ["faces.example", "192.0.2.1", "localhost.example", "127.0.0.1@faces.example"]
)
def test_no_key_for_remote_host(root_directory, host):
    with register_server("0.0.0.0", 81, root_directory / "default"):
        assert read_key_for_url(f"http://{host}:81") is None


def test_no_key_after_server_crash(root_directory, monkeypatch):
    state_directory = root_directory / "subprocess-state" / "facesearch"
    monkeypatch.setattr("facesearch.local_server.user_state_path", lambda _: state_directory)
    subprocess.run([sys.executable, "-c", REGISTER_AND_CRASH, root_directory / "other"], check=True)
    assert list((root_directory / "other").glob("*.lock"))
    assert read_key_for_url("http://127.0.0.1:81") is None


def test_localhost_resolves_to_bound_address(root_directory):
    with register_server("::1", 81, root_directory / "default"):
        assert find_local_server(Settings(url="http://localhost:81")).address == "::1"


def test_client_sends_key_only_while_server_is_registered(root_directory):
    with (
        run_stub_server((200, {"status": "ok"}, {})) as server,
        Client(f"http://localhost:{server.server_port}") as client,
    ):
        client.health()
        with register_server("127.0.0.1", server.server_port, root_directory / "other"):
            client.health()
        client.health()
    headers = [request.headers["Authorization"] for request in server.requests]
    assert headers == [None, "Bearer other-key", None]


def test_key_is_found_without_writable_state_directory(root_directory):
    (root_directory / "state").write_text("not a directory")
    with register_server("0.0.0.0", 8000, root_directory / "default"):
        assert read_key_for_url("http://127.0.0.1:8000") == "default-key"


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://localhost:21", "http://localhost:x"])
def test_invalid_url_is_rejected(root_directory, url):
    with pytest.raises(SetupError, match="Invalid URL"):
        read_key_for_url(url)
