"""Tests `ingest` on a directory that changes between runs."""

import io
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from facesearch.cli.sync import needs_confirmation
from facesearch.client import Photo
from facesearch.store.schema import images, source_files
from harness.serving import make_group_photo

XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
    'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
    'xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:description><rdf:Alt>'
    '<rdf:li xml:lang="x-default">{}</rdf:li>'
    "</rdf:Alt></dc:description></rdf:Description></rdf:RDF></x:xmpmeta>"
)


def encode_photo(source, caption=None, image_format="JPEG", orientation=1):
    """Return a file whose pixels do not depend on `caption`."""
    image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    xmp = XMP.format(caption).encode() if caption else b""
    image.save(buffer, image_format, xmp=xmp, exif=exif, quality=95, lossless=True, method=0)
    return buffer.getvalue()


def get_images(album):
    return {image.filename: image for image in album.images.all()}


@pytest.fixture
def faces(photos_by_person):
    """Twelve photos of different people."""
    return [photos[0] for photos in photos_by_person[:12]]


@pytest.fixture
def ingest(invoke_cli, tmp_path):
    """Return a function that ingests a directory into `album`, and returns the JSON summary."""

    def run_ingest(*options, directory=tmp_path / "photos"):
        result = invoke_cli("ingest", directory, "-c", "album", "--json", *options)
        assert result.exit_code == 0, (result.stderr, result.exception)
        return json.loads(result.stdout)

    return run_ingest


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP"])
@pytest.mark.parametrize("keep_originals", [True, False])
def test_metadata_edit_keeps_id_faces_and_labels(
    ingest, album, make_directory, faces, image_format, keep_originals
):
    make_directory({"a.img": encode_photo(faces[0], "first", image_format)})
    ingest("--keep-originals" if keep_originals else "--no-keep-originals")
    before = get_images(album)["a.img"]
    album.faces.label(before.faces[0].id, "speaker")
    album.images.update(before.id, metadata={**before.metadata, "event": "gala"})
    edited = encode_photo(faces[0], "second", image_format)
    make_directory({"a.img": edited})
    summary = ingest()
    (after,) = album.images.all()
    assert (summary["added_count"], summary["updated_count"]) == (0, 1)
    assert (after.id, after.faces[0].id) == (before.id, before.faces[0].id)
    assert after.faces[0].label == "speaker"
    assert after.metadata == {"caption": "second", "event": "gala"}
    assert album.images.file(after.id) == edited if keep_originals else after.image_url is None


def test_sidecar_edit_changes_only_the_values_that_it_changed(ingest, album, make_directory, faces):
    sidecar = make_directory({"a.pgm": faces[0], "a.xmp": XMP.format("one").encode()}) / "a.xmp"
    assert ingest()["skipped_by_suffix"] == {}
    image_id = get_images(album)["a.pgm"].id
    sidecar.write_text(XMP.format("two"))
    ingest()
    assert album.images.get(image_id).metadata == {"caption": "two"}
    sidecar.unlink()
    ingest()
    assert album.images.get(image_id).metadata == {}
    sidecar.write_text(XMP.format("three"))
    ingest()
    album.images.update(image_id, metadata={"caption": "corrected"})
    sidecar.write_text(XMP.format("three") + "\n")
    ingest()
    assert album.images.get(image_id).metadata == {"caption": "corrected"}


@pytest.mark.parametrize("keep_originals", [True, False])
def test_photos_from_the_previous_release_are_adopted_by_path_and_pixels(
    ingest, album, client, server_database, make_directory, faces, keep_originals
):
    client.create_collection("album", keep_originals=keep_originals)
    names = ["edited.jpg", "unchanged.jpg", "other tree.jpg", "other name.jpg"]
    files = [encode_photo(face) for face in faces[:4]]
    old_images = album.images.add([Photo(d, filename=n) for d, n in zip(files, names, strict=True)])
    with server_database.begin() as connection:
        connection.execute(images.update().values(origin=None))
    directory = make_directory(
        {
            "edited.jpg": encode_photo(faces[0], "caption"),
            "unchanged.jpg": files[1],
            "other tree.jpg": encode_photo(faces[5]),
            "renamed.jpg": files[3],
        }
    )
    assert ingest()["added_count"] == 1
    assert album.images.get(old_images[0].id).metadata == {"caption": "caption"}
    for name in ("unchanged.jpg", "renamed.jpg"):
        (directory / name).unlink()
    summary = ingest("--sync")
    assert summary["deleted_filenames"] == ["unchanged.jpg"]
    assert summary["kept_filenames"] == ["other name.jpg"]


def test_sync_follows_moves_replacements_and_removals(ingest, album, make_directory, faces):
    directory = make_directory({f"{n}.jpg": encode_photo(faces[n]) for n in range(9)})
    ingest()
    before = get_images(album)
    (directory / "new").mkdir()
    (directory / "0.jpg").rename(directory / "new/moved.jpg")
    for name in ("1.jpg", "2.jpg"):
        (directory / name).unlink()
    make_directory(
        {
            "new/edited.jpg": encode_photo(faces[1], "moved and edited"),
            "3.jpg": encode_photo(faces[9]),
            "4.jpg": encode_photo(faces[5]),
            "5.jpg": encode_photo(faces[4]),
            "6.jpg": b"\xff\xd8\xff a copy in progress",
        }
    )
    ingest()
    assert album.info().image_count == 10
    summary = ingest("--sync")
    after = get_images(album)
    assert sorted(summary["deleted_filenames"]) == ["2.jpg", "3.jpg"]
    moves = {
        "new/moved.jpg": "0.jpg",
        "new/edited.jpg": "1.jpg",
        "4.jpg": "5.jpg",
        "6.jpg": "6.jpg",
    }
    assert all(after[new_name].id == before[old_name].id for new_name, old_name in moves.items())
    assert after["3.jpg"].id != before["3.jpg"].id and len(after) == 8


def test_sync_keeps_photos_that_have_another_file_or_origin(
    ingest, album, make_directory, faces, tmp_path
):
    names = [
        "copy",
        "uploaded",
        "shared",
        "excluded/a",
        "absent/a",
        "locked/a",
        "linked/a",
        "stays",
    ]
    directory = make_directory(dict(zip(names, faces, strict=False)) | {"second copy": faces[0]})
    (directory / "linked").rename(tmp_path / "share")
    (directory / "linked").symlink_to(tmp_path / "share")
    make_directory({"../other/shared": faces[2], "../other/stays": faces[10]})
    ingest()
    ingest("--sync", directory=tmp_path / "other")
    album.images.add([faces[1], faces[11]])
    for name in ("copy", "uploaded", "shared"):
        (directory / name).unlink()
    shutil.rmtree(directory / "absent")
    shutil.rmtree(tmp_path / "share")
    scandir = os.scandir

    def deny_locked_directory(path):  # File permissions do not apply to root.
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "scandir", deny_locked_directory)
        summary = ingest("--sync", "--yes", "--exclude", "excluded", "--exclude", "absent/")
    assert summary["rejections"].keys() == {"locked/", "linked"}
    assert sorted(summary["kept_filenames"]) == ["shared", "uploaded"]
    assert album.info().image_count == 10 and "second copy" in get_images(album)
    (tmp_path / "other/shared").unlink()
    assert ingest("--sync", directory=tmp_path / "other")["deleted_filenames"] == ["shared"]


def test_large_deletion_needs_confirmation_and_empty_directory_deletes_nothing(
    ingest, invoke_cli, album, make_directory, faces, tmp_path
):
    directory = make_directory({f"{n}.pgm": faces[n] for n in range(5)})
    ingest()
    command = ("ingest", directory, "-c", "album", "--sync")
    directory.rename(tmp_path / "unmounted")
    make_directory({"README.txt": b"A mount point."})
    assert invoke_cli(*command, "--yes").exception.code == "no_photos"
    make_directory({"0.pgm": faces[0]})
    for answer in ("", "n\n"):
        result = invoke_cli(*command, input=answer)
        assert result.exception.code == "not_confirmed"
        assert "  4.pgm\n" in result.stderr and "4 of the 5 photos" in result.stderr
    assert album.info().image_count == 5
    assert "4 deleted" in invoke_cli(*command, input="y\n").stdout
    assert list(get_images(album)) == ["0.pgm"]


@pytest.mark.parametrize(
    ("deletion_count", "photo_count", "expected"),
    [
        (0, 0, False),
        (1, 1, False),
        (2, 2, True),
        (9, 20, False),
        (10, 100, True),
        (500, 10**6, True),
    ],
)
def test_confirmation_thresholds(deletion_count, photo_count, expected):
    assert needs_confirmation(deletion_count, photo_count) == expected


@pytest.mark.parametrize(("image_format", "keep_originals"), [("JPEG", False), ("WEBP", True)])
def test_erased_photos_stay_erased_after_an_edit_and_a_move(
    ingest, album, make_directory, photos_by_person, image_format, keep_originals
):
    person, other = photos_by_person[4], photos_by_person[5]
    sources = {"solo": person[4], "pair": make_group_photo(person[7], other[7])}
    directory = make_directory({n: encode_photo(s, None, image_format) for n, s in sources.items()})
    ingest("--keep-originals" if keep_originals else "--no-keep-originals")
    erasure_id = album.erase(person[:3], dry_run=False).erasure_id
    (redacted,) = album.images.all()
    for prefix, orientation in (("", 1), ("moved/", 3)):
        shutil.rmtree(directory)
        for name, source in sources.items():
            content = encode_photo(source, f"{prefix}edited", image_format, orientation)
            make_directory({prefix + name: content})
        assert sorted(ingest("--sync")["erased_paths"]) == [f"{prefix}pair", f"{prefix}solo"]
        (image,) = album.images.all()
        assert (image.sha256, image.filename, image.metadata) == (redacted.sha256, "pair", {})
    album.lift_erasure(erasure_id)
    assert ingest()["added_count"] == 2


def test_unchanged_run_opens_no_file_and_notices_deletions_on_the_server(
    ingest, album, make_directory, faces, server_database
):
    directory = make_directory(
        {
            "secret name/a.pgm": faces[0],
            "b.pgm": faces[1],
            "b.xmp": XMP.format("caption").encode(),
            "truncated.jpg": encode_photo(faces[2])[:900],
            "empty.jpg": b"",
            "notes.txt": b"text",
        }
    )
    first = ingest()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("facesearch.cli.uploader.read_photo", pytest.fail)
        for second in (ingest(), ingest("--sync")):
            assert second["duplicate_count"] == 2 and second["skipped_by_suffix"] == {".txt": 1}
            assert second["rejections"] == first["rejections"] and len(first["rejections"]) == 2
    with server_database.connect() as connection:
        assert "secret" not in str(connection.execute(source_files.select()).all())
    album.images.delete(get_images(album)["b.pgm"].id)
    assert ingest()["added_count"] == 1
    album.delete()
    assert ingest()["added_count"] == 2
    status = (directory / "b.pgm").stat()
    shutil.copyfile(faces[3], directory / "b.pgm")
    os.utime(directory / "b.pgm", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert ingest()["added_count"] == 1


def test_source_name_identifies_a_directory_at_another_path(
    ingest, make_directory, faces, tmp_path
):
    make_directory({"a": faces[0], "b": faces[1], "../mount/a": faces[0]})
    ingest("--source", "nas")
    summary = ingest("--source", "nas", "--sync", directory=tmp_path / "mount")
    assert summary["deleted_filenames"] == ["b"]


def test_nas_directories_and_excluded_paths_are_skipped(ingest, album, make_directory, faces):
    hidden = ["a/@eaDir/1.jpg/THUMB.jpg", "#recycle/1", "@Recycle/1", "$Recycle.Bin/1"]
    excluded = ["top/1", "a/raw/1", "a/1.tmp"]
    make_directory(dict.fromkeys(hidden + excluded, faces[0]) | {"a/top/1": faces[1]})
    summary = ingest("--exclude", "/top", "--exclude", "raw/", "--exclude", "*.tmp")
    assert list(get_images(album)) == ["a/top/1"]
    assert (summary["hidden_count"], summary["excluded_count"]) == (4, 3)


def test_storage_options_apply_only_to_a_new_collection(
    ingest, invoke_cli, album, make_directory, faces
):
    directory = make_directory({"a": faces[0]})
    ingest("--no-keep-originals", "--keep-previews")
    image = get_images(album)["a"]
    assert image.image_url is None and image.preview_url
    result = invoke_cli("ingest", directory, "-c", "album", "--keep-originals")
    assert "exists with keep_originals=false" in result.exception.detail
