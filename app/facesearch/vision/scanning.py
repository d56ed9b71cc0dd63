"""Runs a detector over a whole downscaled photo, or over a mosaic of small regions.

A `rotation` is the number of clockwise 90 degree steps (0 to 3) by which faces are off upright.
All sizes and detections are in pixels of the full-resolution photo.
"""

import math

import numpy as np

from facesearch.core.arrays import Pixels
from facesearch.vision import geometry
from facesearch.vision.detector import Detections, Detector
from facesearch.vision.orientation import ORIENTATION_BY_ROTATION
from facesearch.vision.photo import Photo

_MIN_FACE_SIZE_IN_IMAGE = 16  # in pixels of the downscaled photo; limits the detector's upscaling
_NATIVE_FACE_SIZE = 24  # in pixels; the smallest face that a detector finds without upscaling
_CELL_SIZE = 48  # the side of one region in a mosaic, in pixels
_MOSAIC_ROW_COUNT = 2  # A low mosaic needs no pyramid, and 96 pixels need no padding.
_MAX_CELL_SCALE = 0.62  # A photo decoded at half scale renders this without a second decode.
_MIN_RESCAN_SCORE = 0.72  # A lower one rarely reaches the face threshold after refinement.
_FACE_SIZE_IN_CELL = 32  # the longer side of a box, in pixels


class ImageScanner:
    """Finds candidates of at least `min_face_size` in `pixels`, the downscaled `photo`."""

    def __init__(
        self, detector: Detector, photo: Photo, pixels: Pixels, min_face_size: float
    ) -> None:
        self._detector = detector
        self._photo = photo
        self._pixels = pixels
        self.scale = pixels.shape[1] / photo.width
        self.min_face_size = max(min_face_size, _MIN_FACE_SIZE_IN_IMAGE / self.scale)

    def find_candidates(self, rotation: int) -> Detections:
        orientation = ORIENTATION_BY_ROTATION[rotation]
        height, width = self._pixels.shape[:2]
        photo_to_input = orientation.build_matrix(width, height) @ geometry.build_scale_matrix(
            self.scale, height / self._photo.height
        )
        candidates = self._detector.detect_candidates(
            orientation.transform_pixels(self._pixels), self.min_face_size * self.scale
        )
        return candidates.apply_transform(np.linalg.inv(photo_to_input))

    def downscale(self, min_face_size: float) -> "ImageScanner":
        """Return a cheaper scanner, which finds only faces of at least `min_face_size`."""
        scale = min(_NATIVE_FACE_SIZE / min_face_size, self.scale)
        size = math.ceil(self._photo.width * scale), math.ceil(self._photo.height * scale)
        pixels = geometry.resize_image(self._pixels, size)
        return ImageScanner(self._detector, self._photo, pixels, min_face_size)


def rescan_regions(
    detector: Detector, photo: Photo, regions: Detections, rotation: int
) -> Detections:
    """Return the best candidate in each of `regions` that has one, at a finer scale.

    One pass over a mosaic of the regions costs a tenth of a pass over each region's crop.
    """
    if not regions:
        return regions
    column_count = math.ceil(len(regions) / _MOSAIC_ROW_COUNT)
    mosaic = np.zeros((_MOSAIC_ROW_COUNT * _CELL_SIZE, column_count * _CELL_SIZE, 3), np.uint8)
    photo_to_mosaic_matrices = []
    for index, (left, top, right, bottom) in enumerate(regions.boxes.tolist()):
        scale = min(_FACE_SIZE_IN_CELL / max(right - left, bottom - top, 1), _MAX_CELL_SCALE)
        centre = (left + right) / 2, (top + bottom) / 2
        photo_to_cell = geometry.build_crop_matrix(
            centre, _CELL_SIZE / scale, rotation * geometry.RIGHT_ANGLE, _CELL_SIZE
        )
        y, x = (_CELL_SIZE * position for position in divmod(index, column_count))
        mosaic[y : y + _CELL_SIZE, x : x + _CELL_SIZE] = photo.render_crop(
            photo_to_cell, _CELL_SIZE
        )
        photo_to_mosaic = geometry.build_scale_matrix(1, 1, x, y) @ photo_to_cell
        photo_to_mosaic_matrices.append(photo_to_mosaic)
    found = detector.detect_candidates(mosaic, _NATIVE_FACE_SIZE)
    found = found[found.scores >= _MIN_RESCAN_SCORE]
    best_by_cell: dict[int, Detections] = {}
    for candidate in found[np.argsort(found.scores)]:
        column, row = (candidate.points[0, :2].mean(axis=0) // _CELL_SIZE).astype(int).tolist()
        index = row * column_count + column
        if 0 <= column < column_count and 0 <= index < len(regions):
            best_by_cell[index] = candidate.apply_transform(
                np.linalg.inv(photo_to_mosaic_matrices[index])
            )
    return Detections.concatenate(list(best_by_cell.values()))
