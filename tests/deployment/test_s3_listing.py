"""S3 without s3:ListBucket, and with keys that obstore cannot parse, against a mock of AWS."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from facesearch.errors import NotFoundError, UnavailableError
from facesearch.settings import Settings
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.blobs.factory import open_blob_store
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_error_response,
    find_inconsistencies,
    open_api,
)

STORAGE_URL = "s3://bucket/prefix"
_OBJECT_XML = (
    "<Contents><Key>{}</Key><Size>0</Size>"
    "<LastModified>2025-01-01T00:00:00Z</LastModified></Contents>"
)


class S3Handler(BaseHTTPRequestHandler):
    """Serves `server.objects`, and responds with 403 to `server.denied_actions`."""

    def handle_request(self):
        url, objects = urlsplit(self.path), self.server.objects
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action = {"PUT": "put", "POST": "delete"}.get(self.command, "get" if key else "list")
        is_missing = action == "get" and key not in objects
        denied_actions = self.server.denied_actions
        if action in denied_actions or (is_missing and "list" in denied_actions):
            self.send_body(403, b"<Error><Code>AccessDenied</Code></Error>")
        elif is_missing:
            self.send_body(404, b"<Error><Code>NoSuchKey</Code></Error>")
        elif action == "list":
            self.send_body(200, self.build_listing(dict(parse_qsl(url.query))).encode())
        elif action == "delete":
            for deleted_key in re.findall("<Key>(.*?)</Key>", body.decode()):
                objects.pop(deleted_key, None)
            self.send_body(200, b"<DeleteResult></DeleteResult>")
        elif action == "put":
            objects[key] = body
            self.send_body(200, b"")
        else:
            self.send_body(200, objects[key])

    do_GET = do_HEAD = do_PUT = do_POST = handle_request  # noqa: N815

    def build_listing(self, query):
        prefix, keys, directories = query.get("prefix", ""), [], set()
        for key in sorted(self.server.objects):
            if key.startswith(prefix) and key > query.get("start-after", ""):
                name, separator, _ = key.removeprefix(prefix).partition("/")
                if separator and "delimiter" in query:
                    directories.add(f"{prefix}{name}/")
                else:
                    keys.append(key)
        elements = [_OBJECT_XML.format(key) for key in keys] + [
            f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in directories
        ]
        return f"<ListBucketResult>{''.join(elements)}</ListBucketResult>"

    def send_body(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"0"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def s3_mock(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), S3Handler) as server:
        server.objects, server.denied_actions = {}, set()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        # Explicit credentials disable the client's discovery.
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mock")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mock")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "foreign_keys",
    [["/a"], ["logs//a"], ["1//a"], ["1/ab//a"], ["1/ab/c//d"], ["logs//a", "1//a", "20/ab//a"]],
)
def test_listing_skips_foreign_keys_with_empty_segments(s3_mock, foreign_keys):
    blobs = open_blob_store(STORAGE_URL)
    expected = ["1/00/00a", "1/ab/abc", "1/ff/ffa", "20/ab/abc"]
    s3_mock.objects.update({f"prefix/{key}": b"" for key in expected + foreign_keys})
    assert sorted(blobs.list()) == expected


@pytest.mark.parametrize("denied_actions", [{"get"}, {"get", "list"}])
def test_denied_read_is_an_outage_that_ends_without_list_permission(s3_mock, denied_actions):
    blobs, key = open_blob_store(STORAGE_URL), generate_blob_key(1)
    blobs.put({key: b"photo"})
    s3_mock.denied_actions = denied_actions
    with pytest.raises(UnavailableError, match="rejected the credentials"):
        blobs.get(key)

    s3_mock.denied_actions = {"list"}
    s3_mock.objects.pop("prefix/probe", None)
    assert blobs.get(key) == b"photo"
    with pytest.raises(NotFoundError, match="missing"):
        blobs.get(generate_blob_key(1))


def test_server_stores_photos_without_list_permission(
    s3_mock, tmp_path, packs, photos_by_person, caplog
):
    s3_mock.denied_actions = {"list"}
    settings = Settings(data_dir=tmp_path, storage_url=STORAGE_URL, api_key=ADMIN_KEY)
    photo = photos_by_person[0][0]
    with open_api(settings, packs) as api:
        album = CollectionApi.create(api)
        file_path = f"/images/{album.add_photos([photo])[0]['id']}/file"
        assert album.get(file_path).content == photo.read_bytes()
        assert any(key.startswith("prefix/installations/") for key in s3_mock.objects)
        s3_mock.objects.clear()
        assert_error_response(album.get(file_path), 404, "blob_missing")
    assert "s3:ListBucket" in caplog.text
    with pytest.raises(UnavailableError, match="s3:ListBucket"):
        find_inconsistencies(settings)
