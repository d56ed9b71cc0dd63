"""The MTCNN face detector: P-Net proposes boxes, R-Net filters them, O-Net adds landmarks.

Boxes are (n, 4) arrays of left, top, right, bottom. `mtcnn_graphs` defines the networks' outputs.
"""

from collections.abc import Sequence

import numpy as np
from more_itertools import sliced
from scipy.special import expit, logit

from facesearch.core.arrays import Floats, Pixels
from facesearch.trial.pyramid import WINDOW_SIZE, Pyramid
from facesearch.vision.detector import (
    Detections,
    ScoreThresholds,
    suppress_nested,
    suppress_overlaps,
)
from facesearch.vision.geometry import split_into_tiles
from facesearch.vision.network import Network

STAGES = ("pnet", "rnet", "onet")

_MIN_STAGE_SCORE = 0.7  # face probability that a box needs to pass each network
# If no face passes, the search is repeated for large faces only, with a lower threshold.
_FALLBACK_MIN_STAGE_SCORE = 0.15
_FALLBACK_MIN_FACE_RATIO = 0.4  # of the image's longer side
_WINDOW_TO_FACE_RATIO = 1.35  # P-Net still detects a face this many times smaller than its window
_NMS_MAX_IOU = 0.5
_RNET_INPUT_SIZE, _ONET_INPUT_SIZE = 24, 48  # pixels
_PNET_STRIDE = 2  # pixels
_TILE_SIZE = 256  # pixels
_BATCH_SIZE = 16  # crops


class Mtcnn:
    # Chosen on samples of the data sets in docs/accuracy.md.
    thresholds = ScoreThresholds(
        large_face=0.5, face=0.9, skip_rotations=0.99, rotated_face=0.995, skip_refinement=0.995
    )
    crop_size = _ONET_INPUT_SIZE
    crop_scale = 0.96

    def __init__(self, networks: Sequence[Network]) -> None:
        self._pnet, self._rnet, self._onet = networks

    def detect_candidates(self, pixels: Pixels, min_face_size: float) -> Detections:
        pyramid = Pyramid(pixels, min_face_size * _WINDOW_TO_FACE_RATIO)
        if detections := self._run_cascade(pyramid, _MIN_STAGE_SCORE):
            return detections
        # Tight crops and profiles score low. Large windows are few, so a low threshold is cheap.
        large_face_size = max(_FALLBACK_MIN_FACE_RATIO * max(pixels.shape[:2]), min_face_size)
        return self._run_cascade(Pyramid(pixels, large_face_size), _FALLBACK_MIN_STAGE_SCORE)

    def detect_in_crop(self, crop: Pixels) -> Detections:
        crop_box = np.array([[0, 0, _ONET_INPUT_SIZE, _ONET_INPUT_SIZE]], dtype=np.float64)
        return _decode_detections(crop_box, self._onet.run_batch(crop[None])[0])

    def _run_cascade(self, pyramid: Pyramid, min_score: float) -> Detections:
        min_logit = logit(min_score)
        boxes = self._refine_boxes(pyramid, self._propose_boxes(pyramid, min_logit), min_logit)
        outputs = _run_on_crops(self._onet, pyramid, boxes, _ONET_INPUT_SIZE)
        detections = _decode_detections(boxes, outputs)
        return suppress_nested(detections[detections.scores > min_score])

    def _propose_boxes(self, pyramid: Pyramid, min_logit: float) -> Floats:
        height, width = pyramid.atlas.shape[:2]
        corners, outputs = [], []
        for rows, columns in split_into_tiles(
            width, height, _TILE_SIZE, WINDOW_SIZE - _PNET_STRIDE
        ):
            grid = self._pnet.run_batch(pyramid.atlas[None, rows, columns])[0][0]
            ys, xs = np.nonzero(grid[-1] > min_logit)
            corners.append(np.array([xs, ys]).T * _PNET_STRIDE + (columns.start, rows.start))
            outputs.append(grid[:, ys, xs].T)
        boxes, indices = pyramid.map_windows_to_image(np.concatenate(corners))
        return _select_square_boxes(boxes, np.concatenate(outputs)[indices])

    def _refine_boxes(self, pyramid: Pyramid, boxes: Floats, min_logit: float) -> Floats:
        outputs = _run_on_crops(self._rnet, pyramid, boxes, _RNET_INPUT_SIZE)
        is_face = outputs[:, -1] > min_logit
        return _select_square_boxes(boxes[is_face], outputs[is_face])


def _decode_detections(boxes: Floats, outputs: Floats) -> Detections:
    """Convert O-Net's (n, 15) `outputs`, which are relative to `boxes`, to image coordinates."""
    corners = _apply_box_offsets(boxes, outputs).reshape(-1, 2, 2)
    relative_landmarks = outputs[:, 4:14].reshape(-1, 2, 5).transpose(0, 2, 1)
    origins, sides = boxes[:, None, :2], boxes[:, None, 2:] - boxes[:, None, :2]
    points = np.concatenate([corners, origins + relative_landmarks * sides], axis=1)
    return Detections(expit(outputs[:, -1]), points)


def _run_on_crops(network: Network, pyramid: Pyramid, boxes: Floats, size: int) -> Floats:
    outputs = [
        network.run_batch(pyramid.extract_crops(batch, size))[0]
        for batch in sliced(boxes, _BATCH_SIZE)
    ]
    return np.concatenate(outputs) if outputs else np.empty((0, 15))


def _apply_box_offsets(boxes: Floats, outputs: Floats) -> Floats:
    return boxes + outputs[:, :4] * (boxes[:, 2:3] - boxes[:, :1])


def _select_square_boxes(boxes: Floats, outputs: Floats) -> Floats:
    """Apply the predicted offsets and non-maximum suppression, then expand to squares."""
    boxes = _apply_box_offsets(boxes, outputs)
    boxes = boxes[suppress_overlaps(boxes, expit(outputs[:, -1]), _NMS_MAX_IOU)]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    half_sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True) / 2
    return np.hstack([centres - half_sides, centres + half_sides])
