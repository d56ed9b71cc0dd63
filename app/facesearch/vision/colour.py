"""Converts decoded pixels to sRGB, by their ICC profile or their colour space tags.

Conversion costs more than JPEG decoding, so it is applied to rendered images and crops only.
"""

import hashlib
import io
import re
import threading
from collections.abc import Callable

import numpy as np
from cachetools import LRUCache, cached
from PIL import Image, ImageCms

from facesearch.core.arrays import Pixels
from facesearch.vision.colour_space import ColourSpace

COLOUR_INFO_KEYS = ("icc_profile", "colour_space")  # in `Image.info`

_HEADER_BYTES = 2**16
# The primaries and transfer code points in an AVIF `colr` box, a PNG `cICP` chunk and an ICC tag.
_AVIF_CICP = re.compile(rb"colr(?:nclx\0(.)\0(.)|prof|rICC)", re.DOTALL)
_PNG_CICP = re.compile(rb"\0\0\0\x04cICP(.)(.)|IDAT", re.DOTALL)
_ICC_CICP = re.compile(rb"cicp\0\0\0\0(.)(.)", re.DOTALL)
_MODE_BY_ICC_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_MAX_SRGB_ERROR = 2  # A profile that changes no probe value by more than this is sRGB.
_GREY_RAMP = np.arange(16, 256, 16, dtype=np.uint8).repeat(3).reshape(1, -1, 3)
_MAX_TONE_ERROR = 12
_STRIP_PIXELS = 2**20


def read_colour_space(image: Image.Image, data: bytes) -> ColourSpace | None:
    """Return the colour space that the file `data`, opened as `image`, declares by code points."""
    if nclx := image.info.get("nclx_profile"):
        return ColourSpace.from_cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    pattern = {"AVIF": _AVIF_CICP, "PNG": _PNG_CICP}.get(image.format or "")
    return _search_cicp(pattern, data) if pattern else None


def convert_pixels_to_srgb(pixels: Pixels, source: Image.Image) -> Pixels:
    """Convert (height, width, 3) `pixels` that were rendered from the decoded image `source`."""
    convert = _find_converter(source)
    return convert(pixels) if convert else pixels


def convert_detection_pixels(pixels: Pixels, source: Image.Image) -> Pixels:
    """Like `convert_pixels_to_srgb`, but skip a conversion that barely changes brightness.

    Display P3 and Adobe RGB differ from sRGB in saturation only, which detection tolerates.
    """
    convert = _find_converter(source)
    if convert and np.abs(convert(_GREY_RAMP) - _GREY_RAMP.astype(int)).max() > _MAX_TONE_ERROR:
        return convert(pixels)
    return pixels


def convert_image_to_srgb(image: Image.Image) -> Image.Image:
    """Convert a decoded RGB or L `image`, in strips and if possible in place, to bound memory."""
    convert = _find_converter(image)
    if convert is None:
        return image
    image = image if image.mode == "RGB" else image.convert("RGB")
    strip_height = max(_STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, strip_height):
        strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
        image.paste(Image.fromarray(convert(np.asarray(strip))), (0, top))
    for key in COLOUR_INFO_KEYS:
        image.info.pop(key, None)
    return image


def convert_cmyk_to_srgb(image: Image.Image) -> Image.Image:
    transform = _get_icc_transform(image)
    converted = transform.apply(image) if transform else image.convert("RGB")
    converted.info = {}
    return converted


def _find_converter(image: Image.Image) -> Callable[[Pixels], Pixels] | None:
    profile = _get_profile(image)
    space: ColourSpace | None = image.info.get("colour_space")
    if profile and not (space and space.is_hdr):
        space = _search_cicp(_ICC_CICP, profile)
    if space and (space.is_hdr or not profile):  # LittleCMS does not tone-map.
        return None if space.is_srgb else space.convert_to_srgb
    if transform := _get_icc_transform(image):
        return lambda pixels: np.asarray(
            transform.apply(Image.fromarray(pixels[..., 0] if image.mode == "L" else pixels))
        )
    return None


def _search_cicp(pattern: re.Pattern[bytes], data: bytes) -> ColourSpace | None:
    match = pattern.search(data, 0, _HEADER_BYTES)
    return ColourSpace.from_cicp(ord(match[1]), ord(match[2])) if match and match[1] else None


def _get_profile(image: Image.Image) -> bytes:
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) else b""


def _get_icc_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return None without a profile, or for one that is sRGB, corrupt or for another mode."""
    profile = _get_profile(image)
    is_for_mode = _MODE_BY_ICC_SPACE.get(profile[16:20]) == image.mode
    return _build_icc_transform(profile, image.mode) if is_for_mode else None


@cached(
    LRUCache(16), key=lambda profile, _: hashlib.sha256(profile).digest(), lock=threading.Lock()
)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        # Without LittleCMS's one-pixel cache, threads can share the transform.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,
        )
    except ImageCms.PyCMSError:
        return None
    probe_pixels = np.random.default_rng(0).integers(32, 224, (16, 16, 3), np.uint8)
    probe = Image.fromarray(probe_pixels).convert(mode)
    errors = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(errors).max() > _MAX_SRGB_ERROR else None
