import itertools
import sys

import pytest

from facesearch.settings import MIB
from harness.serving import CollectionApi, run_server


@pytest.fixture
def backend():
    """Use only SQLite: these tests read its files, or do not depend on the database."""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Yield one server process for the tests that need real sockets or resource limits."""
    if sys.platform != "linux":
        pytest.skip("needs /proc and prlimit")
    data_dir = tmp_path_factory.mktemp("server")
    with run_server(data_dir, max_upload_bytes=64 * MIB) as server_process:
        server_process.data_dir = data_dir
        server_process.collection_numbers = itertools.count()
        yield server_process


@pytest.fixture
def album(server):
    """Return an empty photo collection on `server`."""
    return CollectionApi.create(server.client, f"album-{next(server.collection_numbers)}")
