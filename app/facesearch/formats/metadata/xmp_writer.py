"""Writes an XMP sidecar with MWG face regions, and recognizes one that nobody has changed."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from lxml import etree

from facesearch.formats.metadata.model import FaceRegion
from facesearch.formats.metadata.xmp import NAMESPACES, qualify_name

_TOOLKIT = re.compile(rb'x:xmptk="facesearch[ 0-9a-f]*"')
_PREFIXES = ("x", "rdf", "mwg-rs", "stArea", "stDim", "Iptc4xmpExt")
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STRUCT = {"rdf:parseType": "Resource"}


def build_xmp(regions: Sequence[FaceRegion], stored_width: int, stored_height: int) -> bytes:
    """Return a sidecar for a photo of the given size before its EXIF orientation."""
    namespaces = {prefix: NAMESPACES[prefix] for prefix in _PREFIXES}
    root = etree.Element(qualify_name("x:xmpmeta"), nsmap=namespaces)
    root.set(qualify_name("x:xmptk"), "facesearch")
    description = _add_child(_add_child(root, "rdf:RDF"), "rdf:Description", {"rdf:about": ""})
    info = _add_child(description, "mwg-rs:Regions", _STRUCT)
    size = {"stDim:w": str(stored_width), "stDim:h": str(stored_height), "stDim:unit": "pixel"}
    _add_child(info, "mwg-rs:AppliedToDimensions", size)
    region_list = _add_child(_add_child(info, "mwg-rs:RegionList"), "rdf:Bag")
    for name, left, top, width, height, _ in regions:
        item = _add_child(region_list, "rdf:li", _STRUCT)
        _add_child(item, "mwg-rs:Name", text=name)
        _add_child(item, "mwg-rs:Type", text="Face")
        numbers = {"x": left + width / 2, "y": top + height / 2, "w": width, "h": height}
        area = {f"stArea:{key}": f"{number:.6f}" for key, number in numbers.items()}
        _add_child(item, "mwg-rs:Area", area | {"stArea:unit": "normalized"})
    people = _add_child(_add_child(description, "Iptc4xmpExt:PersonInImage"), "rdf:Bag")
    for name in dict.fromkeys(region.name for region in regions):
        _add_child(people, "rdf:li", text=name)
    packet = etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)
    return _insert_checksum(packet)


def is_unchanged_export(packet: bytes) -> bool:
    """Return whether `build_xmp` wrote `packet`, and no program has edited it since."""
    return bool(_TOOLKIT.search(packet)) and _insert_checksum(packet) == packet


def _insert_checksum(packet: bytes) -> bytes:
    checksum = hashlib.sha256(_TOOLKIT.sub(b"", packet, count=1)).hexdigest()[:16]
    return _TOOLKIT.sub(f'x:xmptk="facesearch {checksum}"'.encode(), packet, count=1)


def _add_child(
    parent: Any, name: str, attributes: dict[str, str] | None = None, text: str | None = None
) -> Any:
    qualified_attributes = {qualify_name(key): value for key, value in (attributes or {}).items()}
    child = etree.SubElement(parent, qualify_name(name), qualified_attributes)
    child.text = text and _INVALID_XML_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)
    return child
