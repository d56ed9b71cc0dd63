"""Selects one face of a photo, by prominence or by a box that the user gives."""

import math
from collections.abc import Sequence
from typing import Protocol

from facesearch.vision.face import LARGE_FACE_RATIO, Box, Face

# These ratios are heuristics, not fitted values. docs/photos.md states the resulting rules.
MIN_MAIN_SIZE_RATIO = 1.5  # size of the main face, relative to the next largest
_MIN_PORTRAIT_SIZE_RATIO = 1.15  # the same, if the main face is large and centred
_CLIPPED_FACE_WEIGHT = 0.6  # multiplies the size of a face that touches the photo's border
_OFF_CENTRE_PENALTY = 0.5  # fraction of prominence lost by a face centred on the border
_MIN_BOX_OVERLAP = 0.5  # intersection of a face and the user's box, over the smaller area
_MIN_IOU_RATIO = 1.5  # IoU of the user's box with the selected face, relative to any other


class PhotoSize(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...


def sort_by_prominence(faces: Sequence[Face], photo: PhotoSize) -> list[Face]:
    return sorted(faces, key=lambda face: _compute_prominence(face.box, photo), reverse=True)


def select_main_face(faces: Sequence[Face], photo: PhotoSize) -> Face | None:
    """Return the most prominent of `faces`, or None if it is not clearly the largest."""
    if not faces:
        return None
    main, *others = sort_by_prominence(faces, photo)
    if _is_portrait(main.box, photo):
        min_ratio = _MIN_PORTRAIT_SIZE_RATIO
        other_sizes = [_compute_weighted_size(face.box, photo) for face in others]
    else:
        min_ratio = MIN_MAIN_SIZE_RATIO
        other_sizes = [_compute_size(face.box) for face in others]
    return main if _compute_size(main.box) >= min_ratio * max(other_sizes, default=0) else None


def select_face_in_box(faces: Sequence[Face], box: Box) -> Face | None:
    """Return the face that best overlaps `box`, or None if there is none or it is ambiguous."""
    ious = {
        face: compute_iou(face.box, box)
        for face in faces
        if face.box.compute_intersection_area(box) > _MIN_BOX_OVERLAP * min(face.box.area, box.area)
    }
    candidates = [face for face, iou in ious.items() if iou * _MIN_IOU_RATIO > max(ious.values())]
    return candidates[0] if len(candidates) == 1 else None


def compute_iou(first: Box, second: Box) -> float:
    intersection = first.compute_intersection_area(second)
    return intersection / (first.area + second.area - intersection)


def _compute_prominence(box: Box, photo: PhotoSize) -> float:
    x, y = box.centre
    centre_offset = max(abs(2 * x / photo.width - 1), abs(2 * y / photo.height - 1))
    return _compute_weighted_size(box, photo) * (1 - _OFF_CENTRE_PENALTY * centre_offset)


def _compute_weighted_size(box: Box, photo: PhotoSize) -> float:
    margin = min(box.x, box.y, photo.width - box.x - box.width, photo.height - box.y - box.height)
    return _compute_size(box) * (_CLIPPED_FACE_WEIGHT if margin <= 0 else 1)


def _compute_size(box: Box) -> float:
    return math.sqrt(box.area)


def _is_portrait(box: Box, photo: PhotoSize) -> bool:
    x, y = box.centre
    is_centred = (
        abs(x - photo.width / 2) < box.width / 4 and abs(y - photo.height / 2) < box.height / 2
    )
    is_large = max(box.width, box.height) > LARGE_FACE_RATIO * max(photo.width, photo.height)
    return is_centred and is_large
