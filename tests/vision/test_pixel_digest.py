import io

import numpy as np
import pytest
from PIL import Image

from facesearch.vision.decoding import open_image
from facesearch.vision.orientation import ORIENTATION_BY_EXIF_TAG
from facesearch.vision.photo import open_photo
from facesearch.vision.pixel_digest import compute_pixel_digest


def encode_image(image_format, corner_value=0, **options):
    image = Image.linear_gradient("L").resize((64, 300))
    image.paste(corner_value, (56, 292, 64, 300))
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
def test_digest_depends_on_the_pixels_and_not_on_the_metadata(image_format):
    exif = Image.Exif()
    exif[0x010E] = "a description"
    digest = compute_pixel_digest(encode_image(image_format))
    assert compute_pixel_digest(encode_image(image_format, exif=exif) + b"trailer") == digest
    assert compute_pixel_digest(encode_image(image_format, corner_value=99)) != digest


def test_end_marker_inside_a_metadata_segment_does_not_end_the_image_data():
    first, second = (encode_image("JPEG", value, comment=b"\xff\xd9") for value in (0, 99))
    assert compute_pixel_digest(first) == compute_pixel_digest(encode_image("JPEG"))
    assert compute_pixel_digest(first) != compute_pixel_digest(second)


def test_orientation_is_separate_from_the_hash():
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = compute_pixel_digest(encode_image("JPEG"))
    assert compute_pixel_digest(encode_image("JPEG", exif=exif)) == upright._replace(orientation=6)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "HEIF", "AVIF"])
def test_transform_maps_each_orientation_to_each_other(image_format):
    open_image(encode_image("PNG"))  # Registers the HEIF encoder.
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(264, 64), dtype=np.uint8))
    versions = []
    for tag in range(1, 9):
        exif, buffer = Image.Exif(), io.BytesIO()
        exif[0x0112] = tag
        image.save(buffer, image_format, exif=exif.tobytes())
        data = buffer.getvalue()
        versions.append((compute_pixel_digest(data), open_photo(data).render_detection_image()))
    assert len({digest for digest, _ in versions}) == 8
    for old_digest, old_pixels in versions:
        for new_digest, new_pixels in versions:
            transform = old_digest.find_transform_to(new_digest)
            assert np.array_equal(transform.transform_pixels(old_pixels), new_pixels)


@pytest.mark.parametrize("shape", [(265, 65, 3), (265, 64, 3), (65, 65, 3)])
def test_colour_heic_with_an_odd_side_has_one_hash_in_each_orientation(shape):
    open_image(encode_image("PNG"))  # Registers the HEIF encoder.
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    digests = {}
    for tag in range(1, 9):
        exif, buffer = Image.Exif(), io.BytesIO()
        exif[0x0112] = tag
        image.save(buffer, "HEIF", exif=exif.tobytes())
        digests[tag] = compute_pixel_digest(buffer.getvalue())
    transforms = {tag: digests[1].find_transform_to(digest) for tag, digest in digests.items()}
    assert transforms == ORIENTATION_BY_EXIF_TAG
