import os
import secrets
import signal
import socket
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from facesearch.settings import Settings
from harness.postgres import require_program
from harness.serving import ADMIN_KEY, open_api, wait_until
from tests.deployment.containers import build_script_command, make_secrets, run_process

_SEAWEED_COMPONENTS = ("master", "volume", "filer", "s3")


def get_environment_without_aws():
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Yield the port and secret of a SeaweedFS server, started by the script in compose.yaml."""
    require_program("weed")
    root = tmp_path_factory.mktemp("seaweed")
    for directory in ("data", "run"):
        (root / directory).mkdir()
    secret = make_secrets(root)["s3"]
    ports = _find_seaweed_ports()
    flags = [f"-{name}={port}" for name, port in ports.items()]
    command = [*build_script_command("start-s3.sh", root), *flags, "-volume.minFreeSpace=0"]
    master = f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
    environment = get_environment_without_aws() | {"MASTER_ADDRESS": master}
    with run_process(command, root / "log", env=environment, cwd=root, process_group=0) as process:
        try:
            wait_until((root / "run/s3-is-ready").exists, timeout_seconds=120)
            yield SimpleNamespace(port=ports["s3.port"], secret=secret)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            for port in ports.values():
                for socket_path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    socket_path.unlink()


def _find_seaweed_ports():
    names = [
        f"{component}.port{suffix}" for component in _SEAWEED_COMPONENTS for suffix in ("", ".grpc")
    ]
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {
            name: listener.getsockname()[1] for name, listener in zip(names, listeners, strict=True)
        }


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    """Return the URL of an empty prefix. Explicit credentials disable the client's discovery."""
    for name in os.environ.keys() - get_environment_without_aws().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3_server.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "facesearch")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3_server.secret)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return f"s3://facesearch/{secrets.token_hex(4)}"


@pytest.fixture
def postgres_url(cluster):
    with cluster.create_database() as url:
        yield url


@pytest.fixture
def blank_postgres_url(cluster):
    with cluster.create_database("template0") as url:
        yield url


@pytest.fixture
def directory_url(tmp_path):
    return (tmp_path / "blobs").as_uri()


@pytest.fixture
def start_replica(tmp_path, packs, postgres_url, directory_url):
    """Yield a function that starts an in-process replica, with keyword settings overrides."""
    with ExitStack() as stack:

        def start(**overrides):
            values = {
                "data_dir": tmp_path / secrets.token_hex(4),
                "database_url": postgres_url,
                "storage_url": directory_url,
                "api_key": ADMIN_KEY,
            }
            return stack.enter_context(open_api(Settings(**values | overrides), packs))

        yield start
