"""Copies a photo's descriptive metadata for its redacted file, without names or embedded images.

Only known text and numeric fields are copied, since any opaque field may hold a thumbnail.
A block that cannot be parsed is dropped.
"""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast
from xml.dom import minidom

from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin, TiffImagePlugin
from PIL.ImageFile import ImageFile

TextFilter = Callable[[str], str]

_Tag = ExifTags.Base
_UTF16_TAGS = {_Tag.XPTitle, _Tag.XPComment, _Tag.XPAuthor, _Tag.XPKeywords, _Tag.XPSubject}
_MAIN_IFD_TAGS = {
    *(_Tag.ImageDescription, _Tag.DocumentName, _Tag.Artist, _Tag.Copyright, _Tag.DateTime),
    *(_Tag.Make, _Tag.Model, _Tag.Software, _Tag.Rating, _Tag.DateTimeOriginal),
    *(_Tag.XResolution, _Tag.YResolution, _Tag.ResolutionUnit),
    *_UTF16_TAGS,
}
# Offsets into the old file, vendor data, and sizes from before the image was set upright.
_DROPPED_TAGS = {_Tag.MakerNote, ExifTags.IFD.Interop, _Tag.ExifImageWidth, _Tag.ExifImageHeight}
_MAX_BINARY_TAG_BYTES = 4  # versions and flags
_ASCII_COMMENT_PREFIX = b"ASCII\0\0\0"
_DROPPED_XMP_NAMES = re.compile(
    r"(?!xmlns:).*(:Thumbnails|:HasExtendedXMP|:Orientation)|(GImage|GDepth|Container|hdrgm):.*"
)
_XMP_REGION_PROPERTIES = (
    ("http://www.metadataworkinggroup.com/schemas/regions/", "Regions"),
    ("http://ns.microsoft.com/photo/1.2/", "RegionInfo"),
)
_ENCODED_BINARY = re.compile(r"(?:[A-Za-z0-9+/=]{60,}\s*){4}")
_IPTC_CHARACTER_SET = (1, 90)
_IPTC_TEXT_RECORD, _IPTC_FIRST_PREVIEW_DATASET = 2, 200


def build_save_options(image: Image.Image, filter_text: TextFilter) -> dict[str, Any]:
    """Return the `Image.save` options that write `image`'s metadata, filtered, in its format."""
    options: dict[str, Any] = {}
    for name, copy_block in (("exif", _copy_exif), ("xmp", _copy_xmp), ("iptc", _copy_iptc)):
        with suppress(Exception):  # The parsers share no exception type.
            if (block := copy_block(image, filter_text)) is not None:
                options[name] = block
    if comment := image.info.get("comment"):
        options["comment"] = _filter_value(comment, filter_text)
    if image.format == "PNG":
        options["pnginfo"] = _build_png_info(image, options.get("xmp"), filter_text)
    elif image.format == "TIFF":
        tags = options.setdefault("exif", Image.Exif())
        for tag, name in ((TiffImagePlugin.XMP, "xmp"), (TiffImagePlugin.IPTC_NAA_CHUNK, "iptc")):
            if name in options:
                tags[tag] = options[name]
    elif "iptc" in options:
        options["extra"] = _build_photoshop_segment(options["iptc"])
    if "exif" in options and image.format != "TIFF":  # The TIFF encoder would parse it again.
        options["exif"] = options["exif"].tobytes()
    return options


def _copy_exif(image: Image.Image, filter_text: TextFilter) -> Image.Exif:
    source, target = image.getexif(), Image.Exif()
    main_tags = {int(tag): source[tag] for tag in _MAIN_IFD_TAGS if tag in source}
    target.update(_filter_tags(main_tags, filter_text))
    for ifd in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        if tags := _filter_tags(source.get_ifd(ifd), filter_text):
            target.get_ifd(ifd).update(tags)
    target.tobytes()  # Raises for a value that cannot be written.
    return target


def _filter_tags(tags: dict[int, Any], filter_text: TextFilter) -> dict[int, Any]:
    filtered: dict[int, Any] = {}
    for tag, value in tags.items():
        if tag in _DROPPED_TAGS:
            continue
        if tag in _UTF16_TAGS:
            text = bytes(value).decode("utf-16-le", "replace")
            filtered[tag] = filter_text(text).encode("utf-16-le")
        elif isinstance(value, str):
            # Pillow decodes these as Latin-1, and most writers use UTF-8.
            data = _filter_value(value.encode("latin-1"), filter_text)
            filtered[tag] = data.decode() if data.isascii() else data  # A str sets the tag's type.
        elif isinstance(value, bytes) and value.startswith(_ASCII_COMMENT_PREFIX):
            filtered[tag] = _filter_value(value, filter_text)
        elif not isinstance(value, bytes | tuple) or len(value) <= _MAX_BINARY_TAG_BYTES:
            filtered[tag] = value
    return filtered


def _filter_value(value: bytes | str, filter_text: TextFilter) -> bytes:
    """Filter text that is in UTF-8 or Latin-1, and keep its encoding."""
    data = value.encode() if isinstance(value, str) else value
    try:
        return filter_text(data.decode()).encode()
    except UnicodeDecodeError:
        return filter_text(data.decode("latin-1")).encode("latin-1")


def _copy_xmp(image: Image.Image, filter_text: TextFilter) -> bytes | None:
    if not (packet := image.info.get("xmp")):
        return None
    root: Any = minidom.parseString(packet.rstrip(b"\0 \n")).documentElement
    _filter_element(root, filter_text)
    orientation = image.info.get("original_orientation") or image.getexif().get(_Tag.Orientation, 1)
    if orientation != 1:  # Face regions refer to the stored pixels, and the copy is upright.
        for namespace, name in _XMP_REGION_PROPERTIES:
            for element in root.getElementsByTagNameNS(namespace, name):
                element.parentNode.removeChild(element)
    return str(root.toxml()).encode()


def _filter_element(element: Any, filter_text: TextFilter) -> None:
    for name, value in element.attributes.items():
        if _DROPPED_XMP_NAMES.fullmatch(name) or _ENCODED_BINARY.search(value):
            element.removeAttribute(name)
        elif not name.startswith("xmlns"):
            element.setAttribute(name, filter_text(value))
    for child in list(element.childNodes):
        is_text = child.nodeType in (child.TEXT_NODE, child.CDATA_SECTION_NODE)
        if is_text and not _ENCODED_BINARY.search(child.data):
            child.data = filter_text(child.data)
        elif child.nodeType == child.ELEMENT_NODE and not _DROPPED_XMP_NAMES.fullmatch(
            child.tagName
        ):
            _filter_element(child, filter_text)
        else:
            element.removeChild(child)


def _copy_iptc(image: Image.Image, filter_text: TextFilter) -> bytes | None:
    datasets = []
    for (record, number), values in (
        IptcImagePlugin.getiptcinfo(cast(ImageFile, image)) or {}
    ).items():
        is_text = record == _IPTC_TEXT_RECORD and number < _IPTC_FIRST_PREVIEW_DATASET
        if is_text or (record, number) == _IPTC_CHARACTER_SET:
            for value in values if isinstance(values, list) else [values]:
                data = _filter_value(value or b"", filter_text)
                datasets.append(struct.pack(">BBBh", 0x1C, record, number, len(data)) + data)
    return b"".join(datasets) or None


def _build_photoshop_segment(iptc: bytes) -> bytes:
    """Return a JPEG APP13 segment whose only resource is the IPTC block."""
    header = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(iptc))
    payload = header + iptc + bytes(len(iptc) % 2)
    return b"\xff\xed" + struct.pack(">H", len(payload) + 2) + payload


def _build_png_info(
    image: Image.Image, xmp: bytes | None, filter_text: TextFilter
) -> PngImagePlugin.PngInfo:
    info = PngImagePlugin.PngInfo()
    for keyword, text in getattr(image, "text", {}).items():
        is_embedded_block = keyword.startswith(("XML:", "Raw profile", "exif"))
        if not is_embedded_block and not _ENCODED_BINARY.search(text):
            info.add_text(filter_text(keyword), filter_text(str(text)))
    if xmp:
        info.add_itxt("XML:com.adobe.xmp", xmp)
    return info
