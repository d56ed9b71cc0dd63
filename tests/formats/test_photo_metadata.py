"""Reading dates, captions, keywords and face regions that ExifTool wrote."""

import io
import json

import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from facesearch.formats.metadata.model import FaceRegion
from facesearch.formats.metadata.reader import read_photo_metadata
from facesearch.formats.metadata.regions import to_upright_box
from facesearch.formats.metadata.timestamps import parse_timestamp
from facesearch.formats.metadata.xmp import NAMESPACES
from facesearch.formats.upload import Upload
from facesearch.vision.face import Box
from harness.exiftool import (
    format_microsoft_regions,
    format_mwg_regions,
    to_stored_area,
    to_stored_image,
    write_tags,
)

SIZE = (200, 100)
RECTANGLE, BOX = (20, 10, 60, 40), Box(20, 10, 40, 30)
TAKEN, OTHER = "2019:06:15 10:30:00", "2024:01:02 09:00:00"
TAKEOUT = {"photoTakenTime": {"timestamp": "1560594600"}}


def encode_blank_image(image_format="JPEG", **options):
    buffer = io.BytesIO()
    Image.new("RGB", SIZE).save(buffer, image_format, **options)
    return buffer.getvalue()


def make_xmp(content, prolog=""):
    namespaces = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return f"{prolog}<rdf:RDF {namespaces}><rdf:Description>{content}</rdf:Description></rdf:RDF>"


def read_sidecar(content, data=None):
    content = content.encode() if isinstance(content, str) else content
    sidecar = Upload("sidecar", len(content), lambda: content)
    return read_photo_metadata(data or encode_blank_image(), [sidecar])


def write_and_read(directory, tags_by_name):
    """Write the tags to blank images, whose format is that of each name's suffix."""
    pillow_heif.register_heif_opener()
    paths = {directory / name: tags for name, tags in tags_by_name.items()}
    for path in paths:
        if not path.exists():
            Image.new("RGB", SIZE).save(path)
    write_tags(paths)
    return {path.name: read_photo_metadata(path.read_bytes()) for path in paths}


def test_taken_at_is_the_first_good_date(tmp_path):
    cases = [
        [f"EXIF:DateTimeOriginal={TAKEN}", f"XMP-photoshop:DateCreated={OTHER}"],
        ["EXIF:DateTimeOriginal=2019-06-15 10:30:00"],
        [f"EXIF:DateTimeOriginal={TAKEN}+02:00"],
        ["EXIF:DateTimeOriginal=0000:00:00 00:00:00", f"EXIF:CreateDate={TAKEN}"],
        [f"XMP-photoshop:DateCreated={TAKEN}", f"EXIF:CreateDate={OTHER}"],
        [f"XMP-exif:DateTimeOriginal={TAKEN}-07:00", f"XMP-xmp:CreateDate={OTHER}"],
        ["IPTC:DateCreated=2019:06:15", "IPTC:TimeCreated=10:30:00+02:00"],
        [f"XMP-xmp:CreateDate={TAKEN}"],
        [f"EXIF:ModifyDate={TAKEN}"],
    ]
    tags = {f"{index}.jpg": [f"EXIF:ModifyDate={OTHER}", *case] for index, case in enumerate(cases)}
    dates = {name: result.taken_at for name, result in write_and_read(tmp_path, tags).items()}
    assert dates == dict.fromkeys(tags, "2019-06-15T10:30:00")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1989", "1989-01-01"),
        ("19890700", "1989-07-01"),
        ("2019:06:15   :  :  ", "2019-06-15"),
        ("2019:06:15 24:30:00", "2019-06-15"),
        ("2019-06-15T10:30Z", "2019-06-15T10:30:00"),
        ("1970:01:01 00:00:00", None),
        ("9999:01:01 10:00:00", None),
        ("2019:02:30 10:00:00", None),
        ("    :  :     :  :  ", None),
    ],
)
def test_partial_and_invalid_timestamps(text, expected):
    assert parse_timestamp(text) == expected


def test_captions_and_keywords_are_read_from_every_block_and_format(tmp_path):
    xmp = ["XMP-dc:Description-de=Kaffee", "XMP-dc:Description=Café", "Subject=é", "Subject=b"]
    iptc = ["IPTC:Caption-Abstract=Café", "IPTC:Keywords=é", "IPTC:Keywords=b"]
    tags = {f"xmp.{suffix}": xmp for suffix in ("jpg", "png", "tif", "webp", "heic", "avif")}
    tags |= {"latin.jpg": iptc, "latin.tif": iptc}
    tags["utf8.jpg"] = ["IPTC:CodedCharacterSet=\x1b%G", *iptc]
    tags["exif.jpg"] = ["EXIF:ImageDescription=Café", "EXIF:XPKeywords=é;b"]
    results = write_and_read(tmp_path, tags)
    values = {name: result.extend_metadata({}) for name, result in results.items()}
    assert values == {name: {"caption": "Café", "keywords": ["é", "b"]} for name in tags}


def test_a_camera_default_is_not_a_caption():
    exif = Image.Exif()
    exif[270] = "OLYMPUS DIGITAL CAMERA         "
    assert read_photo_metadata(encode_blank_image(exif=exif)).extend_metadata({}) == {}


def test_regions_are_upright_under_every_orientation(tmp_path):
    tags = {}
    for orientation in range(1, 9):
        image = to_stored_image(Image.new("RGB", SIZE), orientation)
        areas = {"Zoë": to_stored_area(RECTANGLE, SIZE, orientation)}
        mwg, microsoft = format_mwg_regions(areas, image.size), format_microsoft_regions(areas)
        for name, regions in (("mwg.jpg", mwg), ("mwg.tif", mwg), ("microsoft.png", microsoft)):
            image.save(tmp_path / f"{orientation}{name}")
            tags[f"{orientation}{name}"] = [f"EXIF:Orientation={orientation}", regions]
    for name, result in write_and_read(tmp_path, tags).items():
        (region,) = result.regions
        assert (region.name, to_upright_box(region, result.orientation, *SIZE)) == ("Zoë", BOX), (
            name
        )


def test_the_applied_dimensions_decide_how_a_region_is_read():
    region = FaceRegion("Ann", *to_stored_area(RECTANGLE, SIZE, 1), aspect_ratio=2)
    assert to_upright_box(region, 6, *SIZE) == BOX, "written for the displayed photo"
    assert to_upright_box(region, 1, 100, 100) is None, "cropped since"


def test_pets_are_skipped_and_extended_xmp_is_read(tmp_path):
    areas = {f"Person {index}": (0.1, 0.1, 0.2, 0.3) for index in range(200)}
    tags = {
        "pet.jpg": [format_mwg_regions({"Rex": (0.1, 0.1, 0.2, 0.3)}, SIZE, "Pet")],
        "large.jpg": [format_mwg_regions(areas, SIZE), "XMP-dc:Description=Crowd"],
    }
    results = write_and_read(tmp_path, tags)
    assert b"xmp/extension/" in (tmp_path / "large.jpg").read_bytes()
    assert (results["pet.jpg"].names, results["large.jpg"].names) == ([], list(areas))


def test_png_metadata_after_the_pixels_is_read():
    info = PngImagePlugin.PngInfo()
    packet = make_xmp("<xmp:CreateDate>2019-06-15</xmp:CreateDate>").encode()
    info.add(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + packet)
    data = encode_blank_image("PNG", pnginfo=info)
    start, end = data.index(b"iTXt") - 4, data.index(b"IDAT") - 4
    moved = data[:start] + data[end:-12] + data[start:end] + data[-12:]
    assert read_photo_metadata(moved).taken_at == "2019-06-15"


def test_a_takeout_sidecar_outranks_only_the_modification_date():
    content = json.dumps(TAKEOUT | {"description": "Beach", "people": [{"name": "Ann"}]})
    exif = Image.Exif()
    exif[306] = OTHER
    result = read_sidecar("\ufeff" + content, encode_blank_image(exif=exif))
    assert (result.taken_at, result.caption) == ("2019-06-15T10:30:00+00:00", "Beach")
    assert result.people == ["Ann"]
    exif.get_ifd(0x8769)[36868] = "2018:01:01 12:00:00"
    assert read_sidecar(content, encode_blank_image(exif=exif)).taken_at == "2018-01-01T12:00:00"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sidecar_outranks_the_embedded_caption(encoding):
    old, new = (
        make_xmp(f"<dc:description><rdf:Alt><rdf:li>{text}</rdf:li></rdf:Alt></dc:description>")
        for text in ("Old", "Cafe\u0301")
    )
    result = read_sidecar(new.encode(encoding), encode_blank_image(xmp=old.encode()))
    assert result.caption == "Caf\u00e9"


def test_unsafe_and_corrupt_sidecars_are_unreadable(tmp_path):
    (tmp_path / "secret").write_text("secret")
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
    caption = "<dc:description>&e9;</dc:description>"
    sidecars = [
        make_xmp(caption, f'<!DOCTYPE r [<!ENTITY e0 "ha">{entities}]>'),
        make_xmp(caption, f'<!DOCTYPE r [<!ENTITY e9 SYSTEM "{tmp_path}/secret">]>'),
        make_xmp("<a>" * 5000 + "</a>" * 5000),
        make_xmp("<a/>" * 400_000),
        make_xmp("")[:-20],
        json.dumps(TAKEOUT)[:-3],
        json.dumps({"photoTakenTime": {"timestamp": "9" * 30}}),
        "",
    ]
    for content in sidecars:
        result = read_sidecar(content)
        assert (result.has_unreadable_sidecar, result.caption) == (True, ""), content[:80]
    assert not read_sidecar('{"annotations": []}').has_unreadable_sidecar
