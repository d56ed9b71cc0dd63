"""An injected failure causes a clear error or a recovery, and never a wrong result."""

import asyncio
import itertools
import resource
import shutil
from contextlib import contextmanager

import pytest

from facesearch.api.app import create_app
from facesearch.services.recognition.packs import PackRegistry
from facesearch.settings import MIB, Settings
from facesearch.store.blobs.directory import DirectoryBlobStore
from facesearch.vision.directory_pack import EXAMPLE_MANIFEST
from harness.server_log import find_logged_errors
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_error_response,
    assert_status,
    begin_request,
    find_inconsistencies,
    get_face_ids,
    make_file_parts,
    make_npz,
    make_zip,
    open_api,
    wait_for_job,
)
from harness.synthetic import generate_faces
from tests.vision.factories import build_mean_colour_encoder, build_null_detector


@contextmanager
def limit_file_size(server, max_bytes):
    original_limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, original_limits)


def test_full_disk_rejects_writes_and_allows_searches(server, album, photos_by_person):
    photos = photos_by_person[4]
    first_image, *_ = album.add_photos(photos[:3])
    classifier_id = album.create_classifier(photos[3:5])["id"]
    expected_ids = get_face_ids(album.search_by_model(classifier_id))
    large_photo = photos[5].read_bytes() + bytes(2 * MIB)  # Over 1 MiB is spooled to disk.

    with limit_file_size(server, 1):
        for response in (
            album.post("/images", files=make_file_parts("files", photos[5:7])),
            album.post("/images", files={"files": large_photo}),
            album.post("/vectors", files={"file": make_npz(features=generate_faces(5, 1)[0])}),
            album.post(
                "/classifiers", files=make_file_parts("examples", photos[:1]), data={"name": "a"}
            ),
            album.post("/imports", files={"file": make_zip({"a.pgm": photos[5].read_bytes()})}),
            album.delete(f"/images/{first_image['id']}"),
            album.get("/vectors"),
        ):
            assert response.status_code == 503, response.text
            assert response.json()["code"] in ("database_unavailable", "storage_unavailable")
            assert response.headers["Retry-After"]
        assert get_face_ids(album.search_by_model(classifier_id)) == expected_ids != []
        assert album.get(f"/images/{first_image['id']}/file").content == photos[0].read_bytes()

    assert assert_status(album.get())["face_count"] == 3
    assert album.add_photos(photos[5:6])[0]["status"] == "added"
    assert not find_inconsistencies(Settings(data_dir=server.data_dir))


def test_upload_that_fills_disk_stores_nothing(api, photos_by_person, monkeypatch):
    album, put_blobs, call_numbers = (
        CollectionApi.create(api),
        DirectoryBlobStore.put,
        itertools.count(1),
    )

    def fail_third_write(store, blobs):
        put_blobs(store, blobs)
        if next(call_numbers) == 3:
            put_blobs(store, {f"{next(iter(blobs))}/not-a-directory": b""})

    monkeypatch.setattr(DirectoryBlobStore, "put", fail_third_write)
    response = album.post("/images", files=make_file_parts("files", photos_by_person[0][:4]))
    assert_error_response(response, 503, "storage_unavailable")
    assert assert_status(album.get())["image_count"] == 0
    assert not list(api.container.blobs.list())


def test_client_disconnect_stores_nothing(server, album, photos_by_person):
    part_headers = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.pgm"\r\n\r\n'
    part = part_headers + photos_by_person[0][0].read_bytes() + b"\r\n"
    log_offset = len(server.log.read_text())
    with begin_request(server, f"{album.url}/images", length=3 * len(part)) as connection:
        connection.sendall(2 * part)
    assert album.add_photos(photos_by_person[0][:1])[0]["status"] == "added"
    assert assert_status(album.get())["image_count"] == 1
    assert find_logged_errors(server.log.read_text()[log_offset:]) == []


def test_truncated_form_is_rejected(api, photos_by_person):
    album = CollectionApi.create(api)
    complete_request = api.build_request(
        "POST", "/", files=make_file_parts("files", photos_by_person[0][:2])
    )
    headers = {"Content-Type": complete_request.headers["Content-Type"]}
    assert_error_response(
        album.post("/images", content=complete_request.read()[:-500], headers=headers),
        400,
        "bad_request",
    )
    assert assert_status(album.get())["image_count"] == 0


def test_stalled_body_times_out(api):
    app = create_app(api.app.state.container, body_timeout_seconds=0.05)
    messages = []

    async def send(message):
        messages.append(message)

    headers = [(b"authorization", f"Bearer {ADMIN_KEY}".encode())]
    request = {"type": "http", "method": "POST", "path": "/v1/collections", "query_string": b""}
    asyncio.run(app(request | {"headers": headers}, asyncio.Event().wait, send))
    assert messages[0]["status"] == 408


def test_missing_blob_is_reported_and_does_not_block_search_or_deletion(
    api, settings, photos_by_person
):
    album = CollectionApi.create(api)
    (image,) = album.add_photos(photos_by_person[4][:1])
    for path in (settings.data_dir / "blobs").glob("*/*/*"):
        path.unlink()
    for link in (image["image_url"], image["preview_url"], image["faces"][0]["thumbnail_url"]):
        assert_error_response(api.get(link), 404, "blob_missing")
    assert len(album.search_by_photos(photos_by_person[4][:1])) == 1
    job = wait_for_job(api, album.post("/encodings", json={"recipe": "deep"}), "failed")
    assert job["error"]["code"] == "blob_missing"
    assert_status(album.delete(f"/images/{image['id']}"), 204)
    assert not find_inconsistencies(settings)


def test_snapshot_write_failure_does_not_affect_requests(settings, packs):
    with open_api(settings, packs) as api:
        face_ids = CollectionApi.create(api, dimension=16).add_vectors(generate_faces(9, 1, 16)[0])
    shutil.rmtree(settings.snapshot_dir)
    settings.snapshot_dir.write_text("not a directory")
    for face_id in face_ids[:2]:
        with open_api(settings, packs) as api:
            assert_status(CollectionApi(api).delete(f"/faces/{face_id}"), 204)
            results = CollectionApi(api).search_by_example(face_id=face_ids[-1], matches_only=False)
    assert sorted(get_face_ids(results)) == face_ids[2:]


@pytest.mark.parametrize(
    "model",
    [build_mean_colour_encoder()[:99], build_mean_colour_encoder(gain=2)],
    ids=["truncated", "replaced"],
)
def test_changed_model_file_blocks_photo_encoding(settings, packs, photos_by_person, model):
    pack_directory = settings.data_dir.with_name("pack")
    pack_directory.mkdir()
    encoder = pack_directory / "face_recognition_sface_2021dec.onnx"
    encoder.write_bytes(build_mean_colour_encoder())
    (pack_directory / "face_detection_yunet_2023mar.onnx").write_bytes(build_null_detector())
    (pack_directory / "pack.toml").write_text(EXAMPLE_MANIFEST)
    with open_api(settings, PackRegistry(str(pack_directory), "CPUExecutionProvider")) as api:
        (face_id,) = CollectionApi.create(api).add_vectors([[1.0, 0, 0]])
    encoder.write_bytes(model)
    with open_api(settings, packs) as api:
        album, photo = CollectionApi(api), photos_by_person[0][0].read_bytes()
        assert_error_response(album.post("/images", files={"files": photo}), 409, "pack_mismatch")
        assert_error_response(
            album.post("/search", files={"examples": photo}), 409, "pack_mismatch"
        )
        assert get_face_ids(album.search_by_example(face_id=face_id)) == [face_id]
