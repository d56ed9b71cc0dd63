import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, try_to_load_from_cache

from facesearch.errors import SetupError
from facesearch.vision import hub
from facesearch.vision.photo import open_photo
from tests.vision.factories import (
    build_mean_colour_encoder,
    build_null_detector,
    encode_image,
    load_sample,
)

REAL_YUNET = hub.YUNET


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.request_count += 1
        content = self.server.files[self.path]
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.files[self.path])

    def log_message(self, *_):
        pass


def get_url_path(file):
    return f"/{file.repository}/resolve/main/{file.name}"


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), HubHandler)
    server.files, server.status, server.request_count = {}, 200, 0
    for name, content in (("YUNET", build_null_detector()), ("SFACE", build_mean_colour_encoder())):
        file = replace(getattr(hub, name), sha256=hashlib.sha256(content).hexdigest())
        monkeypatch.setattr(hub, name, file)
        server.files[get_url_path(file)] = content
    url = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    stop_server(server)


def stop_server(server):
    server.shutdown()
    server.server_close()


def get_load_error():
    with pytest.raises(SetupError) as exc_info:
        hub.load_opencv_pack()
    assert "--pack DIRECTORY" in exc_info.value.detail
    assert "--pack trial" in exc_info.value.detail
    return exc_info.value


def test_cached_pack_loads_without_requests(mock_hub):
    first = hub.load_opencv_pack()
    mock_hub.request_count = 0
    second = hub.load_opencv_pack()
    assert (second.name, second.fingerprint, mock_hub.request_count) == (
        "opencv",
        first.fingerprint,
        0,
    )


def test_corrupted_cached_file_is_downloaded_again(mock_hub, tmp_path):
    first = hub.load_opencv_pack()
    next(tmp_path.rglob(f"snapshots/*/{hub.SFACE.name}")).write_bytes(
        build_mean_colour_encoder(gain=2)
    )
    assert hub.load_opencv_pack().fingerprint == first.fingerprint


def test_download_with_wrong_checksum_is_rejected(mock_hub):
    mock_hub.files[get_url_path(hub.SFACE)] = build_mean_colour_encoder(gain=2)
    assert get_load_error().code == "wrong_checksum"


@pytest.mark.parametrize("status", [403, 404, 429, 503])
def test_http_error_is_not_retried(mock_hub, status):
    mock_hub.status = status
    assert (get_load_error().code, mock_hub.request_count) == ("hub_unreachable", 1)


def test_unreachable_hub_error_suggests_other_packs(mock_hub):
    stop_server(mock_hub)
    assert get_load_error().code == "hub_unreachable"


def test_real_detector_passes_checksum(mock_hub, shared, monkeypatch):
    monkeypatch.setattr(hub, "YUNET", REAL_YUNET)
    mock_hub.files[get_url_path(REAL_YUNET)] = (shared / "models" / REAL_YUNET.name).read_bytes()
    assert len(hub.load_opencv_pack().detect_faces(open_photo(encode_image(load_sample())))) == 1


def test_real_pack_separates_genuine_from_impostor():
    files = (hub.YUNET, hub.SFACE)
    if not all(try_to_load_from_cache(file.repository, file.name) for file in files):
        pytest.skip("needs the opencv pack in the hub's cache: run `facesearch serve` once")
    pack = hub.load_opencv_pack()
    photos = [
        open_photo(encode_image(image))
        for image in (load_sample(), load_sample(number=2), load_sample("s2"))
    ]
    probe, genuine, impostor = (
        pack.encode_faces(photo, pack.detect_faces(photo))[0] for photo in photos
    )
    assert probe @ genuine > pack.match_threshold > probe @ impostor
