"""Reads the EXIF, IPTC and XMP blocks of an image file with Pillow, without decoding pixels."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image, IptcImagePlugin, TiffImagePlugin

from facesearch.formats.metadata.model import DateSource, PhotoMetadata
from facesearch.formats.metadata.timestamps import parse_timestamp
from facesearch.formats.metadata.xmp import parse_xmp
from facesearch.vision.decoding import open_image
from facesearch.vision.orientation import ORIENTATION_BY_EXIF_TAG

_Tag = ExifTags.Base
# What cameras write to ImageDescription by default.
_CAMERA_DESCRIPTION = re.compile(
    r"[\w <]*DIGITAL (STILL )?CAMERA[\w >]*|SONY DSC|default|dav|sdr|hdr|cof|mde|rhdr|btf|nor"
    r"|DCIM[\\/].*|Exif_JPEG_\w+",
    re.IGNORECASE,
)
_IPTC_KEYWORDS, _IPTC_CAPTION = 25, 120
_IPTC_DATE_AND_TIME = {DateSource.IPTC_CREATED: (55, 60), DateSource.DIGITIZED: (62, 63)}
_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENDED_XMP_OFFSET = len(_EXTENDED_XMP_PREFIX) + 36  # after the GUID and the total length
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA_CHUNKS = (b"eXIf", b"iTXt", b"tEXt", b"zTXt")
_MAX_PNG_CHUNKS = 100_000


def read_embedded_blocks(data: bytes) -> tuple[list[PhotoMetadata], int]:
    """Return the XMP, IPTC and EXIF blocks, in that order, and the EXIF orientation.

    A corrupt block is skipped. Raise as `open_image` does if `data` is not an image.
    """
    image = open_image(_move_png_metadata(data) if data.startswith(_PNG_SIGNATURE) else data)
    blocks, orientation = [], image.info.get("original_orientation")
    for packet in _iter_xmp_packets(image):
        with suppress(ValueError):
            blocks.append(parse_xmp(packet))
    with suppress(Exception):  # Pillow's parsers share no exception type.
        blocks.append(_read_iptc(image))
    with suppress(Exception):
        exif = Image.Image.getexif(image)  # The PNG subclass would decode the pixels.
        orientation = orientation or exif.get(_Tag.Orientation)
        blocks.append(_read_exif(exif))
    return blocks, int(orientation) if orientation in ORIENTATION_BY_EXIF_TAG else 1


def _move_png_metadata(data: bytes) -> bytes:
    """Return a header with the chunks that follow the pixels, which Pillow reads only on load."""
    offset, pixels_offset, chunks = len(_PNG_SIGNATURE), 0, []
    for _ in range(_MAX_PNG_CHUNKS):
        if offset + 12 > len(data):
            break
        length, kind = struct.unpack_from(">I4s", data, offset)
        end = offset + length + 12
        if kind == b"IDAT":
            pixels_offset = pixels_offset or offset
        elif pixels_offset and kind in _PNG_METADATA_CHUNKS and end <= len(data):
            chunks.append(data[offset:end])
        offset = end
    if not chunks:
        return data
    return b"".join([data[:pixels_offset], *chunks, data[pixels_offset : pixels_offset + 8]])


def _iter_xmp_packets(image: Image.Image) -> Iterator[bytes]:
    packet = image.info.get("xmp")
    if packet and isinstance(packet, bytes | str):
        yield packet.encode() if isinstance(packet, str) else packet
    # A JPEG segment holds 64 KB, so a writer moves the largest properties to a second packet.
    parts = sorted(
        segment[_EXTENDED_XMP_OFFSET:]  # a big-endian offset, then the content
        for _, segment in getattr(image, "applist", ())
        if segment.startswith(_EXTENDED_XMP_PREFIX)
    )
    if parts:
        yield b"".join(part[4:] for part in parts)


def _read_exif(exif: Image.Exif) -> PhotoMetadata:
    exif_ifd = exif.get_ifd(ExifTags.IFD.Exif)

    def get_text(tag: int) -> str:
        value = exif_ifd.get(tag) or exif.get(tag)
        # Pillow decodes text as Latin-1, and most writers use UTF-8.
        return _decode_text(value.encode("latin-1") if isinstance(value, str) else value)

    description = get_text(_Tag.ImageDescription)
    windows_keywords = exif.get(_Tag.XPKeywords)
    return PhotoMetadata(
        dates=[
            (DateSource.EXIF_ORIGINAL, parse_timestamp(get_text(_Tag.DateTimeOriginal))),
            (DateSource.DIGITIZED, parse_timestamp(get_text(_Tag.DateTimeDigitized))),
            (DateSource.EXIF_MODIFIED, parse_timestamp(get_text(_Tag.DateTime))),
        ],
        caption="" if _CAMERA_DESCRIPTION.fullmatch(description) else description,
        keywords=windows_keywords.decode("utf-16-le", "replace").split(";")
        if isinstance(windows_keywords, bytes)
        else [],
    )


def _read_iptc(image: Any) -> PhotoMetadata:
    is_tiff = isinstance(image, TiffImagePlugin.TiffImageFile)
    datasets = (is_tiff or "photoshop" in image.info) and IptcImagePlugin.getiptcinfo(image)
    if not datasets:
        return PhotoMetadata()

    def list_texts(number: int) -> list[str]:
        values = datasets.get((2, number))
        return list(map(_decode_text, values if isinstance(values, list) else [values]))

    return PhotoMetadata(
        dates=[
            (source, parse_timestamp(f"{list_texts(date)[0]} {list_texts(time)[0]}"))
            for source, (date, time) in _IPTC_DATE_AND_TIME.items()
        ],
        caption=list_texts(_IPTC_CAPTION)[0],
        keywords=list_texts(_IPTC_KEYWORDS),
    )


def _decode_text(value: object) -> str:
    """Decode EXIF or IPTC text, which the MWG guidelines define as UTF-8 or else Windows-1252."""
    data = value.partition(b"\0")[0].strip() if isinstance(value, bytes) else b""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
