"""Overwrites faces with a solid fill, in a photo's file and in the crops of its other faces."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from facesearch.core.arrays import Floats
from facesearch.vision import geometry
from facesearch.vision.codecs.jxl import encode_jxl
from facesearch.vision.colour import convert_image_to_srgb
from facesearch.vision.decoding import MAX_PHOTO_BYTES, decode_image, load_image, open_image
from facesearch.vision.embedded_metadata import TextFilter, build_save_options
from facesearch.vision.exif import read_orientation
from facesearch.vision.face import Box, Face
from facesearch.vision.thumbnail_geometry import get_thumbnail_transform

# Added on each side of a face's box, as a fraction of its size, to cover the hair and ears.
_MARGIN_FRACTION = 0.3
_LOSSY_QUALITY = 90
_DEVELOPED_RAW_QUALITY = 95
_PRESERVED_MODES = ("1", "L", "RGB", "CMYK", "I", "I;16", "I;16B", "F")
# Larger files would exceed the size limit. Pillow writes the Exif IFD only without compression.
_MAX_RAW_TIFF_PIXELS = MAX_PHOTO_BYTES // 5
_COMPARISON_SIZE = 16
_SAME_CROP_CORRELATION = 0.95


@dataclass(frozen=True)
class Redaction:
    """The faces to cover in one photo, in pixels of the upright photo."""

    width: int
    height: int
    covered_boxes: Sequence[Box]
    kept_boxes: Sequence[Box]  # The margins of `covered_boxes` leave these visible.

    def redact_file(self, data: bytes, filter_text: TextFilter) -> bytes:
        """Return the photo upright, in its own format (JPEG for RAW), with the faces covered.

        The file is encoded anew from the indexed frame, so other frames, embedded thumbnails and
        trailing data are dropped. `filter_text` is applied to each text field of the metadata.
        """
        source = open_image(data)
        # TIFF's tags must be read before loading, and PNG's trailing chunks are loaded on demand.
        metadata_options = build_save_options(source, filter_text)
        image, icc_profile = _load_upright(source)
        if image.size != (self.width, self.height):
            raise ValueError(f"the file is {image.size}, expected {(self.width, self.height)}")
        _apply_mask(image, self._draw_mask(np.eye(3), image.size))
        options = _get_encoder_options(source) | (
            {"icc_profile": icc_profile} if icc_profile else {}
        )
        with suppress(Exception):  # The encoder may reject oversized or malformed metadata.
            return _encode(image, **options, **metadata_options)
        return _encode(image, **options)

    def redact_preview(self, data: bytes) -> bytes:
        """Return the photo's stored preview, an upright JPEG, with the faces covered."""
        preview = decode_image(open_image(data), 1)
        scales = (preview.width / self.width, preview.height / self.height)
        _apply_mask(preview, self._draw_mask(geometry.build_scale_matrix(*scales), preview.size))
        return _encode(preview, **_get_encoder_options(preview), optimize=True)

    def redact_crop(self, data: bytes, face: Face) -> bytes | None:
        """Return the thumbnail or example crop of `face`, or None if it needs no redaction."""
        crop = decode_image(open_image(data), 1)
        transform = get_thumbnail_transform(face, self.width, self.height, crop.width)
        mask = self._draw_mask(transform, crop.size)
        if mask.getbbox() is None:
            return None
        _apply_mask(crop, mask)
        return _encode(crop, format="JPEG", quality=_LOSSY_QUALITY)

    def _draw_mask(self, transform: Floats, size: tuple[int, int]) -> Image.Image:
        """`transform` maps the photo to the mask, rotating by a multiple of 90 degrees only."""
        mask = Image.new("1", size)
        layers = (
            (self.covered_boxes, _MARGIN_FRACTION, 255),
            (self.kept_boxes, 0, 0),
            (self.covered_boxes, 0, 255),
        )
        for boxes, margin, value in layers:
            for box in boxes:
                extent = np.array([box.width, box.height]) * (0.5 + margin)
                corners = geometry.transform_points(
                    transform, box.centre + np.array([-extent, extent])
                )
                left, top = map(math.floor, corners.min(axis=0))
                right, bottom = map(math.ceil, corners.max(axis=0))
                mask.paste(value, (left, top, right, bottom))
        return mask


def is_same_crop(first: bytes, second: bytes) -> bool:
    """Whether two crops, of any size, were cut around the same face of the same photo."""
    centers = []
    for data in (first, second):
        crop = decode_image(open_image(data), 1).convert("L")
        center = (crop.width // 4, crop.height // 4, crop.width * 3 // 4, crop.height * 3 // 4)
        centers.append(np.asarray(crop.resize((_COMPARISON_SIZE,) * 2, box=center)))
    correlation = cv2.matchTemplate(centers[0], centers[1], cv2.TM_CCOEFF_NORMED)
    return bool(correlation.item() >= _SAME_CROP_CORRELATION)


def _load_upright(source: Image.Image) -> tuple[Image.Image, bytes | None]:
    """Return a copy of the pixels that has none of the source's metadata, and their ICC profile."""
    image = load_image(source)
    orientation = read_orientation(source)
    colour_space = image.info.get("colour_space")
    # The encoders write no colour space tags, and JPEG XL's takes 8-bit sRGB.
    if (colour_space and not colour_space.is_srgb) or source.format == "JXL":
        alpha = image.getchannel("A") if "A" in image.getbands() else None
        opaque = image.convert("RGB") if alpha else decode_image(image, 1)
        image = convert_image_to_srgb(opaque)
        if alpha:
            image.putalpha(alpha)
    if image.has_transparency_data and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    elif image.mode not in _PRESERVED_MODES:
        image = image.convert("RGB")
    return orientation.copy_upright(image), image.info.get("icc_profile")


def _apply_mask(image: Image.Image, mask: Image.Image) -> None:
    black = {"RGBA": (0, 0, 0, 255), "CMYK": (0, 0, 0, 255)}.get(image.mode, 0)
    if box := mask.getbbox():
        region_mask = mask.crop(box)
        image.paste(Image.new(image.mode, region_mask.size, black), box, region_mask)


def _get_encoder_options(source: Image.Image) -> dict[str, Any]:
    options: dict[str, Any] = {"format": source.format}
    if isinstance(source, JpegImagePlugin.JpegImageFile):
        # The source's own tables keep the rest of the photo nearly unchanged.
        subsampling = JpegImagePlugin.get_sampling(source)
        options |= {"format": "JPEG", "qtables": source.quantization, "subsampling": subsampling}
    elif source.format == "TIFF" and source.width * source.height > _MAX_RAW_TIFF_PIXELS:
        options["compression"] = "tiff_adobe_deflate"
    elif source.format == "RAW":  # LibRaw cannot write.
        options |= {"format": "JPEG", "quality": _DEVELOPED_RAW_QUALITY, "subsampling": "4:4:4"}
    elif source.format in ("WEBP", "AVIF", "HEIF"):
        options["quality"] = _LOSSY_QUALITY
    return options


def _encode(image: Image.Image, **options: Any) -> bytes:
    if options["format"] == "JXL":
        return encode_jxl(image, **options)
    buffer = io.BytesIO()
    image.save(buffer, **options)
    return buffer.getvalue()
