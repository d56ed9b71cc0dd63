"""Reads an XMP packet. A property may be an attribute or an element, under any prefix."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lxml import etree

from facesearch.formats.metadata.model import DateSource, FaceRegion, PhotoMetadata
from facesearch.formats.metadata.timestamps import parse_timestamp

NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
}
_MAX_NODE_COUNT = 300_000  # tags and attributes; bounds the tree's memory
_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_DATE_PROPERTIES = {
    "exif:DateTimeOriginal": DateSource.XMP_CREATED,
    "photoshop:DateCreated": DateSource.XMP_CREATED,
    "xmp:CreateDate": DateSource.DIGITIZED,
    "exif:DateTimeDigitized": DateSource.DIGITIZED,
}

_Element = Any  # lxml has no type annotations.
_Struct = list[_Element]  # the elements whose attributes and children are a structure's fields


def qualify_name(name: str) -> str:
    """Convert `prefix:name` to lxml's `{namespace}name`."""
    prefix, _, local_name = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local_name}"


def parse_xmp(packet: bytes) -> PhotoMetadata:
    """Raise ValueError if `packet` is not well-formed RDF, has a DTD or is too large."""
    root = _parse_descriptions(packet)
    captions = _list_items(root, "dc:description")
    captions.sort(key=lambda item: item.get(_XML_LANGUAGE) != "x-default")
    return PhotoMetadata(
        dates=[
            (source, parse_timestamp(_get_text(root, name)))
            for name, source in _DATE_PROPERTIES.items()
        ],
        caption=(captions[0].text or "") if captions else _get_text(root, "dc:description"),
        keywords=_list_texts(root, "dc:subject"),
        people=_list_texts(root, "Iptc4xmpExt:PersonInImage"),
        regions=list(_iter_mwg_regions(root)) or list(_iter_microsoft_regions(root)),
    )


def _parse_descriptions(packet: bytes) -> _Struct:
    if packet.count(b"<") + packet.count(b'="') + packet.count(b"='") > _MAX_NODE_COUNT:
        raise ValueError(f"the XMP has over {_MAX_NODE_COUNT:,} nodes")
    if b"\0" not in packet[:4]:  # In UTF-16, these bytes are halves of characters.
        packet = packet.strip(b"\0 \t\r\n")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        document = etree.fromstring(packet, parser)
    except etree.LxmlError as error:
        raise ValueError(f"the XMP is not well-formed: {error}") from error
    rdf = next(document.iter(qualify_name("rdf:RDF")), None)
    if rdf is None or document.getroottree().docinfo.doctype:
        raise ValueError("the XMP has a DTD, or no rdf:RDF element")
    return list(rdf.iterchildren(qualify_name("rdf:Description")))


def _list_fields(struct: _Struct, name: str) -> list[_Element]:
    return [child for element in struct for child in element.iterchildren(qualify_name(name))]


def _to_struct(elements: list[_Element]) -> _Struct:
    return elements + _list_fields(elements, "rdf:Description")


def _get_struct(struct: _Struct, name: str) -> _Struct:
    return _to_struct(_list_fields(struct, name))


def _get_text(struct: _Struct, name: str) -> str:
    texts = [element.get(qualify_name(name)) for element in struct]
    texts += [element.text for element in _list_fields(struct, name)]
    return next((text.strip() for text in texts if text), "")


def _list_items(struct: _Struct, name: str) -> list[_Element]:
    """Return the items of the rdf:Bag, rdf:Seq or rdf:Alt in the field `name`."""
    arrays = [array for element in _list_fields(struct, name) for array in element]
    return _list_fields(arrays, "rdf:li")


def _list_texts(struct: _Struct, name: str) -> list[str]:
    texts = [item.text for item in _list_items(struct, name)] or [_get_text(struct, name)]
    return list(filter(None, texts))


def _parse_number(text: str) -> float:
    number = float(text.replace(",", "."))  # Some writers use their locale's decimal comma.
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a finite number")
    return number


def _iter_mwg_regions(root: _Struct) -> Iterator[FaceRegion]:
    """An MWG area is given by its centre."""
    info = _get_struct(root, "mwg-rs:Regions")
    dimensions = _get_struct(info, "mwg-rs:AppliedToDimensions")
    size = None
    with suppress(ValueError):
        size = [_parse_number(_get_text(dimensions, f"stDim:{key}")) for key in "wh"]
    size = size if size and min(size) >= 1 else None
    for item in _list_items(info, "mwg-rs:RegionList"):
        region = _to_struct([item])
        name, area = _get_text(region, "mwg-rs:Name"), _get_struct(region, "mwg-rs:Area")
        if not name or _get_text(region, "mwg-rs:Type").lower() not in ("face", ""):
            continue
        try:
            x, y, width, height = (
                _parse_number(_get_text(area, f"stArea:{key}")) for key in "xywh"
            )
        except ValueError:
            x = y = width = height = 0  # It overlaps no face, so its name is reported.
        if size and _get_text(area, "stArea:unit").lower().startswith("pixel"):
            x, y, width, height = x / size[0], y / size[1], width / size[0], height / size[1]
        aspect_ratio = size[0] / size[1] if size else None
        yield FaceRegion(name, x - width / 2, y - height / 2, width, height, aspect_ratio)


def _iter_microsoft_regions(root: _Struct) -> Iterator[FaceRegion]:
    """A Microsoft rectangle is "left, top, width, height"."""
    for item in _list_items(_get_struct(root, "MP:RegionInfo"), "MPRI:Regions"):
        region = _to_struct([item])
        if name := _get_text(region, "MPReg:PersonDisplayName"):
            rectangle = _get_text(region, "MPReg:Rectangle")
            numbers = rectangle.split("," if rectangle.count(",") == 3 else ", ")
            try:
                left, top, width, height = map(_parse_number, numbers)
            except ValueError:
                left = top = width = height = 0
            yield FaceRegion(name, left, top, width, height)
