"""Repairs the JPEG files that viewers display whole and Pillow rejects."""

import io
import re

import numpy as np
from PIL import Image, UnidentifiedImageError

SIGNATURE = b"\xff\xd8\xff"

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_PROGRESSIVE_FRAMES = (0xC2, 0xCA)
_FRAMES = (0xC0, 0xC1, 0xC9, *_PROGRESSIVE_FRAMES)
# Any marker but a restart marker. In scan data, a literal 0xFF is followed by 0x00.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# A JFIF, ICC or Adobe segment that is too short for its fields.
_SHORT_SEGMENT = re.compile(
    rb"\xff(?:\xe0\0[\0-\x0f]JFIF|\xe2\0[\0-\x0f]ICC_|\xee\0[\0-\x0d]Adobe)"
)
_COMMENT_MARKER = b"\xff\xfe"
_MAX_SEGMENT_COUNT = 10_000
_COEFFICIENT_COUNT = 64
_BLOCK_SIDE = 8
_READ_AHEAD_BYTES = 16  # libjpeg reads past the last block before it decodes that block
_MISSING_BLOCK_VALUES = (127, 128)  # libjpeg's fill; 127 after CMYK's inversion

# The part at the end of the last row of blocks that may be lost: four 16 x 16 px units, or
# 0.05% of a large photo, but never over 2%.
_TOLERATED_PIXELS = 1024
_TOLERATED_FRACTION_RANGE = (0.0005, 0.02)


def open_jpeg(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=["JPEG"])
    except UnidentifiedImageError:  # libjpeg ignores short segments, so turn them into comments.
        data = _SHORT_SEGMENT.sub(lambda segment: _COMMENT_MARKER + segment[0][2:], data, count=100)
        return Image.open(io.BytesIO(data), formats=["JPEG"])


def repair_jpeg(data: bytes) -> bytes | None:
    """Return `data` with an end marker after its last scan, or None if a visible part is lost."""
    last_scan = _find_last_scan(data)
    if last_scan is None:
        return None
    end, is_progressive = last_scan
    image_data = data[:end]
    # A progressive file's last scan only adds fine detail to a complete image.
    if is_progressive or _has_all_blocks(image_data) or _is_loss_invisible(image_data):
        return image_data + _END_OF_IMAGE
    return None


def _find_last_scan(data: bytes) -> tuple[int, bool] | None:
    """Return the offset at which the scan data ends, and whether the file is progressive.

    Return None unless the scans cover every coefficient of every component.
    """
    offset, is_progressive = 2, False
    missing: set[tuple[int, int]] = set()  # (component id, coefficient index)
    for _ in range(_MAX_SEGMENT_COUNT):
        if not (marker := _MARKER.search(data, offset)):
            break
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        code, header = marker[0][1], data[marker.end() + 2 : offset]
        if offset > len(data):
            break
        if code in _FRAMES:
            is_progressive = code in _PROGRESSIVE_FRAMES
            missing = _list_coefficients(header[6:18:3], 0, _COEFFICIENT_COUNT - 1)
        elif code == _START_OF_SCAN:
            first, last, precision = header[-3:] if is_progressive else (0, _COEFFICIENT_COUNT, 0)
            if not precision & 0x0F:  # The scan includes the least significant bit.
                missing -= _list_coefficients(header[1:-3:2][:4], first, last)
            if not missing:
                next_marker = _MARKER.search(data, offset)
                return next_marker.start() if next_marker else len(data), is_progressive
    return None


def _list_coefficients(component_ids: bytes, first: int, last: int) -> set[tuple[int, int]]:
    return {(component, index) for component in component_ids for index in range(first, last + 1)}


def _has_all_blocks(image_data: bytes) -> bool:
    try:
        _decode_block_means(image_data + bytes(_READ_AHEAD_BYTES))
    except OSError:
        return False
    return True


def _is_loss_invisible(image_data: bytes) -> bool:
    means = np.asarray(_decode_block_means(image_data + _END_OF_IMAGE).getchannel(0))
    # The missing blocks are the filled ones that extend to the bottom and to the right edge.
    is_filled = np.isin(means[::-1, ::-1], _MISSING_BLOCK_VALUES)
    is_missing = np.logical_and.accumulate(np.logical_and.accumulate(is_filled), axis=1)
    tolerance = np.clip(_TOLERATED_PIXELS / _BLOCK_SIDE**2 / means.size, *_TOLERATED_FRACTION_RANGE)
    return bool(is_missing.mean() <= tolerance)


def _decode_block_means(data: bytes) -> Image.Image:
    """Decode at 1/8 scale, which gives one pixel for each block."""
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    image.draft("L", (max(image.width // _BLOCK_SIDE, 1), max(image.height // _BLOCK_SIDE, 1)))
    image.load()
    return image
