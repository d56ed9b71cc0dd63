"""Tests `ingest --sync` after an edit of only the EXIF orientation."""

import io
import json

import numpy as np
import pytest
import sqlalchemy as sa
from PIL import Image, ImageOps

from facesearch.client import Photo
from facesearch.store.schema import faces, images
from facesearch.vision.geometry import compute_rotation
from harness.serving import make_group_photo

ROTATION_BY_TAG = {1: 0, 2: 0, 3: 2, 4: 2, 5: 3, 6: 1, 7: 1, 8: 3}
MIRRORED_TAGS = (2, 4, 5, 7)


def encode_image(image, tag, image_format="JPEG"):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = tag
    image.save(buffer, image_format, exif=exif)
    return buffer.getvalue()


def decode_image(data):
    return Image.open(io.BytesIO(data)).convert("L")


def apply_orientation(image, tag):
    """Pillow is the oracle."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(encode_image(image, tag, "PNG"))))


def get_corners(box):
    return box.x, box.y, box.x + box.width, box.y + box.height


def assert_similar_images(actual, expected):
    assert actual.size == expected.size
    assert np.abs(np.asarray(actual, float) - np.asarray(expected)).mean() < 5


@pytest.fixture
def pair_image(photos_by_person):
    pair = decode_image(make_group_photo(photos_by_person[4][7], photos_by_person[5][7]))
    return ImageOps.expand(pair, (48, 0, 0, 44))  # Moves the faces off the axes of symmetry.


@pytest.fixture
def sync_files(invoke_cli, make_directory):
    def run_sync(files):
        result = invoke_cli("ingest", make_directory(files), "-c", "album", "--sync", "--json")
        assert result.exit_code == 0, (result.stderr, result.exception)
        return json.loads(result.stdout)

    return run_sync


@pytest.mark.parametrize(("image_format", "keep_originals"), [("JPEG", False), ("TIFF", True)])
def test_each_orientation_keeps_the_faces_and_transforms_their_geometry(
    client, album, sync_files, server_database, pair_image, image_format, keep_originals
):
    client.create_collection(
        "album", keep_originals=keep_originals, keep_previews=not keep_originals
    )
    sync_files({"a.img": encode_image(pair_image, 1, image_format)})
    (before,) = album.images.all()
    labels = {face.id: name for face, name in zip(before.faces, ("Ann", "Bob"), strict=True)}
    for face_id, name in labels.items():
        album.faces.label(face_id, name)
    preview = decode_image(client.picture(before.preview_url))
    thumbnail = decode_image(album.faces.thumbnail(before.faces[0].id))
    for tag in (6, 2, 5, 3, 8, 7, 4, 1):
        summary = sync_files({"a.img": encode_image(pair_image, tag, image_format)})
        (after,) = album.images.all()
        assert (after.id, summary["updated_count"], after.orientation) == (before.id, 1, tag)
        assert {face.id: face.label for face in after.faces} == labels
        assert (after.width, after.height) == apply_orientation(pair_image, tag).size
        for old_face, face in zip(before.faces, after.faces, strict=True):
            mask = Image.new("L", pair_image.size)
            mask.paste(255, get_corners(old_face.box))
            assert get_corners(face.box) == apply_orientation(mask, tag).getbbox()
            with server_database.connect() as connection:
                data = connection.scalar(sa.select(faces.c.landmarks).filter_by(id=face.id))
            landmarks = np.frombuffer(data, "<f4").reshape(5, 2)
            left, top, right, bottom = get_corners(face.box)
            assert ((landmarks > (left, top)) & (landmarks < (right, bottom))).all()
            assert compute_rotation(landmarks) == ROTATION_BY_TAG[tag]
            # The eyes are ordered from the viewer's left to right, in a mirrored photo too.
            eye_axis, face_axis = landmarks[1] - landmarks[0], landmarks[3] - landmarks[0]
            assert np.linalg.det([eye_axis, face_axis]) > 0
        actual_preview = decode_image(client.picture(after.preview_url))
        assert_similar_images(actual_preview, apply_orientation(preview, tag))
        assert_similar_images(
            decode_image(album.faces.thumbnail(after.faces[0].id)),
            ImageOps.mirror(thumbnail) if tag in MIRRORED_TAGS else thumbnail,
        )


def test_moved_and_rotated_file_keeps_its_photo(album, sync_files, pair_image, tmp_path):
    sync_files({"a.jpg": encode_image(pair_image, 1)})
    (before,) = album.images.all()
    (tmp_path / "photos/a.jpg").unlink()
    sync_files({"b.jpg": encode_image(pair_image, 8)})
    (after,) = album.images.all()
    assert (after.id, after.filename, after.width) == (before.id, "b.jpg", before.height)


def test_renamed_and_edited_files_without_a_digest_keep_their_labels(
    album, sync_files, photos_by_person, tmp_path
):
    portraits = {f"p{index}": Image.open(photos_by_person[index][4]) for index in (4, 5, 6)}
    sync_files({f"{name}.png": encode_image(image, 1, "PNG") for name, image in portraits.items()})
    name_by_id = {image.id: image.filename.removesuffix(".png") for image in album.images.all()}
    for image_id, name in name_by_id.items():
        album.images.update(image_id, label=name)
        (tmp_path / f"photos/{name}.png").unlink()
    renamed = {"a.png": "p6", "b.png": "p5"}
    summary = sync_files(
        {path: encode_image(portraits[name], 6, "PNG") for path, name in renamed.items()}
    )
    assert summary["deleted_filenames"] == ["p4.png"]
    assert {image.filename: name_by_id.get(image.id) for image in album.images.all()} == renamed
    assert {image.filename: image.faces[0].label for image in album.images.all()} == renamed


def test_photo_without_original_or_digest_is_matched_by_its_thumbnails(
    client, album, sync_files, server_database, pair_image
):
    client.create_collection("album", keep_originals=False)
    (before,) = album.images.add([Photo(encode_image(pair_image, 1), filename="a.jpg")])
    with server_database.begin() as connection:
        connection.execute(images.update().values(origin=None))
    sync_files({"a.jpg": encode_image(pair_image, 5)})
    (after,) = album.images.all()
    assert (after.id, after.width) == (before.id, before.height)
    assert after.faces[0].box.x == before.faces[0].box.y


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_erased_photo_stays_erased_in_each_orientation(
    album, sync_files, photos_by_person, image_format
):
    image = Image.open(photos_by_person[4][4])
    sync_files({"a.img": encode_image(image, 1, image_format)})
    album.erase(photos_by_person[4][:3], dry_run=False)
    files = {f"{tag}.img": encode_image(image, tag, image_format) for tag in range(2, 9)}
    files["a.img"] = encode_image(image, 6, image_format)
    assert sorted(sync_files(files)["erased_paths"]) == sorted(files)
    assert album.info().image_count == 0
