"""The memory and file descriptors that an upload uses, and its response at shutdown."""

import asyncio
import http.client
import io
import json
import random
import resource
import sys

import pytest
from starlette.datastructures import Headers

from facesearch.api.middleware.form_spool import FormSpool, SpooledUploadFile
from facesearch.settings import MIB
from harness.serving import CollectionApi, begin_request, run_server

_SERVER_SCRIPT = """#!{python}
from facesearch.api import server
from facesearch.cli.main import main

server._SHUTDOWN_TIMEOUT_SECONDS = 0.2
if __name__ == "__main__":
    main()
"""


@pytest.fixture
def server(tmp_path):
    """Yield a server with a short shutdown timeout."""
    script = tmp_path / "serve.py"
    script.write_text(_SERVER_SCRIPT.format(python=sys.executable))
    script.chmod(0o700)
    with run_server(tmp_path / "data", script) as running_server:
        yield running_server


def test_spooled_files_read_back_as_separate_files():
    async def write_and_compare_files():
        spool, generator = FormSpool(), random.Random(0)
        contents = [generator.randbytes(size) for size in (0, 5, 3 * MIB, 0, 70_000, 2 * MIB, 9)]
        files = [SpooledUploadFile(spool, "name", Headers()) for _ in contents]
        for file, content in zip(files, contents, strict=True):
            for offset in range(0, len(content), 100_000):
                await file.write(content[offset : offset + 100_000])
        for file, content in zip(files, contents, strict=True):
            assert (file.size, file.file.read()) == (len(content), content)
            file.file.seek(-min(len(content), 4), io.SEEK_END)
            assert file.file.read(100) == content[-4:]
            assert file.file.tell() == len(content)
            file.file.seek(len(content) + 1)
            assert file.file.read() == b""
        spool.close()

    asyncio.run(write_and_compare_files())


def test_server_bounds_upload_resources_and_sends_problem_at_shutdown(server, photos_by_person):
    album = CollectionApi.create(server.client)
    photo = photos_by_person[0][0].read_bytes()
    album.add_photos([photo])
    initial_memory = server.get_memory_mib("VmHWM")
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (128, 128))

    files = [bytes(MIB - 1)] * 150 + [bytes(MIB + 1)] * 150 + [photo]
    statuses = [image["status"] for image in album.add_photos(files)]
    assert statuses == ["rejected"] * 300 + ["duplicate"]
    assert server.get_memory_mib("VmHWM") - initial_memory < 100

    with begin_request(server, f"{album.url}/images", 10 * MIB) as connection:
        connection.sendall(b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n')
        connection.sendall(b"\r\n" + bytes(5 * MIB))
        assert album.get().is_success
        server.process.terminate()
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert response.getheader("Content-Type") == "application/problem+json"
        assert (response.status, json.load(response)["code"]) == (503, "shutting_down")
    assert server.process.wait() == 0
    assert "Traceback" not in server.log.read_text()
