"""Re-encodes a photo from its pixels alone, for callers who must not see its metadata."""

import io
from typing import NamedTuple

from facesearch.vision.colour import convert_image_to_srgb
from facesearch.vision.decoding import decode_image, open_image
from facesearch.vision.exif import read_orientation

_LOSSY_FORMATS = frozenset({"JPEG", "MPO", "WEBP", "AVIF", "HEIF", "JXL", "RAW"})
_MAX_JPEG_SIDE = 65_500
_JPEG_QUALITY = 95
_PNG_COMPRESS_LEVEL = 1


class SanitizedPhoto(NamedTuple):
    data: bytes
    media_type: str
    extension: str


def sanitize_photo(data: bytes) -> SanitizedPhoto:
    """Return the photo upright and at full resolution: JPEG for a lossy format, otherwise PNG.

    Only the pixel array is copied, so no tag, comment, thumbnail, auxiliary image or trailing
    data of the source file can reach the output.
    """
    source = open_image(data)
    decoded = decode_image(source, 1)
    image = read_orientation(source).copy_upright(convert_image_to_srgb(decoded))
    output = io.BytesIO()
    if source.format in _LOSSY_FORMATS and max(image.size) <= _MAX_JPEG_SIDE:
        image.save(output, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")
        return SanitizedPhoto(output.getvalue(), "image/jpeg", "jpg")
    image.save(output, "PNG", compress_level=_PNG_COMPRESS_LEVEL)
    return SanitizedPhoto(output.getvalue(), "image/png", "png")
