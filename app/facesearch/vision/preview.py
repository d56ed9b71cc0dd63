"""Renders a photo as a JPEG preview, because browsers cannot display every upload format."""

import io
import math

from PIL import Image

from facesearch.vision.photo import Photo

_MAX_SIDE = 1600  # pixels
_JPEG_QUALITY = 85

_STORED_MAX_SIDE, _STORED_MIN_SIDE = 1280, 400
_STORED_JPEG_QUALITY = 75
# A stored preview's size budget is this fraction of a file with `_REFERENCE_PIXELS` or more.
# A photo with fewer pixels gets a proportionally larger fraction.
_STORED_SIZE_FRACTION = 1 / 16
_REFERENCE_PIXELS = 12_000_000
_SHRINK_MARGIN = 0.95  # A smaller image takes more bytes per pixel.


def render_preview(photo: Photo) -> bytes:
    """Return an upright, downscaled JPEG of `photo`, without metadata."""
    image = Image.fromarray(photo.render_srgb_image(_MAX_SIDE))
    return _encode_jpeg(image, _MAX_SIDE, quality=_JPEG_QUALITY)


def render_stored_preview(photo: Photo, file_size: int) -> bytes:
    """Return a preview that is small relative to `file_size`, the original's size in bytes."""
    pixel_ratio = max(_REFERENCE_PIXELS / (photo.width * photo.height), 1)
    max_bytes = file_size * _STORED_SIZE_FRACTION * pixel_ratio
    image = Image.fromarray(photo.render_srgb_image(_STORED_MAX_SIDE))
    side = max(image.size)
    while True:
        jpeg = _encode_jpeg(image, side, quality=_STORED_JPEG_QUALITY, optimize=True)
        if len(jpeg) <= max_bytes or side <= _STORED_MIN_SIDE:
            return jpeg
        side = max(int(side * _SHRINK_MARGIN * math.sqrt(max_bytes / len(jpeg))), _STORED_MIN_SIDE)


def _encode_jpeg(image: Image.Image, max_side: int, **options: int) -> bytes:
    """Downscale `image` in place to `max_side`, and encode it."""
    image.thumbnail((max_side, max_side))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", **options)
    return jpeg.getvalue()
