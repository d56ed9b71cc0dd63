import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from facesearch.errors import FaceSearchError, InvalidInputError, TooLargeError
from facesearch.vision.decoding import MAX_PHOTO_BYTES
from facesearch.vision.face import Box, Face
from facesearch.vision.geometry import build_scale_matrix
from facesearch.vision.manifest import ARCFACE_TEMPLATE
from facesearch.vision.photo import open_photo
from tests.vision.factories import encode_image, load_sample

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "JPEG2000", "BMP", "GIF", "PPM"]


def get_open_error(data, error_type=InvalidInputError):
    with pytest.raises(error_type) as exc_info:
        open_photo(data)
    return exc_info.value


def build_png_with_declared_size(width, height):
    """Return a 1x1 PNG whose header declares `width` x `height`."""
    data = encode_image(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def build_tiff(*pages):
    """Return a TIFF file of `pages`, each an (image, NewSubfileType) pair."""
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for image, subfile_type in pages:
            image.save(writer, "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: subfile_type})
            writer.newFrame()
        return file.getvalue()


def build_jpeg_with_date(date):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2024:01:01 00:00:00"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = date
    return encode_image(load_sample(), "JPEG", exif=exif)


@pytest.mark.parametrize(
    "data", [b"", b"hello", b"%PDF-1.7", b"<svg/>", encode_image(load_sample(), "EPS")], ids=len
)
def test_unsupported_format_is_rejected(data):
    assert get_open_error(data).code == "not_an_image"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "JPEG2000", "BMP", "GIF", "PPM"])
def test_truncated_file_is_rejected(format):
    data = encode_image(load_sample(), format)
    assert get_open_error(data[: len(data) * 2 // 3]).code == "damaged_image"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", FORMATS)
def test_corrupted_header_decodes_or_is_rejected(format):
    original = np.frombuffer(encode_image(load_sample(), format), dtype=np.uint8)
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(40):
        data = original.copy()
        data[rng.integers(200, size=4)] = rng.integers(256, size=4)
        try:
            assert open_photo(data.tobytes()).render_detection_image().shape[2] == 3
        except FaceSearchError:
            rejected_count += 1
    assert rejected_count


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(12_000, 12_000), (90_000, 90_000), (1, 10**8)])
def test_decompression_bomb_is_rejected_from_header(size):
    assert (
        get_open_error(build_png_with_declared_size(*size), TooLargeError).code == "too_many_pixels"
    )


def test_oversized_file_is_rejected():
    assert get_open_error(bytes(MAX_PHOTO_BYTES + 1), TooLargeError).code == "file_too_large"


def test_108_megapixel_photo_opens():
    photo = open_photo(encode_image(Image.new("L", (12_000, 9_000)), "JPEG"))
    assert (photo.width, photo.height) == (12_000, 9_000)
    assert photo.render_detection_image().shape == (2250, 3000, 3)


def test_multi_page_tiff_is_rejected_with_page_count():
    error = get_open_error(build_tiff(*[(load_sample(), 2)] * 3))
    assert error.code == "multi_page"
    assert "3 pages" in error.detail


@pytest.mark.parametrize("order", [1, -1])
def test_tiff_preview_is_not_counted_as_page(order):
    pages = [(load_sample(), 0), (load_sample().reduce(4), 1)][::order]
    assert open_photo(build_tiff(*pages)).render_detection_image().shape == (112, 92, 3)


@pytest.mark.parametrize(
    ("format", "media_type"), [("MPO", "image/jpeg"), ("PNG", "image/png"), ("WEBP", "image/webp")]
)
def test_media_type_is_detected_from_content(format, media_type):
    data = encode_image(load_sample(), format, save_all=True, append_images=[load_sample("s2")])
    assert open_photo(data).media_type == media_type


def test_corrupted_exif_is_ignored():
    photo = open_photo(encode_image(load_sample(), "PNG", exif=b"Exif\0\0not a TIFF header"))
    assert photo.width == 92


def test_thumbnail_has_no_exif():
    face = Face(Box(10, 20, 70, 80), 1, np.array(ARCFACE_TEMPLATE))
    thumbnail = Image.open(
        io.BytesIO(open_photo(build_jpeg_with_date("2019:07:04 12:30:05")).render_thumbnail(face))
    )
    assert (thumbnail.format, thumbnail.size, dict(thumbnail.getexif())) == ("JPEG", (160, 160), {})


@pytest.fixture(scope="module")
def striped_jpeg():
    """Return a JPEG of 1 px stripes that is large enough to be downscaled for detection."""
    return encode_image(
        Image.fromarray(np.tile(np.uint8([0, 255]), (3200, 1600))), "JPEG", quality=95
    )


@pytest.mark.parametrize("downscale", [2.3, 7.7, 21])
def test_downscaled_crop_does_not_alias(striped_jpeg, downscale):
    assert (
        open_photo(striped_jpeg)
        .render_crop(build_scale_matrix(1 / downscale, 1 / downscale), 100)
        .std()
        < 20
    )


def test_crop_of_large_jpeg_has_full_resolution(striped_jpeg):
    assert (
        open_photo(striped_jpeg).render_crop(build_scale_matrix(1, 1, -1000, -1000), 100).std()
        > 120
    )


def test_crop_is_padded_with_black():
    photo = open_photo(encode_image(Image.new("L", (20, 20), 255)))
    crop = photo.render_crop(build_scale_matrix(1, 1, 10, 10), 40)
    assert crop[10:30, 10:30].min() == 255
    assert np.count_nonzero(crop) == 20 * 20 * 3
    assert not photo.render_crop(build_scale_matrix(0.1, 0.1, 500, -500), 40).any()
