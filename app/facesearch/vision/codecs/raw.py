"""Develops camera RAW files with LibRaw. Their embedded previews are never used."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from PIL import ExifTags, Image

from facesearch.errors import InvalidInputError
from facesearch.vision.codecs.deferred import DeferredImage

MEDIA_TYPE = "image/x-dcraw"

# The containers that are not standard TIFF: ORF, RW2, RAF, X3F, MRW, CR3 and CRW.
_SIGNATURE = re.compile(
    rb"IIR[OS]|MMOR|IIU\0|FUJIFILM|FOVb|\0MRM|.{4}ftypcrx |II.{4}HEAPCCDR", re.DOTALL
)
_TIFF_SIGNATURES = {b"II": b"II*\0", b"MM": b"MM\0*"}
_EXIF_ORIENTATION_BY_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)
_SRGB_GAMMA = (2.4, 12.92)
# LibRaw's default of 1% overexposes a small lit subject in a dark scene.
_CLIPPED_PIXEL_FRACTION = 1e-4
_MAX_ASPECT_ERROR = 0.02
_CR3_HEADER_BYTES = 2**20


def has_raw_signature(data: bytes) -> bool:
    return bool(_SIGNATURE.match(data))


def open_raw(data: bytes) -> Image.Image:
    with _open_libraw(data) as raw:
        sizes = raw.sizes
    # LibRaw stretches one axis if the sensor's pixels are not square.
    size = (
        round(sizes.width * max(sizes.pixel_aspect, 1)),
        round(sizes.height / min(sizes.pixel_aspect, 1)),
    )
    info: dict[Any, Any] = {}
    with suppress(Exception):  # Invalid metadata is ignored. The parser has no common exception.
        info = _read_metadata(data)
    orientation = info["original_orientation"] = _EXIF_ORIENTATION_BY_FLIP[sizes.flip % 8]
    return DeferredImage("RAW", size, info, orientation, partial(_develop_raw, data, size))


@contextmanager
def _open_libraw(data: bytes) -> Iterator[Any]:
    import rawpy  # Imported on first use, which saves other processes its memory.

    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(io.BytesIO(data))
            yield raw
    except rawpy.LibRawFileUnsupportedError as error:
        raise _make_unsupported_error("its camera or compression is not supported") from error
    except rawpy.LibRawError as error:
        raise ValueError(f"LibRaw reports {type(error).__name__}") from error


def _develop_raw(data: bytes, size: tuple[int, int], scale: float) -> Image.Image:
    import rawpy

    with _open_libraw(data) as raw:
        pixels = raw.postprocess(
            half_size=scale <= 1 / 2,  # Needs no demosaicing.
            demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG,
            use_camera_wb=True,
            auto_bright_thr=_CLIPPED_PIXEL_FRACTION,
            gamma=_SRGB_GAMMA,
            user_flip=0,
        )
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if not math.isclose(image.width / image.height, size[0] / size[1], rel_tol=_MAX_ASPECT_ERROR):
        raise _make_unsupported_error("its sensor has a diagonal layout")
    return image if scale <= 1 / 2 or image.size == size else image.resize(size)


def _read_metadata(data: bytes) -> dict[Any, Any]:
    """Return the file's `exif` and `xmp` blocks, as Pillow's `info` has them."""
    if data.startswith(b"FUJIFILM"):  # RAF has them in its preview.
        offset = int.from_bytes(data[84:88])
        preview = Image.open(io.BytesIO(data[offset:]), formats=["JPEG"])
        return {name: preview.info[name] for name in ("exif", "xmp") if name in preview.info}
    exif = Image.Exif()
    if data[4:8] == b"ftyp":
        return _read_cr3_metadata(data[:_CR3_HEADER_BYTES])
    signature = _TIFF_SIGNATURES[data[:2]]
    tiff = data if data.startswith(signature) else signature + data[4:]
    exif.load(tiff)
    xmp = exif.get(ExifTags.Base.XMLPacket)
    return {"exif": tiff} | ({"xmp": xmp} if isinstance(xmp, bytes) else {})


def _read_cr3_metadata(header: bytes) -> dict[Any, Any]:
    """CR3 stores the main IFD and the Exif IFD as separate TIFF files, in two boxes."""
    main_tags, exif_tags, merged = Image.Exif(), Image.Exif(), Image.Exif()
    main_tags.load(header[header.index(b"CMT1") + 4 :])
    exif_tags.load(header[header.index(b"CMT2") + 4 :])
    merged.update({tag: value for tag, value in main_tags.items() if isinstance(value, str)})
    text_tags = {tag: value for tag, value in exif_tags.items() if isinstance(value, str)}
    merged.get_ifd(ExifTags.IFD.Exif).update(text_tags)
    start, end = header.find(b"<x:xmpmeta"), header.find(closing_tag := b"</x:xmpmeta>")
    xmp = {"xmp": header[start : end + len(closing_tag)]} if 0 <= start < end else {}
    return {"exif": merged.tobytes()} | xmp


def _make_unsupported_error(reason: str) -> InvalidInputError:
    return InvalidInputError(
        "not_an_image",
        f"The camera RAW file cannot be developed: it is truncated, or {reason}. "
        "Export it as a JPEG or TIFF.",
    )
