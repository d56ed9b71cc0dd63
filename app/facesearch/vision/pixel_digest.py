"""Computes a digest of a photo's pixels, which an edit of its metadata does not change."""

import hashlib
import re
from typing import NamedTuple

import numpy as np
from PIL import Image

from facesearch.vision.decoding import decode_image, open_image
from facesearch.vision.exif import read_orientation
from facesearch.vision.face import Box
from facesearch.vision.orientation import (
    EXIF_TAG_BY_ORIENTATION,
    ORIENTATION_BY_EXIF_TAG,
    UPRIGHT,
    Orientation,
)

JPEG_SIGNATURE = b"\xff\xd8\xff"
_JPEG_SEGMENT_HEADER = re.compile(rb"\xff+([^\x00\xff])(..)", re.DOTALL)  # marker and length
_JPEG_METADATA_MARKERS = {*range(0xE0, 0xF0), 0xFE}  # APP0 to APP15, and COM
_JPEG_START_OF_SCAN = 0xDA
_JPEG_END_OF_IMAGE = re.compile(rb"\xff\xd9")
_HEIF_TRANSFORM_BOX = re.compile(rb"\0\0\0\x09(?:irot|imir).", re.DOTALL)
# A property of the same size that HEVC ignores. libheif rejects unknown and repeated transforms.
_HEIF_IGNORED_BOX = b"\0\0\0\x09a1op\0"
_COMPARISON_SIZE = (64, 64)
_RAW_DECODE_SCALE = 0.25  # Other formats ignore the scale.
_STRIP_HEIGHT = 256  # Rows hashed at a time, so that the pixels are not copied all at once.


class PixelDigest(NamedTuple):
    sha256: str
    orientation: int  # The EXIF tag of the transform from the hashed pixels to the upright photo.

    def find_transform_to(self, other: "PixelDigest") -> Orientation | None:
        """Return the transform of this upright photo into `other`; None if their pixels differ."""
        if self.sha256 != other.sha256:
            return None
        to_hashed_pixels = ORIENTATION_BY_EXIF_TAG[self.orientation].invert()
        return to_hashed_pixels.compose(ORIENTATION_BY_EXIF_TAG[other.orientation])

    def to_text(self) -> str:
        return f"{self.sha256}/{self.orientation}"

    @classmethod
    def from_text(cls, text: str) -> "PixelDigest":
        sha256, _, orientation = text.partition("/")
        return cls(sha256, int(orientation))


def compute_pixel_digest(data: bytes) -> PixelDigest:
    """Hash the file content `data`. Raise InvalidInputError or TooLargeError if it is unusable.

    A JPEG is not decoded: its tables and scans are hashed. Any other format is decoded.
    """
    image = open_image(data)
    if data.startswith(JPEG_SIGNATURE):
        sha256, orientation = _hash_jpeg_image_data(data), read_orientation(image)
    else:
        pixels = decode_image(image, _RAW_DECODE_SCALE)
        to_upright = read_orientation(image)
        if image.format == "HEIF" and (pixels.width % 2 or pixels.height % 2):
            pixels, to_upright = _decode_untransformed_heif(data, pixels)
        to_canonical = _find_canonical_orientation(pixels)
        sha256 = _hash_pixels(pixels, to_canonical, str(image.format))
        orientation = to_canonical.invert().compose(to_upright)
    return PixelDigest(sha256, EXIF_TAG_BY_ORIENTATION[orientation])


def _decode_untransformed_heif(
    data: bytes, upright: Image.Image
) -> tuple[Image.Image, Orientation]:
    """Return the pixels of `data` as they are encoded, and their transform to `upright`.

    If a side is odd, libheif resamples the chroma to rotate or mirror, which changes pixel values.
    """
    untransformed_data = _HEIF_TRANSFORM_BOX.sub(_HEIF_IGNORED_BOX, data)
    if untransformed_data == data:
        return upright, UPRIGHT
    pixels = decode_image(open_image(untransformed_data), 1)
    sample = pixels.resize(_COMPARISON_SIZE)
    expected = np.asarray(upright.resize(_COMPARISON_SIZE), np.int64)

    def compute_error(orientation: Orientation) -> tuple[bool, int]:
        difference = np.abs(np.asarray(orientation.copy_upright(sample)) - expected).sum()
        return orientation.get_upright_size(*pixels.size) != upright.size, difference

    return pixels, min(ORIENTATION_BY_EXIF_TAG.values(), key=compute_error)


def _find_canonical_orientation(pixels: Image.Image) -> Orientation:
    """Return the transform that gives the same image for all eight orientations of `pixels`.

    The TIFF, HEIC and JPEG XL decoders apply the orientation, which must not affect the hash.
    """
    column_sums, strip_sums = np.zeros(pixels.width, np.int64), []
    for top in range(0, pixels.height, _STRIP_HEIGHT):
        region = (0, top, pixels.width, min(top + _STRIP_HEIGHT, pixels.height))
        strip = np.asarray(pixels.crop(region).getchannel(0))
        column_sums += strip.sum(axis=0, dtype=np.uint32)
        strip_sums.append(strip.sum(axis=1, dtype=np.uint32))
    sums = (column_sums.tolist(), np.concatenate(strip_sums).tolist())

    def get_transformed_sums(orientation: Orientation) -> tuple[list[int], list[int]]:
        columns, rows = reversed(sums) if orientation.transpose else sums
        return columns[:: -1 if orientation.flip_x else 1], rows[:: -1 if orientation.flip_y else 1]

    return min(ORIENTATION_BY_EXIF_TAG.values(), key=get_transformed_sums)


def _hash_pixels(pixels: Image.Image, orientation: Orientation, image_format: str) -> str:
    """Hash `pixels` as transformed by `orientation`."""
    width, height = orientation.get_upright_size(*pixels.size)
    digest = hashlib.sha256(f"{image_format} {pixels.mode} {(width, height)}".encode())
    for top in range(0, height, _STRIP_HEIGHT):
        strip_box = Box(0, top, width, min(_STRIP_HEIGHT, height - top))
        box = orientation.invert().transform_box(strip_box, width, height)
        strip = pixels.crop((box.x, box.y, box.x + box.width, box.y + box.height))
        digest.update(orientation.copy_upright(strip).tobytes())
    return digest.hexdigest()


def _hash_jpeg_image_data(data: bytes) -> str:
    """Hash all but the metadata segments and the trailer, such as a motion photo's video."""
    digest, view, offset = hashlib.sha256(), memoryview(data), 2
    while (header := _JPEG_SEGMENT_HEADER.match(data, offset)) and (
        header[1][0] != _JPEG_START_OF_SCAN
    ):
        offset = header.start(2) + int.from_bytes(header[2])
        if header[1][0] not in _JPEG_METADATA_MARKERS:
            digest.update(view[header.start(1) : offset])
    # If a segment is malformed, the next end marker may be that of an embedded thumbnail.
    end_marker = header and _JPEG_END_OF_IMAGE.search(data, offset)
    digest.update(view[offset : end_marker.start() if end_marker else None])
    return digest.hexdigest()
