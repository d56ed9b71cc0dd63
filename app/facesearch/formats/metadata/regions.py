"""Converts between face regions, which refer to the stored pixels, and upright pixel boxes."""

import math

import numpy as np

from facesearch.formats.metadata.model import FaceRegion
from facesearch.vision.face import Box
from facesearch.vision.geometry import transform_points
from facesearch.vision.orientation import ORIENTATION_BY_EXIF_TAG, UPRIGHT

_ASPECT_RATIO_TOLERANCE = 0.03  # RAW converters crop a few sensor rows.


def to_upright_box(region: FaceRegion, orientation: int, width: int, height: int) -> Box | None:
    """Return `region` in a photo of upright `width` x `height`, or None if it cannot apply."""
    transform = ORIENTATION_BY_EXIF_TAG[orientation]
    stored_width, stored_height = transform.get_upright_size(width, height)
    if not _has_aspect_ratio(region, stored_width / stored_height):
        if not _has_aspect_ratio(region, width / height):
            return None  # The photo was cropped or rotated after the region was written.
        transform = UPRIGHT  # The writer measured the photo as it is displayed.
    top_left = np.array([region.left, region.top])
    corners = np.clip([top_left, top_left + np.array([region.width, region.height])], 0, 1)
    points = transform_points(transform.build_matrix(1, 1), np.nan_to_num(corners))
    (left, top), (right, bottom) = np.sort(points * (width, height), axis=0).round().tolist()
    box = Box(int(left), int(top), int(right - left), int(bottom - top))
    return box if box.area else None


def to_face_region(name: str, box: Box, orientation: int, width: int, height: int) -> FaceRegion:
    """The inverse of `to_upright_box`."""
    corners = np.array([(box.x, box.y), (box.x + box.width, box.y + box.height)]) / (width, height)
    matrix = np.linalg.inv(ORIENTATION_BY_EXIF_TAG[orientation].build_matrix(1, 1))
    points = transform_points(matrix, np.clip(corners, 0, 1))
    (left, top), (right, bottom) = np.sort(points, axis=0).tolist()
    return FaceRegion(name, left, top, right - left, bottom - top)


def _has_aspect_ratio(region: FaceRegion, aspect_ratio: float) -> bool:
    return region.aspect_ratio is None or math.isclose(
        region.aspect_ratio, aspect_ratio, rel_tol=_ASPECT_RATIO_TOLERANCE
    )
