"""Validates image files and decodes them to 8-bit pixels with Pillow."""

import functools
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np
import pillow_heif
from PIL import Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from facesearch.errors import FaceSearchError, InvalidInputError, TooLargeError
from facesearch.vision.codecs import jpeg, jxl, raw, tiff
from facesearch.vision.codecs.deferred import DeferredImage
from facesearch.vision.colour import COLOUR_INFO_KEYS, convert_cmyk_to_srgb, read_colour_space

MAX_PIXELS = 210_000_000  # Admits 200 MP phone photos, in `_PHONE_FORMATS`.
_PHONE_FORMATS = ("JPEG", "MPO", "HEIF")
_MAX_OTHER_PIXELS = 128_000_000  # Pillow stores 4 bytes per pixel.
MAX_SIDE = 100_000  # In pixels. Pillow has a memory overhead per row, even for narrow images.
MAX_PHOTO_BYTES = 128 * 2**20
# An allowlist, because Pillow runs external programs for some other formats, such as EPS.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "JPEG2000", "BMP", "GIF", "PPM")
SUPPORTED_FORMATS = (*_PILLOW_FORMATS, "TIFF", "JXL", "RAW")
_MAX_PNG_METADATA_BYTES = 64 * 2**20  # decompressed; for one chunk, and for all text chunks
_BACKGROUND_COLOUR = "white"
_MAX_CACHED_BLOCKS = 8  # freed 16 MB pixel blocks that Pillow keeps for reuse


def check_file_size(size: int) -> None:
    if size > MAX_PHOTO_BYTES:
        raise TooLargeError(
            "file_too_large",
            f"The file size is {size:,} bytes; the limit for a photo is {MAX_PHOTO_BYTES:,} "
            f"({MAX_PHOTO_BYTES // 2**20} MiB). Save it as a JPEG, or scale it down.",
        )


def open_image(data: bytes) -> Image.Image:
    """Parse the header of `data` and check the size and page limits, without decoding pixels."""
    check_file_size(len(data))
    _configure_pillow()
    with _translate_decoder_errors():
        if data.startswith(jpeg.SIGNATURE):
            image = jpeg.open_jpeg(data)
        elif data.startswith(tiff.SIGNATURES):
            image = tiff.open_tiff(data)
        elif data.startswith(jxl.SIGNATURES):
            image = jxl.open_jxl(data)
        elif raw.has_raw_signature(data):
            image = raw.open_raw(data)
        else:
            image = Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    max_pixels = MAX_PIXELS if image.format in _PHONE_FORMATS else _MAX_OTHER_PIXELS
    if image.width * image.height > max_pixels or max(image.size) > MAX_SIDE:
        raise _make_pixel_limit_error(f"{image.width:,} x {image.height:,} pixels")
    if colour_space := read_colour_space(image, data):
        image.info["colour_space"] = colour_space
    return image


def get_media_type(image: Image.Image) -> str:
    # Browsers display a phone's multi-picture (MPO) file as a JPEG.
    return Image.MIME["JPEG" if image.format == "MPO" else str(image.format)]


def load_image(image: Image.Image, scale: float = 1) -> Image.Image:
    """Return the pixels of `image` in their own mode, reduced to no less than `scale`.

    Only JPEG and RAW are reduced. The result may be another object than `image`.
    """
    with _translate_decoder_errors():
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            return _load_jpeg(image, scale)
        if isinstance(image, DeferredImage):
            image = image.decode(scale)
        image.load()
        # Pillow inverts WhiteIsZero only up to 8 bits.
        if _has_high_bit_depth(image) and tiff.is_white_is_zero(image):
            return _invert_high_bit_depth(image)
        return image


def decode_image(image: Image.Image, scale: float) -> Image.Image:
    """Decode `image` to mode RGB or L, like `load_image`. `colour` converts the result to sRGB."""
    with _translate_decoder_errors():
        loaded = load_image(image, scale)
        if loaded.mode == "CMYK":
            return convert_cmyk_to_srgb(loaded)
        converted = _convert_to_8_bit(loaded)
        if converted is not loaded:
            converted.info = {key: loaded.info.get(key) for key in COLOUR_INFO_KEYS}
        return converted


def _load_jpeg(image: JpegImagePlugin.JpegImageFile, scale: float) -> Image.Image:
    data = cast(io.BytesIO, image.fp).getvalue() if image.tile else b""  # Does not copy.
    width, height = (max(math.floor(side * scale), 1) for side in image.size)
    try:
        if scale < 1:
            image.draft(None, (width, height))
        image.load()
    except OSError:
        if not (repaired_data := jpeg.repair_jpeg(data)):
            raise
        repaired = Image.open(io.BytesIO(repaired_data), formats=["JPEG"])
        repaired.draft(None, (width, height))
        repaired.load()
        return repaired
    return image


@functools.cache
def _configure_pillow() -> None:
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    tiff.register_white_is_zero_modes()
    Image.register_mime("RAW", raw.MEDIA_TYPE)
    Image.register_mime("JXL", jxl.MEDIA_TYPE)
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_METADATA_BYTES
    # Allocating new memory takes a third of the time to decode a 12 MP photo.
    Image.core.set_blocks_max(_MAX_CACHED_BLOCKS)  # type: ignore[attr-defined]


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    try:
        yield
    except (FaceSearchError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _make_pixel_limit_error(f"over {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InvalidInputError(
            "not_an_image",
            "The file is not an image in a supported format. Send JPEG, PNG, WebP, HEIC, AVIF, "
            "TIFF, camera RAW, JPEG XL, JPEG 2000, BMP, GIF or PGM.",
        ) from error
    except Exception as error:  # Pillow's decoders have no common exception type.
        raise InvalidInputError(
            "damaged_image",
            f"The image is corrupted or truncated ({str(error).strip()}). Send an intact copy.",
        ) from error


def _make_pixel_limit_error(actual_size: str) -> TooLargeError:
    return TooLargeError(
        "too_many_pixels",
        f"The image has {actual_size}; the limit is {MAX_PIXELS:,} pixels for JPEG and HEIC, "
        f"{_MAX_OTHER_PIXELS:,} for other formats, and {MAX_SIDE:,} per side. Scale it down.",
    )


def _has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    if _has_high_bit_depth(image):
        return _rescale_high_bit_depth(image)
    if image.has_transparency_data:
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        flattened = Image.new("RGB", image.size, _BACKGROUND_COLOUR)
        flattened.paste(foreground, mask=foreground)
        return flattened
    return image if image.mode in ("RGB", "L") else image.convert("RGB")


def _rescale_high_bit_depth(image: Image.Image) -> Image.Image:
    """Rescale an integer or float greyscale `image` to 0-255; `Image.convert` would clip it."""
    values = np.array(image, dtype=np.float32)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    values.clip(min=0, out=values)
    values *= 255 / _infer_full_scale(values.max())
    return Image.fromarray(values.round(out=values).astype(np.uint8))


def _invert_high_bit_depth(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
    inverted = Image.fromarray(_infer_full_scale(values.max()) - values)
    inverted.info = image.info
    return inverted


def _infer_full_scale(max_value: float) -> int:
    """Infer the value of white from the data, because 12-bit scans are stored in 16-bit files."""
    return (1 << max(math.ceil(max_value).bit_length(), 1)) - 1
