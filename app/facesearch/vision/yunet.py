"""The YuNet face detector (Wu, Peng and Yu, 2023), run on a tiled image pyramid."""

from pathlib import Path

import cv2
import numpy as np
import onnx

from facesearch.core.arrays import Floats, Pixels
from facesearch.vision.detector import (
    Detections,
    ScoreThresholds,
    suppress_nested,
    suppress_overlaps,
)
from facesearch.vision.geometry import build_scale_matrix, resize_image, split_into_tiles
from facesearch.vision.network import Network, translate_model_errors

# The network predicts on one grid per stride: class, objectness, box and landmarks for each cell.
_STRIDES = (8, 16, 32)
_OUTPUTS = [f"{head}_{stride}" for stride in _STRIDES for head in ("cls", "obj", "bbox", "kps")]
_MIN_CANDIDATE_SCORE = 0.12  # Most 12 px faces score above this.
_MIN_CROP_SCORE = 0.5
_NMS_MAX_IOU = 0.3
# Face sizes, in pixels, that the network detects reliably. The pyramid covers the other sizes.
_MIN_FACE_SIZE, _MAX_FACE_SIZE = 24, 160
_PYRAMID_SCALE_STEP = 1 / 3
# In pixels. A face that exceeds the overlap and is split between tiles fits on the next level.
_TILE_SIZE, _TILE_OVERLAP = 832, 96
_AVERAGING_SCORE_MARGIN = 0.05  # in a crop, cells within this of the best score are averaged
_MAX_CENTRE_OFFSET = 0.2  # of a face from the crop's centre, as a fraction of the crop's side


class YuNet:
    # Chosen on samples of the data sets in docs/accuracy.md.
    thresholds = ScoreThresholds(
        large_face=0.6, face=0.83, skip_rotations=0.905, rotated_face=0.89, candidate=0.5
    )
    crop_size = 128
    crop_scale = 1.6

    def __init__(self, path: Path, provider: str) -> None:
        with translate_model_errors(path, "a YuNet detector"):
            self._network = Network(_make_input_size_dynamic(onnx.load(path)), provider)
            self._run_network(np.zeros((64, 96, 3), dtype=np.uint8))  # Fail early on a wrong model.

    def detect_candidates(self, pixels: Pixels, min_face_size: float) -> Detections:
        height, width = pixels.shape[:2]
        scales = [max(_MIN_FACE_SIZE / min_face_size, 1)]
        while min(width, height) * scales[-1] > _MAX_FACE_SIZE:
            scales.append(scales[-1] * _PYRAMID_SCALE_STEP)
        levels = []
        for scale in scales:
            size = round(width * scale), round(height * scale)
            pixels = resize_image(pixels, size)
            level_to_image = build_scale_matrix(width / size[0], height / size[1])
            levels.append(self._detect_in_tiles(pixels).apply_transform(level_to_image))
        detections = Detections.concatenate(levels)
        rows = suppress_overlaps(detections.boxes, detections.scores, _NMS_MAX_IOU)
        return suppress_nested(detections[rows])

    def detect_in_crop(self, crop: Pixels) -> Detections:
        detections = self._run_network(crop, _MIN_CROP_SCORE)
        offsets = np.abs(detections.points[:, :2].mean(axis=1) / self.crop_size - 0.5).max(axis=1)
        detections = detections[offsets < _MAX_CENTRE_OFFSET]
        if not detections:
            return detections
        # Several grid cells detect the same face, and their mean is less noisy than the best one.
        best_score = detections.scores.max(keepdims=True)
        points = detections.points[detections.scores > best_score - _AVERAGING_SCORE_MARGIN]
        return Detections(best_score, points.mean(axis=0, keepdims=True))

    def _detect_in_tiles(self, pixels: Pixels) -> Detections:
        height, width = pixels.shape[:2]
        batches = []
        for rows, columns in split_into_tiles(width, height, _TILE_SIZE, _TILE_OVERLAP):
            tile_to_level = build_scale_matrix(1, 1, columns.start, rows.start)
            batches.append(self._run_network(pixels[rows, columns]).apply_transform(tile_to_level))
        return Detections.concatenate(batches)

    def _run_network(self, pixels: Pixels, min_score: float = _MIN_CANDIDATE_SCORE) -> Detections:
        height, width = pixels.shape[:2]
        # The input is BGR, with its sides padded to multiples of the largest stride.
        padded_height, padded_width = (side + -side % _STRIDES[-1] for side in (height, width))
        batch = np.zeros((1, 3, padded_height, padded_width), dtype=np.float32)
        for channel, plane in enumerate(reversed(cv2.split(pixels))):  # faster than a transpose
            batch[0, channel, :height, :width] = plane
        outputs = [output[0] for output in self._network.run_batch(batch, _OUTPUTS)]
        return Detections.concatenate(
            [
                _decode_grid(
                    outputs[4 * index : 4 * index + 4], stride, padded_width // stride, min_score
                )
                for index, stride in enumerate(_STRIDES)
            ]
        )


def _decode_grid(
    heads: list[Floats], stride: int, column_count: int, min_score: float
) -> Detections:
    """Convert the four outputs of one stride, each with a row per grid cell, to detections."""
    class_scores, objectness, boxes, landmarks = heads
    scores = np.sqrt(class_scores * objectness).ravel()
    cells = np.flatnonzero(scores > min_score)
    points = np.empty((len(cells), 7, 2))
    centres, half_sides = boxes[cells, :2], np.exp(boxes[cells, 2:]) / 2
    points[:, 0], points[:, 1] = centres - half_sides, centres + half_sides
    points[:, 2:] = landmarks[cells].reshape(-1, 5, 2)
    points[..., 0] += cells[:, None] % column_count
    points[..., 1] += cells[:, None] // column_count
    return Detections(scores[cells], points * stride)


def _make_input_size_dynamic(model: onnx.ModelProto) -> bytes:
    """Serialize `model` without its declared 640x640 input size, which no operator depends on."""
    height, width = model.graph.input[0].type.tensor_type.shape.dim[2:]
    height.dim_param, width.dim_param = "height", "width"
    model.graph.ClearField("value_info")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return bytes(model.SerializeToString())
