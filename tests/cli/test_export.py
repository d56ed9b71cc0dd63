"""`facesearch export`."""

import csv
import io

import pytest
from PIL import Image

from facesearch import Client, Photo
from facesearch.cli.export_csv import write_csv
from facesearch.cli.export_xmp import SidecarWriter
from facesearch.errors import InvalidInputError
from harness.commands import assert_success
from harness.exiftool import read_tags, to_stored_area, to_stored_image, write_tags
from harness.serving import ADMIN_KEY, make_group_photo

NAME = 'Zoë <"O\'Neil"> & Co'


@pytest.fixture
def client(server, album):
    with Client(server.url, ADMIN_KEY) as client:
        client.create_collection("album")
        yield client


def export_sidecars(album, directory):
    writer = SidecarWriter(album, directory)
    writer.write_sidecars()
    return {name: count for name, count in writer.counts.items() if count}


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*.xmp"))


def test_regions_are_read_back_under_every_orientation(
    client, album, run_cli, photos_by_person, tmp_path, monkeypatch
):
    upright = Image.open(io.BytesIO(make_group_photo(*(photos_by_person[i][0] for i in (1, 4)))))
    paths = [tmp_path / f"{orientation}.jpg" for orientation in range(1, 9)]
    for orientation, path in enumerate(paths, 1):
        exif = Image.Exif()
        exif[274] = orientation
        to_stored_image(upright, orientation).save(path, exif=exif)
    faces = [min(image.faces, key=lambda face: face.box.x) for image in album.images.add(paths)]
    for face in faces:
        album.faces.label(face.id, NAME)

    assert_success(run_cli("export", "--collection", "album", "--xmp", tmp_path / "out"))

    sidecars = [tmp_path / "out" / f"{path.name}.xmp" for path in paths]
    for orientation, (face, tags) in enumerate(zip(faces, read_tags(*sidecars), strict=True), 1):
        (region,) = tags["RegionInfo"]["RegionList"]
        box, area = face.box, region["Area"]
        corners = (box.x, box.y, box.x + box.width, box.y + box.height)
        actual = (area["X"] - area["W"] / 2, area["Y"] - area["H"] / 2, area["W"], area["H"])
        assert actual == pytest.approx(to_stored_area(corners, upright.size, orientation), abs=1e-4)
        assert (region["Name"], region["Type"]) == (NAME, "Face")
        size = tags["RegionInfo"]["AppliedToDimensions"]
        assert (size["W"], size["H"]) == to_stored_image(upright, orientation).size
    client.create_collection("copy")
    photos = [Photo(path, sidecars=sidecar) for path, sidecar in zip(paths, sidecars, strict=True)]
    copies = client.collection("copy").images.add(photos)
    labelled = [(face.box, face.label) for image in copies for face in image.faces if face.label]
    assert labelled == [(face.box, NAME) for face in faces]

    # A photo that was added before 0.2.0 has no stored orientation.
    old_images = [image.model_copy(update={"orientation": None}) for image in album.images.all()]
    monkeypatch.setattr(album.images, "all", lambda: old_images)
    assert export_sidecars(album, tmp_path / "out") == {"unchanged": 8}


def test_only_unchanged_exports_are_replaced(client, album, photos_by_person, tmp_path):
    photos = [
        Photo(path, filename=f"{name}.pgm")
        for name, path in zip("abcd", photos_by_person[0], strict=False)
    ]
    _, _, cleared, renamed = album.images.add(photos, label="Ann")
    (tmp_path / "a.pgm.xmp").write_text("foreign")
    assert export_sidecars(album, tmp_path) == {"written": 3, "skipped": 1}
    write_tags({tmp_path / "b.pgm.xmp": ["Rating=5"]})
    edited = (tmp_path / "b.pgm.xmp").read_bytes()
    album.faces.label(cleared.faces[0].id, None)
    album.faces.label(renamed.faces[0].id, "Bob")

    assert export_sidecars(album, tmp_path) == {"written": 1, "deleted": 1, "skipped": 2}

    assert list_files(tmp_path) == ["a.pgm.xmp", "b.pgm.xmp", "d.pgm.xmp"]
    assert (tmp_path / "a.pgm.xmp").read_text() == "foreign"
    assert (tmp_path / "b.pgm.xmp").read_bytes() == edited
    assert b">Bob<" in (tmp_path / "d.pgm.xmp").read_bytes()


def test_stored_names_stay_inside_the_directory(client, album, photos_by_person, tmp_path):
    output = tmp_path / "out"
    (output / "cafe\u0301").mkdir(parents=True)
    (output / "link").symlink_to(tmp_path)
    names = ["../a", f"{tmp_path}/b", "link/c", "caf\u00e9/d", "same.pgm", "same.pgm", "x" * 300]
    photos = [
        Photo(path, filename=name) for name, path in zip(names, photos_by_person[0], strict=False)
    ]
    images = album.images.add(photos, label="Ann")
    (output / "same.pgm").write_bytes(photos_by_person[0][5].read_bytes())

    assert export_sidecars(album, output) == {"written": 5, "skipped": 1, "failed": 1}

    expected = [
        "_/a",
        f"{str(tmp_path)[1:]}/b",
        "cafe\u0301/d",
        "same.pgm",
        f"same~{images[4].id}.pgm",
    ]
    assert list_files(tmp_path) == sorted(f"out/{name}.xmp" for name in expected)


def test_csv_cells_stay_text(client, album, photos_by_person, tmp_path):
    first, second = photos_by_person[0][:2]
    image, _ = album.images.add([Photo(first, filename="@é.pgm", label="=1+1;=2"), second])
    path = tmp_path / "names.csv"
    assert write_csv(album, path) == write_csv(album, path) == 1
    (row,) = csv.DictReader(io.StringIO(path.read_text("utf-8-sig")))
    assert (row["file"], row["label"]) == ("'@é.pgm", "'=1+1;=2")
    assert int(row["width"]) == image.faces[0].box.width

    path.write_text("file,label\n")
    with pytest.raises(InvalidInputError, match="not an earlier export"):
        write_csv(album, path)
    assert path.read_text() == "file,label\n"


def test_ingest_reads_exported_sidecars(client, album, run_cli, photos_by_person, make_directory):
    directory = make_directory({"day/cafe\u0301.pgm": photos_by_person[0][0]})
    path = directory / "day/cafe\u0301.pgm"
    album.images.add(Photo(path, filename=f"day/{path.name}", label="Ann"))
    assert export_sidecars(album, directory) == {"written": 1}
    assert_success(run_cli("ingest", directory, "--collection", "copy"))
    (image,) = client.collection("copy").images.all()
    assert (image.filename, image.faces[0].label) == ("day/caf\u00e9.pgm", "Ann")
