"""Importing zip and tar archives as a job."""

import gzip
import io
import tarfile
import threading

import pytest

from facesearch.services.photos.ingest import IngestService
from facesearch.store import schema
from facesearch.store.blobs import parts
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    make_zip,
    open_api,
    wait_for_job,
    wait_until,
)


def make_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def start_import(collection, archive, csv=None, **fields):
    files = {"file": ("photos", archive)} | ({"csv": ("attributes.csv", csv)} if csv else {})
    return collection.post("/imports", files=files, data=fields)


def make_zip_of_70_photos(photos_by_person):
    photos = [photo for person in photos_by_person[:7] for photo in person]
    return make_zip({f"{index}.pgm": photo.read_bytes() for index, photo in enumerate(photos)})


@pytest.fixture
def pause_events(monkeypatch):
    """Return two events: the import sets `paused` before batch 2, then waits for `resume`."""
    add_photos, calls = IngestService.add_photos, []
    paused, resume = threading.Event(), threading.Event()

    def add_photos_with_pause(*arguments):
        calls.append(None)
        if len(calls) == 2:
            paused.set()
            resume.wait(30)
        return add_photos(*arguments)

    monkeypatch.setattr(IngestService, "add_photos", add_photos_with_pause)
    return paused, resume


@pytest.mark.parametrize("make_archive", [make_zip, make_tar])
def test_import_applies_the_embedded_csv_and_directory_labels(
    api, album, photos_by_person, make_archive, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "PART_BYTES", 5000)
    first, second, third = (photo.read_bytes() for photo in photos_by_person[0][:3])
    csv_text = "File;Label;Event\r\nbo/2.pgm;Bo B;gala\r\nmissing.jpg;x;y\r\n"
    traversal_path = f"../../..{tmp_path}/escaped.pgm"
    files = {
        "set/Zoë/1.pgm": first,
        "set/bo/2.pgm": second,
        "set/bo/copy.pgm": second,
        traversal_path: third,
        "set/notes.txt": b"not a photo",
        "__MACOSX/set/._1.pgm": b"junk",
        "set/Metadata.csv": csv_text.encode("utf-8-sig"),
    }
    job = wait_for_job(api, start_import(album, make_archive(files), labels_from_folders=True))

    result = job["result"]
    assert (job["done"], job["total"]) == (5, 5)
    assert (result["added"], result["duplicate"], result["rejected"]) == (3, 1, 1)
    assert [error["filename"] for error in result["errors"]] == ["set/notes.txt"]
    assert result["unused_csv_rows"] == ["missing.jpg"]
    zoe, bo, _ = assert_status(album.get("/images"))["images"]
    assert zoe["faces"][0]["label"] == "Zoë"
    assert (bo["faces"][0]["label"], bo["metadata"]) == ("Bo B", {"event": "gala"})
    assert not (tmp_path / "escaped.pgm").exists()
    wait_until(lambda: len(list(api.container.blobs.list())) == 6)


def test_invalid_archive_or_csv_is_rejected_before_a_job_is_created(api, album):
    assert_error_response(start_import(album, b"no archive"), 422, "bad_archive")
    assert_error_response(start_import(album, make_zip({})), 422, "bad_archive")
    assert_error_response(
        start_import(album, make_zip({"a": b"a"}), csv=b"label\nann\n"), 422, "bad_csv"
    )
    assert assert_status(api.get("/v1/jobs"))["jobs"] == []
    assert not list(api.container.blobs.list())


def test_import_rejects_only_the_corrupt_entry(api, album, photos_by_person):
    archive = bytearray(
        make_zip({photo.name: photo.read_bytes() for photo in photos_by_person[0][:2]})
    )
    archive[200] ^= 0xFF
    result = wait_for_job(api, start_import(album, bytes(archive)))["result"]
    assert (result["added"], result["errors"][0]["code"]) == (1, "bad_archive")


def test_cancelled_import_commits_no_further_batch(api, album, photos_by_person, pause_events):
    paused, resume = pause_events
    job = assert_status(start_import(album, make_zip_of_70_photos(photos_by_person)), 202)
    assert paused.wait(30)
    assert assert_status(api.delete(f"/v1/jobs/{job['id']}"))["state"] == "cancelled"
    resume.set()
    api.container.job_worker.stop()
    assert (
        assert_status(album.get())["image_count"]
        == assert_status(api.get(f"/v1/jobs/{job['id']}"))["done"]
        == 32
    )
    wait_until(lambda: len(list(api.container.blobs.list())) == 64)


def test_import_resumes_after_a_restart(settings, packs, photos_by_person, pause_events):
    paused, resume = pause_events
    with open_api(settings, packs) as api:
        response = start_import(CollectionApi.create(api), make_zip_of_70_photos(photos_by_person))
        assert paused.wait(30)
        threading.Timer(0.2, resume.set).start()
        api.container.job_worker.stop()
        assert assert_status(CollectionApi(api).get())["image_count"] < 70
    with open_api(settings, packs) as api:
        result = wait_for_job(api, response)["result"]
        assert (result["added"], result["duplicate"]) == (70, 0)


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_resumed_import_loses_no_photo_to_newly_skipped_files(settings, packs, photos_by_person):
    names = ["#recycle/1.pgm", "a/@eaDir/2.pgm/thumb.pgm", "a/2.pgm"]
    archive = make_zip({name: photos_by_person[0][n].read_bytes() for n, name in enumerate(names)})
    with open_api(settings.model_copy(update={"job_threads": 0}), packs) as api:
        response = start_import(CollectionApi.create(api), archive)
        with api.container.database.begin_write() as connection:
            connection.execute(schema.jobs.update().values(done=2, total=3))
    with open_api(settings, packs) as api:
        wait_for_job(api, response)
        images = assert_status(CollectionApi(api).get("/images"))["images"]
        assert [image["filename"] for image in images] == ["a/2.pgm"]


def test_corrupt_tar_header_fails_the_import(api, album):
    archive = bytearray(gzip.decompress(make_tar({"a": b"a", "b": b"b", "c": b"c"})))
    archive[archive.index(b"b\0")] ^= 1
    assert (
        wait_for_job(api, start_import(album, bytes(archive)), "failed")["error"]["code"]
        == "bad_archive"
    )


def test_csv_row_matching_two_files_fails_the_import(api, album):
    archive = make_zip({"a/1.jpg": b"a", "b/1.jpg": b"b"})
    job = wait_for_job(api, start_import(album, archive, csv=b"file,label\n1.jpg,ann\n"), "failed")
    assert job["error"]["code"] == "bad_csv"


def test_non_utf8_directory_names_give_distinct_labels(api, album, photos_by_person):
    files = {
        f"{name}/1.pgm": photos_by_person[ord(name) % 2][0].read_bytes() for name in "\udce8\udce9"
    }
    wait_for_job(api, start_import(album, make_tar(files), labels_from_folders=True))
    assert [face["label"] for face in assert_status(album.get("/faces"))["faces"]] == ["%E8", "%E9"]
