import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest


@contextmanager
def run_milvus_server(data_directory, port=None):
    """Run a Milvus Lite server on loopback, and yield its port."""
    pytest.importorskip("pymilvus", reason="requires the `milvus` extra")
    pytest.importorskip("milvus_lite", reason="requires Milvus Lite")
    if port is None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
    options = ["--data-dir", str(data_directory), "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "milvus_lite", "server", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _is_listening(port):
                assert server.poll() is None, "Milvus Lite did not start"
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def _is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def milvus_uri(tmp_path_factory):
    with run_milvus_server(tmp_path_factory.mktemp("milvus")) as port:
        yield f"http://127.0.0.1:{port}"
