"""A service whose decoders are real processes, which crash or hang on chosen files."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from facesearch.errors import InvalidInputError
from facesearch.services.photos import preparation
from facesearch.services.recognition import face_selection
from facesearch.services.recognition.decoder_processes import (
    create_pack_registry,
    run_decoder_processes,
)
from facesearch.services.recognition.photo_analysis import analyze_photo
from facesearch.settings import Settings
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_error_response,
    assert_status,
    make_group_photo,
    make_zip,
    open_api,
    wait_for_job,
)

CRASH_MARKER = b"crash the decoder"


def crash_on_marker(data, *arguments, **keywords):
    if data.endswith(CRASH_MARKER):
        os.kill(os.getpid(), signal.SIGKILL)
    return analyze_photo(data, *arguments, **keywords)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), pack="trial", api_key=ADMIN_KEY)
    with run_decoder_processes(settings) as queues:
        packs = create_pack_registry(settings, queues)
        with open_api(settings, packs) as api:
            api.queues, api.packs = queues, packs
            yield api


@contextmanager
def shorten_timeout(queue):
    timeout_seconds, queue.timeout_seconds = queue.timeout_seconds, 1
    try:
        yield
    finally:
        queue.timeout_seconds = timeout_seconds


def test_crash_rejects_only_its_file_in_an_import(service, photos_by_person, monkeypatch):
    monkeypatch.setattr(preparation, "analyze_photo", crash_on_marker)
    files = {path.name: path.read_bytes() for path in photos_by_person[0][:4]}
    files["bad.pgm"] = photos_by_person[1][0].read_bytes() + CRASH_MARKER
    response = CollectionApi.create(service, "crash").post(
        "/imports", files={"file": make_zip(files)}
    )
    result = wait_for_job(service, response)["result"]
    assert (result["added"], result["rejected"]) == (4, 1)
    assert "decoder_crashed" in str(result)


def test_crash_on_a_query_photo_names_the_file(service, monkeypatch):
    monkeypatch.setattr(face_selection, "_encode_candidates", crash_on_marker)
    album = CollectionApi.create(service, "query")
    response = album.post("/search", files={"examples": ("selfie.jpg", CRASH_MARKER)})
    assert assert_error_response(response, 422, "decoder_crashed")["filename"] == "selfie.jpg"


def test_hung_task_is_killed_and_the_next_one_runs(service):
    decoder = service.packs.query_decoder
    with shorten_timeout(service.queues.queries), pytest.raises(InvalidInputError) as raised:
        decoder.run_task(time.sleep, 600)
    assert raised.value.code == "decoder_timeout"
    assert decoder.run_task(os.getpid) != os.getpid()


def test_queries_have_their_own_processes_at_a_higher_priority(service):
    query_niceness = service.packs.query_decoder.run_task(os.nice, 0)
    assert service.packs.background_decoder.run_task(os.nice, 0) == max(query_niceness, 10)
    assert query_niceness == os.nice(0)


def test_previews_erasure_and_upload_blocks_work_across_processes(service, photos_by_person):
    album = CollectionApi.create(service, "erasure")
    erased_photos, other_photos = photos_by_person[0], photos_by_person[5]
    (image,) = album.add_photos([make_group_photo(erased_photos[0], other_photos[0])])
    assert service.get(image["preview_url"]).headers["content-type"] == "image/jpeg"
    assert_error_response(album.post("/search", files={"examples": b"text"}), 422, "not_an_image")

    form = {"dry_run": False, "block_uploads": True}
    assert_status(
        album.post("/erasures", files={"examples": erased_photos[0].read_bytes()}, data=form)
    )
    redacted_image = assert_status(album.get(f"/images/{image['id']}"))
    assert len(redacted_image["faces"]) == 1
    assert service.get(redacted_image["image_url"]).is_success
    (screened,) = album.add_photos([make_group_photo(erased_photos[0], other_photos[1])])
    assert len(screened["faces"]) == 1


def test_recipe_with_state_is_sent_to_the_decoder(service, photos_by_person):
    album = CollectionApi.create(service, "fused", recipe="fused")
    (image,) = album.add_photos(photos_by_person[0][:1])
    (result,) = album.search_by_photos(photos_by_person[0][:1])
    assert result["image_id"] == image["id"]
