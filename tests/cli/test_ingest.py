import io
import os
from pathlib import Path

from PIL import Image

from facesearch.client.images import MAX_BATCH_BYTES, iter_upload_batches
from facesearch.client.sources import PhotoSource
from facesearch.errors import UnavailableError
from harness.commands import assert_success, get_error_line
from harness.serving import make_group_photo

HEIC = Path(__file__).parents[1] / "vision" / "second_is_primary_and_turned.heic"


def encode_image(path, image_format):
    buffer = io.BytesIO()
    Image.open(path).save(buffer, image_format)
    return buffer.getvalue()


def get_images_by_filename(album):
    return {image.filename: image for image in album.images.all()}


def test_photos_are_detected_by_content_and_other_files_are_reported(
    run_cli, album, make_directory, photos_by_person
):
    photos = photos_by_person[0]
    jpeg = encode_image(photos[2], "JPEG")
    directory = make_directory(
        {
            "no extension": encode_image(photos[0], "TIFF"),
            "png.txt": encode_image(photos[1], "PNG"),
            "phone": HEIC,
            "truncated.jpg": jpeg[: len(jpeg) // 2],
            "truncated header": jpeg[:30],
            "empty.jpg": b"",
            "notes.txt": b"Not a photo.",
            "film.mp4": b"\0\0\0\x18ftypisom" + bytes(100),
            ".thumbnails/1.jpg": jpeg,
        }
    )
    os.mkfifo(directory / "pipe")
    lines = assert_success(run_cli("ingest", directory, "--collection", "album")).splitlines()
    assert set(get_images_by_filename(album)) == {"no extension", "png.txt", "phone"}
    rejected = dict(line.strip().split(": ", 1) for line in lines if line.startswith("  "))
    assert set(rejected) == {"truncated.jpg", "truncated header", "empty.jpg"}
    assert "damaged" in rejected["truncated.jpg"]
    assert lines[-1].startswith("3 added") and lines[-1].endswith("3 rejected, 4 skipped.")


def test_symlinks_are_followed_except_to_ancestors_and_visited_directories(
    run_cli, album, make_directory, photos_by_person, tmp_path
):
    directory = make_directory(
        {"z/1.pgm": photos_by_person[0][0], "../outside/2.pgm": photos_by_person[0][1]}
    )
    make_directory({"../private.pgm": photos_by_person[0][2]})
    links = {"a": "z", "z/back": directory, "up": tmp_path, "out": tmp_path / "outside"}
    for name, target in (links | {"gone": "nowhere", "self": "self"}).items():
        (directory / name).symlink_to(target)
    output = assert_success(run_cli("ingest", directory, "--collection", "album"))
    assert set(get_images_by_filename(album)) == {"z/1.pgm", "out/2.pgm"}
    assert "gone: The file cannot be read" in output and "self: The file cannot be read" in output
    assert "0 duplicate" in output


def test_unicode_names_are_stored_and_control_characters_are_escaped(
    run_cli, album, make_directory, photos_by_person
):
    names = ["東京/写真.pgm", os.fsdecode(b"Jos\xe9/1.pgm"), "[red]a;b/1.pgm"]
    files = dict(zip(names, photos_by_person[0], strict=False)) | {"\x1b[2J[bold]\n.jpg": b"no"}
    output = assert_success(
        run_cli("ingest", make_directory(files), "-c", "album", "--labels-from-folders")
    )
    assert {
        name: image.faces[0].label for name, image in get_images_by_filename(album).items()
    } == {
        "東京/写真.pgm": "東京",
        "Jos%E9/1.pgm": "Jos%E9",
        "[red]a;b/1.pgm": "[red]a;b",
    }
    assert r"  \x1b[2J[bold]\n.jpg: " in output


def test_rerun_applies_missing_attributes_and_reports_conflicts(
    run_cli, album, make_directory, photos_by_person, tmp_path
):
    directory = make_directory(
        {"a/1.pgm": photos_by_person[0][0], "b/2.pgm": photos_by_person[1][0]}
    )
    csv = tmp_path / "photos.csv"
    csv.write_text("file,event,external_id\n1.pgm,gala,\nb/2.pgm,gala,two\n")
    assert_success(run_cli("ingest", directory, "-c", "album", "--csv", csv))
    csv.write_text(
        "\ufeffFile;Event;Year;External ID\n1.pgm;fair;2024;one\nmissing.jpg;;;\n", "utf-8"
    )
    output = assert_success(
        run_cli("ingest", directory, "-c", "album", "--csv", csv, "--labels-from-folders")
    )
    first, second = get_images_by_filename(album).values()
    assert (first.metadata, first.external_id) == ({"event": "gala", "year": "2024"}, "one")
    assert [first.faces[0].label, second.faces[0].label, second.external_id] == ["a", "b", "two"]
    assert "  a/1.pgm: metadata.event\n" in output
    assert "matched no file:\n  missing.jpg\n" in output


def test_interrupted_run_resumes_without_reuploading(
    invoke_cli, album, make_directory, photos_by_person, monkeypatch
):
    paths = [path for person in photos_by_person[:7] for path in person]
    names = [f"{index:02}.pgm" for index in range(len(paths))]
    directory = make_directory(dict(zip(names, paths, strict=True)))
    add_photos, uploaded_filenames, failing_filenames = PhotoSource.add_photos, [], {"32.pgm"}

    def add_or_fail(source, photos):
        if photos[0].photo.filename in failing_filenames:
            raise UnavailableError("unreachable", "Connection refused.")
        uploaded_filenames.extend(photo.photo.filename for photo in photos)
        return add_photos(source, photos)

    monkeypatch.setattr(PhotoSource, "add_photos", add_or_fail)
    first = invoke_cli("ingest", directory, "-c", "album")
    assert isinstance(first.exception, UnavailableError)
    assert "38 added" in first.stdout and album.info().image_count == 38
    failing_filenames.clear()
    second = invoke_cli("ingest", directory, "-c", "album")
    assert sorted(uploaded_filenames) == names
    assert "32 added" in second.stdout and "38 duplicate" in second.stdout


def test_batches_are_limited_by_count_and_bytes():
    sizes = [1] * 33 + [MAX_BATCH_BYTES + 1, MAX_BATCH_BYTES // 2, MAX_BATCH_BYTES // 2, 1]
    assert [len(batch) for batch in iter_upload_batches(sizes, int)] == [32, 1, 1, 2, 1]


def test_invalid_csv_fails_before_collection_is_created(
    run_cli, server, make_directory, photos_by_person
):
    files = {
        "a/1.pgm": photos_by_person[0][0],
        "b/1.pgm": photos_by_person[1][0],
        "x": b"file,label\n1.pgm,a",
    }
    directory = make_directory(files)
    assert "matches both" in get_error_line(
        run_cli("ingest", directory, "-c", "album", "--csv", directory / "x")
    )
    assert server.client.get("/v1/collections/album").status_code == 404


def test_directory_without_usable_photos_exits_with_1(run_cli, make_directory):
    process = run_cli(
        "ingest", make_directory({"truncated.jpg": b"\xff\xd8\xff\xe0"}), "-c", "album"
    )
    assert process.returncode == 1 and "1 rejected" in process.stdout
    assert "contains no usable photo" in process.stderr


def test_rerun_succeeds_after_main_face_is_deleted(
    run_cli, album, make_directory, photos_by_person
):
    directory = make_directory(
        {"a/1.png": make_group_photo(photos_by_person[0][0], photos_by_person[1][0])}
    )
    ingest = ("ingest", directory, "-c", "album", "--labels-from-folders")
    assert_success(run_cli(*ingest))
    album.faces.delete(get_images_by_filename(album)["a/1.png"].faces[0].id)
    assert "  a/1.png: label\n" in assert_success(run_cli(*ingest))
    assert [face.label for face in get_images_by_filename(album)["a/1.png"].faces] == [None]


def test_rerun_uploads_missing_originals(run_cli, album, make_directory, photos_by_person):
    arguments = (
        "ingest",
        make_directory({"one.pgm": photos_by_person[0][0]}),
        "--collection",
        "album",
    )
    assert_success(run_cli(*arguments))
    album.update(keep_originals=False)
    make_directory({"two.pgm": photos_by_person[0][2]})
    assert_success(run_cli(*arguments))
    assert get_images_by_filename(album)["two.pgm"].image_url is None
    album.update(keep_originals=True)
    assert_success(run_cli(*arguments))
    assert get_images_by_filename(album)["two.pgm"].image_url


def test_rerun_does_not_restore_erased_photos(run_cli, album, make_directory, photos_by_person):
    person, other = photos_by_person[4], photos_by_person[5]
    directory = make_directory(
        {"solo.pgm": person[4], "pair.png": make_group_photo(person[7], other[7])}
    )
    assert_success(run_cli("ingest", directory, "--collection", album.name))
    album.erase(person[:3], dry_run=False)
    summary = assert_success(run_cli("ingest", directory, "--collection", album.name))
    assert "they were erased:\n  pair.png\n  solo.pgm\n" in summary
    assert "0 added (faces: 0), 0 duplicate, 2 erased, 0 rejected" in summary
    assert (album.info().image_count, album.info().face_count) == (1, 1)
