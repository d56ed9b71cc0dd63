import shutil
from functools import partial

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from facesearch import Client
from facesearch.cli.main import build_app
from harness.commands import run_command
from harness.serving import ADMIN_KEY, run_server


@pytest.fixture(scope="session")
def server_data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="session")
def server(server_data_dir):
    with run_server(server_data_dir) as server:
        yield server


@pytest.fixture
def server_database(server, server_data_dir):
    return sa.create_engine(f"sqlite:///{server_data_dir}/facesearch.db", poolclass=sa.NullPool)


@pytest.fixture
def client(server):
    with Client(server.url, ADMIN_KEY) as client:
        yield client
        for collection in list(client.collections()):
            client.collection(collection.name).delete()


@pytest.fixture
def album(client):
    """Return a handle to a collection that does not exist yet."""
    return client.collection("album")


@pytest.fixture
def invoke_cli(server, client):
    """Return a function that runs a command in this process, which saves its start-up time."""
    runner = CliRunner(env={"FACESEARCH_URL": server.url, "FACESEARCH_API_KEY": ADMIN_KEY})
    return lambda *arguments, input="": runner.invoke(build_app(), list(map(str, arguments)), input)


@pytest.fixture
def run_cli(server, album):
    """Return a function that runs a command against the server."""
    return partial(run_command, url=server.url, api_key=ADMIN_KEY)


@pytest.fixture
def make_directory(tmp_path):
    """Return a function that writes {relative path: photo path or bytes} to a directory."""

    def write_files(files):
        for relative_path, content in files.items():
            path = tmp_path / "photos" / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                shutil.copyfile(content, path)
        return tmp_path / "photos"

    return write_files
