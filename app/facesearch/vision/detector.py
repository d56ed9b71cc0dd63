"""The detector protocol, its array output and non-maximum suppression."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from facesearch.core.arrays import Floats, Ids, Mask, Pixels
from facesearch.vision.geometry import transform_points

# Maximum intersection of two detections, as a fraction of the smaller box. A heuristic.
_MAX_CONTAINMENT = 0.6
_NESTING_BATCH_SIZE = 128  # boxes compared with all others at once, which bounds the memory


@dataclass(frozen=True, eq=False)
class Detections:
    """Zero or more detected faces. Iteration yields instances of length 1."""

    scores: Floats  # (n,)
    points: Floats  # (n, 7, 2): two opposite corners of the box, then the five landmarks

    @classmethod
    def concatenate(cls, batches: Sequence["Detections"]) -> "Detections":
        scores = [np.empty(0), *(batch.scores for batch in batches)]
        points = [np.empty((0, 7, 2)), *(batch.points for batch in batches)]
        return cls(np.concatenate(scores), np.concatenate(points))

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row : row + 1] for row in range(len(self)))

    def __getitem__(self, rows: Ids | Mask | slice) -> "Detections":
        return Detections(self.scores[rows], self.points[rows])

    @property
    def best_score(self) -> float:
        return float(self.scores.max(initial=0))

    @property
    def boxes(self) -> Floats:
        """Return the (n, 4) boxes as left, top, right, bottom."""
        return np.sort(self.points[:, :2], axis=1).reshape(-1, 4)

    @property
    def sides(self) -> Floats:
        """Return the (n, 2) horizontal and vertical sides of the boxes."""
        return np.abs(self.points[:, 1] - self.points[:, 0])

    @property
    def widths(self) -> Floats:
        """Return the (n,) shorter sides, which are the faces' widths at any rotation."""
        return np.asarray(self.sides.min(axis=1))

    @property
    def landmarks(self) -> Floats:
        """Return the (n, 5, 2) landmarks, in the order of `Face.landmarks`."""
        return self.points[:, 2:]

    def apply_transform(self, matrix: Floats) -> "Detections":
        return Detections(self.scores, transform_points(matrix, self.points))


@dataclass(frozen=True)
class ScoreThresholds:
    """Thresholds on a face's score, which is the mean of its full-image and crop scores."""

    large_face: float  # accepts a face that fills much of its photo
    face: float  # accepts any other face
    skip_rotations: float  # ends the search of other rotations
    rotated_face: float  # accepts a rotated head among upright ones, on its crop score alone
    candidate: float = 0  # a full-image score below this only marks a region for a finer scan
    skip_refinement: float = math.inf  # accepts a full-resolution detection without a crop pass


class Detector(Protocol):
    thresholds: ScoreThresholds
    crop_size: int  # side of the input of `detect_in_crop`, in pixels
    crop_scale: float  # side of the cropped region, relative to the longer side of the face's box

    def detect_candidates(self, pixels: Pixels, min_face_size: float) -> Detections:
        """Detect roughly upright faces in RGB `pixels`, at least down to `min_face_size` px."""

    def detect_in_crop(self, crop: Pixels) -> Detections:
        """Return the face at the centre of `crop`, or no detection."""


def suppress_overlaps(boxes: Floats, scores: Floats, max_iou: float) -> Ids:
    """Return the indices of the (n, 4) `boxes` that survive non-maximum suppression, best first."""
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return np.array(cv2.dnn.NMSBoxes(xywh, scores, 0, max_iou), dtype=np.int64)  # type: ignore[arg-type]


def find_nested(first: Detections, second: Detections) -> Mask:
    """Return the (len(first), len(second)) mask of pairs in which one box covers the other."""
    return _find_nested_boxes(first.boxes[:, None], second.boxes)


def suppress_nested(detections: Detections) -> Detections:
    """Drop each box that mostly contains, or lies inside, a box with a higher score."""
    if len(detections) < 2:
        return detections
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    boxes = detections.boxes
    keep = np.ones(len(detections), dtype=bool)
    for start in range(0, len(boxes), _NESTING_BATCH_SIZE):
        is_nested = _find_nested_boxes(boxes[start : start + _NESTING_BATCH_SIZE, None], boxes)
        for row, is_nested_in_row in enumerate(is_nested, start):
            if keep[row]:
                keep[row + 1 :] &= ~is_nested_in_row[row + 1 :]
    return detections[keep]


def _find_nested_boxes(first: Floats, second: Floats) -> Mask:
    """Compare two broadcastable (..., 4) arrays of boxes."""
    left, top, right, bottom = np.moveaxis(first, -1, 0)
    other_left, other_top, other_right, other_bottom = np.moveaxis(second, -1, 0)
    widths = np.minimum(right, other_right) - np.maximum(left, other_left)
    heights = np.minimum(bottom, other_bottom) - np.maximum(top, other_top)
    smaller_areas = np.minimum(
        (right - left) * (bottom - top), (other_right - other_left) * (other_bottom - other_top)
    )
    intersections = np.maximum(widths, 0) * np.maximum(heights, 0)
    return np.asarray(intersections > _MAX_CONTAINMENT * smaller_areas)
