"""A redacted file keeps its format and descriptive metadata, and nothing of the covered face."""

import base64
import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, IptcImagePlugin, PngImagePlugin

from facesearch.formats.metadata.model import FaceRegion
from facesearch.formats.metadata.reader import read_photo_metadata
from facesearch.formats.metadata.xmp_writer import build_xmp
from facesearch.services.deletion.erasure.name_filter import NameFilter, NamePartFilter
from facesearch.vision.decoding import open_image
from facesearch.vision.face import Box, Face
from facesearch.vision.photo import open_photo
from facesearch.vision.redaction import Redaction, is_same_crop

Tag = ExifTags.Base
COVERED, KEPT = Box(30, 20, 40, 40), Box(72, 20, 40, 40)
REDACTION = Redaction(160, 96, [COVERED], [KEPT])
FILTER_NAME = NameFilter(["Zoë Doe"]).filter_text
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:rdf="r" xmlns:dc="d" xmlns:xmp="x" xmlns:g="g">
<rdf:Description dc:credit="Agency" dc:title="Zo&#235; Doe" g:Data="{0}">
<dc:subject>Doe, Zoë</dc:subject><xmp:Thumbnails>{0}</xmp:Thumbnails>
</rdf:Description></x:xmpmeta>"""


def create_image():
    """The covered face is pure red, the neighbor green, and the rest blue."""
    image = Image.new("RGB", (160, 96), "blue")
    for box, color in ((COVERED, "red"), (KEPT, "lime")):
        image.paste(color, (box.x, box.y, box.x + box.width, box.y + box.height))
    return image


def encode(image, image_format, **options):
    open_image(b"P5 1 1 255 a")  # Registers the HEIF codec.
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def assert_redacted(data):
    pixels = open_photo(data).render_detection_image().astype(int)
    assert pixels.shape == (96, 160, 3)
    assert not (pixels[..., 0] > 110).any()
    assert pixels[24:56, 34:62].max() < 40
    assert pixels[24:56, 78:108, 1].min() > 200
    assert pixels[80:, :, 2].min() > 200
    assert getattr(open_image(data), "n_frames", 1) == 1


@pytest.mark.parametrize(
    "image_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "JPEG2000", "BMP", "GIF", "PPM"]
)
def test_every_format_is_redacted_in_place(image_format):
    data = encode(create_image(), image_format)
    redacted = REDACTION.redact_file(data, FILTER_NAME)
    assert_redacted(redacted)
    assert open_photo(redacted).media_type == open_photo(data).media_type


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_redacted_upright(image_format, orientation):
    source = create_image()
    source.getexif()[Tag.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(source)))
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    data = encode(stored, image_format, exif=exif.tobytes())
    assert open_photo(data).render_detection_image()[40, 50, 0] > 200
    assert_redacted(REDACTION.redact_file(data, FILTER_NAME))


@pytest.mark.parametrize("image_format", ["MPO", "GIF", "PNG", "WEBP", "AVIF", "HEIF"])
def test_other_frames_and_trailing_data_are_dropped(image_format):
    frames = {"save_all": True, "append_images": [create_image().rotate(180)]}
    trailer = struct.pack(">I", 19) + b"freemotion-clip"
    data = encode(create_image(), image_format, **frames) + trailer
    redacted = REDACTION.redact_file(data, FILTER_NAME)
    assert_redacted(redacted)
    assert b"motion-clip" not in redacted


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("CMYK", "JPEG"),
        ("L", "JPEG"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("I;16", "PNG"),
        ("F", "TIFF"),
    ],
)
def test_every_pixel_mode_is_covered(mode, image_format):
    noise = np.random.default_rng(0).integers(100, 256, (96, 160), np.uint8)
    data = encode(Image.fromarray(noise).convert(mode), image_format)
    pixels = open_photo(REDACTION.redact_file(data, FILTER_NAME)).render_detection_image()
    assert pixels[24:56, 32:64].max() < 8
    assert (
        np.abs(pixels[80:] - open_photo(data).render_detection_image()[80:].astype(int)).mean() < 2
    )


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_metadata_loses_the_name_and_thumbnails_and_keeps_the_rest(image_format):
    thumbnail = encode(create_image(), "JPEG")
    encoded_thumbnail = base64.b64encode(thumbnail)
    xmp = XMP.format(encoded_thumbnail.decode()).encode()
    exif = Image.Exif()
    exif[Tag.ImageDescription] = "Zoë Doe and Bob".encode()
    exif[Tag.Artist] = "© A Photographer".encode()
    exif[Tag.XPKeywords] = "zoë doe;launch".encode("utf-16-le")
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {Tag.DateTimeOriginal: "2024:05:31 14:30:00", Tag.MakerNote: thumbnail}
    )
    if image_format == "TIFF":
        exif[Tag.XMLPacket] = xmp
    png_info = PngImagePlugin.PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", xmp)
    png_info.add_text("Title", "Zoë Doe")
    tags = exif if image_format == "TIFF" else exif.tobytes()
    data = encode(create_image(), image_format, exif=tags, xmp=xmp, pnginfo=png_info)

    redacted = REDACTION.redact_file(data, FILTER_NAME)
    for secret in (b"Doe", "doe".encode("utf-16-le"), thumbnail[-60:], encoded_thumbnail[-60:]):
        assert secret in data
        assert secret not in redacted
    image = open_image(redacted)
    assert image.getexif()[Tag.ImageDescription] == "redacted and Bob"
    assert image.getexif()[Tag.Artist].encode("latin-1").decode() == "© A Photographer"
    assert b'dc:credit="Agency" dc:title="redacted"' in image.info["xmp"]
    assert read_photo_metadata(redacted).taken_at == "2024-05-31T14:30:00"


def test_jpeg_loses_its_exif_and_photoshop_thumbnails_and_keeps_its_iptc_credit():
    thumbnail = encode(create_image(), "JPEG")
    # An empty IFD0, then an IFD1 that points to the thumbnail.
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHIH", 8, 0, 14, 2)
    exif += struct.pack(">HHIIHHIII", 513, 4, 1, 44, 514, 4, 1, len(thumbnail), 0) + thumbnail
    datasets = {110: b"Agency", 120: "Zoë Doe waves".encode("latin-1"), 202: thumbnail}
    iptc = b"".join(struct.pack(">BBBH", 28, 2, n, len(v)) + v for n, v in datasets.items())
    resources = b"Photoshop 3.0\0" + b"".join(
        b"8BIM" + struct.pack(">HHI", code, 0, len(value)) + value + bytes(len(value) % 2)
        for code, value in ((0x404, iptc), (0x40C, thumbnail))
    )
    segment = b"\xff\xed" + struct.pack(">H", len(resources) + 2) + resources
    data = encode(create_image(), "JPEG", exif=exif, extra=segment, comment="by ZOE_DOE")

    redacted = REDACTION.redact_file(data, FILTER_NAME)
    assert (data.count(b"\xff\xd8\xff"), redacted.count(b"\xff\xd8\xff")) == (4, 1)
    image = open_image(redacted)
    assert image.info["comment"] == b"by redacted"
    assert IptcImagePlugin.getiptcinfo(image) == {(2, 110): b"Agency", (2, 120): b"redacted waves"}


def test_malformed_xmp_is_dropped():
    data = encode(create_image(), "JPEG", xmp=b"<a>Zoe Doe")
    assert b"Doe" not in REDACTION.redact_file(data, FILTER_NAME)


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("size", [160, 256])
def test_a_neighbors_crop_loses_the_covered_face(quarter_turns, size):
    offsets = np.array([-8 - 6j, 8 - 6j, 0, -6 + 10j, 6 + 10j]) * 1j**quarter_turns
    face = Face(KEPT, 1.0, np.column_stack([offsets.real + 92, offsets.imag + 40]))
    crop = open_photo(encode(create_image(), "PNG")).render_thumbnail(face, size)
    redacted = REDACTION.redact_crop(crop, face)
    before, after = (open_photo(data).render_detection_image() for data in (crop, redacted))
    assert before[..., 0].max() > 200
    assert after[..., 0].max() < 110
    assert (after[..., 1] > 200).sum() > 0.95 * (before[..., 1] > 200).sum()
    assert Redaction(160, 96, [Box(0, 80, 10, 10)], [KEPT]).redact_crop(crop, face) is None


def test_crops_are_the_same_only_if_cut_from_one_photo(photos_by_person):
    first, second = (Image.open(path) for path in photos_by_person[4][:2])
    crop = encode(first.resize((160, 160)), "JPEG")
    assert is_same_crop(crop, encode(first.resize((256, 256)), "JPEG"))
    assert not is_same_crop(crop, encode(second.resize((256, 256)), "JPEG"))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Jane Doe", "2024/jane_doe-01.jpg", "2024/redacted-01.jpg"),
        ("Jane_Doe", "Doe, Jane and John Doe", "redacted and John Doe"),
        ("Jane Doe", "JaneDoe2.jpg", "redacted2.jpg"),
        ("Ann", "Annual report by Joann", "Annual report by Joann"),
        ("p4", "p4 p40", "redacted p40"),
        ("Zoë", "Zoe\u0308 and Zoe", "redacted and redacted"),
        ("山田太郎", "山田太郎さん", "redactedさん"),
        ("2024", "2024-05-31", "2024-05-31"),
    ],
)
def test_a_name_is_matched_whole_in_any_spelling(name, text, expected):
    assert NameFilter([name]).filter_text(text) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Jane Doe", "Jane Doe waves. Mrs DOE's son", "redacted waves. Mrs redacted's son"),
        ("Jane Doe", "Doe and Jane with John Doe", "redacted and redacted with John Doe"),
        ("Jane Doe", "doe_01-john_doe.jpg", "redacted_01-john_doe.jpg"),
        (
            "Rose Müller",
            "Muller with a rose, Doe and Müllers",
            "redacted with a rose, Doe and Müllers",
        ),
        ("Ana B. de Sá", "de Sá, plan B", "de redacted, plan B"),
        ("jane_doe", "doe 2", "redacted 2"),
        ("table 12", "12", "12"),
    ],
)
def test_part_of_a_name_is_matched_outside_other_names(name, text, expected):
    assert NamePartFilter([name], ["John Doe"]).filter_text(text) == expected


def test_part_of_a_name_stays_in_a_metadata_key():
    assert NamePartFilter(["Jo Page"], []).filter_json({"page": "Page"}) == {"page": "redacted"}


@pytest.mark.parametrize(("orientation", "expected_names"), [(1, ["Bob"]), (2, [])])
def test_face_regions_are_dropped_if_the_pixels_are_reoriented(orientation, expected_names):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    xmp = build_xmp([FaceRegion("Bob", 0.6, 0.1, 0.3, 0.3)], 100, 100)
    Image.new("RGB", (100, 100)).save(buffer, "JPEG", exif=exif, xmp=xmp)
    redacted = Redaction(100, 100, [Box(0, 0, 10, 10)], []).redact_file(buffer.getvalue(), str)
    assert [region.name for region in read_photo_metadata(redacted).regions] == expected_names
