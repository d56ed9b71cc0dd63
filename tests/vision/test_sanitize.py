import io

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from facesearch.vision.decoding import SUPPORTED_FORMATS
from facesearch.vision.photo import open_photo
from facesearch.vision.sanitize import sanitize_photo

SECRET = b"Ann Private"
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">' + SECRET + b"</x:xmpmeta>"
STRUCTURAL_INFO_KEYS = {"jfif", "jfif_version", "jfif_unit", "jfif_density"}
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_gradient(width=96, height=64):
    x, y = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.dstack([x, y, np.full_like(x, 90)]).astype(np.uint8))


def encode(image, image_format, **options):
    pillow_heif.register_heif_opener()
    output = io.BytesIO()
    image.save(output, image_format, **options)
    return output.getvalue()


def make_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Artist] = SECRET.decode()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (51.0, 30.0, 1.0)
    return exif.tobytes()


def get_mean_difference(first, second):
    assert first.size == second.size
    return np.abs(np.asarray(first.convert("RGB"), float) - second.convert("RGB")).mean()


@pytest.mark.parametrize("image_format", sorted({*SUPPORTED_FORMATS, "MPO"} - {"JXL", "RAW"}))
def test_no_metadata_survives_in_any_accepted_format(image_format):
    png_text = PngImagePlugin.PngInfo()
    png_text.add_text("Author", SECRET.decode())
    options = {"exif": make_exif(), "xmp": XMP, "comment": SECRET, "pnginfo": png_text}
    if image_format == "MPO":
        options |= {"save_all": True, "append_images": [make_gradient(16, 16)]}
    original = encode(make_gradient(), image_format, icc_profile=SRGB_PROFILE, **options)
    if image_format in ("JPEG", "BMP", "PPM"):
        original += SECRET
    assert SECRET in original

    sanitized = sanitize_photo(original)
    image = Image.open(io.BytesIO(sanitized.data))
    image.load()
    assert SECRET not in sanitized.data
    assert image.info.keys() <= STRUCTURAL_INFO_KEYS
    assert [marker for marker, _ in getattr(image, "applist", [])] in ([], ["APP0"])
    assert image.get_format_mimetype() == sanitized.media_type
    assert get_mean_difference(image, Image.open(io.BytesIO(original))) < 1.5


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_output_is_upright(image_format, orientation):
    original = encode(make_gradient(), image_format, exif=make_exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(original)))
    image = Image.open(io.BytesIO(sanitize_photo(original).data))
    assert image.size == ((64, 96) if orientation > 4 else (96, 64))
    assert get_mean_difference(image, expected) < 1.5


def test_a_large_photo_keeps_the_resolution_of_its_face_boxes():
    original = encode(Image.new("L", (6000, 3000)), "JPEG", exif=make_exif(6))
    photo = open_photo(original)
    image = Image.open(io.BytesIO(sanitize_photo(original).data))
    assert image.size == (photo.width, photo.height) == (3000, 6000)


def test_a_lossless_photo_keeps_its_pixels():
    image = Image.open(io.BytesIO(sanitize_photo(encode(make_gradient(), "TIFF")).data))
    assert get_mean_difference(image, make_gradient()) == 0


@pytest.mark.parametrize(
    ("icc_profile", "expected"),
    [
        (
            SRGB_PROFILE.replace(b"rXYZ", b"_XYZ")
            .replace(b"bXYZ", b"rXYZ")
            .replace(b"_XYZ", b"bXYZ"),
            (0, 0, 255),
        ),
        (b"a corrupt profile", (255, 0, 0)),
    ],
    ids=["red and blue primaries swapped", "corrupt"],
)
def test_the_colour_profile_is_applied_if_it_is_valid(icc_profile, expected):
    original = encode(Image.new("RGB", (8, 8), "red"), "PNG", icc_profile=icc_profile)
    image = Image.open(io.BytesIO(sanitize_photo(original).data))
    assert image.getpixel((0, 0)) == pytest.approx(expected, abs=2)
