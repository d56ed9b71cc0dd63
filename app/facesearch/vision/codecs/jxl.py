"""Reads and writes JPEG XL with libjxl."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import brotli
import numpy as np
from PIL import Image

from facesearch.errors import InvalidInputError
from facesearch.vision.codecs.deferred import DeferredImage
from facesearch.vision.codecs.jxl_header import JxlHeader, parse_header

MEDIA_TYPE = "image/jxl"
_CODESTREAM_SIGNATURE = b"\xff\x0a"
SIGNATURES = (_CODESTREAM_SIGNATURE, b"\0\0\0\x0cJXL \r\n\x87\n")

_METADATA_BOXES = {b"Exif": "exif", b"xml ": "xmp"}
_MAX_METADATA_BYTES = 16 * 2**20
_MAX_BOX_COUNT = 100_000
_ENCODER_EFFORT = 3


def open_jxl(data: bytes) -> Image.Image:
    import pylibjxl  # Imported on first use, which saves other processes its memory.

    codestream, info = _read_container(data)
    properties = pylibjxl.probe(codestream)
    if properties["have_animation"]:  # The binding would decode every frame.
        detail = "The JPEG XL file is an animation; only a still image is allowed. Save one frame."
        raise InvalidInputError("multi_page", detail)
    header = parse_header(codestream)
    info["original_orientation"] = header.orientation
    size = (properties["width"], properties["height"])
    # libjxl returns upright pixels.
    return DeferredImage("JXL", size, info, 1, partial(_decode_codestream, codestream, header))


def encode_jxl(image: Image.Image, **options: Any) -> bytes:
    """Encode an 8-bit sRGB `image`, with the `exif` and `xmp` blocks in `options`."""
    import pylibjxl

    exif = options.get("exif", b"").removeprefix(b"Exif\0\0") or None
    pixels = np.array(image)
    return pylibjxl.encode(pixels, effort=_ENCODER_EFFORT, exif=exif, xmp=options.get("xmp"))


def _decode_codestream(codestream: bytes, header: JxlHeader, scale: float) -> Image.Image:
    import pylibjxl

    pixels, blocks = pylibjxl.decode(codestream, metadata=True)
    image = Image.fromarray(pixels)
    if header.colour_space:
        image.info["colour_space"] = header.colour_space
    elif "icc" in blocks:
        image.info["icc_profile"] = blocks["icc"]
    return image


def _read_container(data: bytes) -> tuple[bytes, dict[Any, Any]]:
    """Return the codestream, and the `exif` and `xmp` blocks as Pillow's `info` has them."""
    if data.startswith(_CODESTREAM_SIGNATURE):
        return data, {}
    parts: list[bytes] = []
    info: dict[Any, Any] = {}
    for kind, content in islice(_iter_boxes(data), _MAX_BOX_COUNT):
        is_compressed = kind == b"brob"
        name = _METADATA_BOXES.get(content[:4] if is_compressed else kind)
        if name and name not in info:
            info[name] = _decompress_box(content[4:]) if is_compressed else content
        elif kind in (b"jxlc", b"jxlp"):
            parts.append(content[4:] if kind == b"jxlp" else content)
    if exif := info.get("exif"):  # It starts with the offset of its TIFF header.
        info["exif"] = exif[4 + int.from_bytes(exif[:4]) :]
    return b"".join(parts), info


def _iter_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = 0
    while offset < len(data):
        size, kind = int.from_bytes(data[offset : offset + 4]), data[offset + 4 : offset + 8]
        start = offset + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        offset = offset + size if size else len(data)
        yield kind, data[start:offset]


def _decompress_box(content: bytes) -> bytes:
    """Return the metadata block, or nothing if it is invalid or over `_MAX_METADATA_BYTES`."""
    decompressor = brotli.Decompressor()
    with suppress(brotli.error):
        block: bytes = decompressor.process(content, output_buffer_limit=_MAX_METADATA_BYTES)
        if decompressor.is_finished():
            return block
    return b""
