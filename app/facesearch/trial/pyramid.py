"""An image pyramid whose levels are packed into one atlas image, so P-Net scans them together."""

import cv2
import numpy as np

from facesearch.core.arrays import Floats, Ids, Pixels
from facesearch.vision.geometry import resize_image

WINDOW_SIZE = 12  # side of P-Net's receptive field, in pixels
_SCALE_STEP = 0.709  # MTCNN's standard factor, which halves the area at each level
_PADDING = 2  # pixels around each level, so that a window can cover a face that fills the image


class Pyramid:
    def __init__(self, pixels: Pixels, min_face_size: float) -> None:
        self._image_size = np.array(pixels.shape[1::-1])
        self._images = [pixels]  # the original, then the levels in decreasing size
        scale = WINDOW_SIZE / min_face_size
        while min(self._image_size) * scale >= WINDOW_SIZE - 2 * _PADDING:
            size = np.round(self._image_size * scale).astype(int).tolist()
            self._images.append(resize_image(self._images[-1], size))
            scale *= _SCALE_STEP
        self._level_sizes = np.array([image.shape[1::-1] for image in self._images])[1:]
        self._corners = _pack_rectangles(self._level_sizes + 2 * _PADDING) + _PADDING
        far_corners = self._corners + self._level_sizes + _PADDING
        width, height = far_corners.max(axis=0, initial=WINDOW_SIZE)
        self.atlas = np.zeros((height + height % 2, width + width % 2, 3), dtype=np.uint8)
        for (x, y), level in zip(self._corners.tolist(), self._images[1:], strict=True):
            self.atlas[y : y + level.shape[0], x : x + level.shape[1]] = level

    def map_windows_to_image(self, corners: Ids) -> tuple[Floats, Ids]:
        """Map windows, given by their (n, 2) top-left `corners` in the atlas, to image boxes.

        Return the boxes of the windows that lie within one level, and their indices in `corners`.
        """
        offsets = corners[:, None] - self._corners  # (windows, levels, 2)
        limits = self._level_sizes + _PADDING
        is_inside = ((offsets >= -_PADDING) & (offsets + WINDOW_SIZE <= limits)).all(axis=2)
        indices, levels = np.nonzero(is_inside)
        offsets, upscale = offsets[indices, levels], self._image_size / self._level_sizes[levels]
        return np.hstack([offsets * upscale, (offsets + WINDOW_SIZE) * upscale]), indices

    def extract_crops(self, boxes: Floats, size: int) -> Pixels:
        """Return (n, size, size, 3) crops, each from the smallest level that needs no upscaling."""
        scales = np.vstack([self._image_size, self._level_sizes]) / self._image_size
        sides = boxes[:, 2:] - boxes[:, :2]
        levels = np.maximum((sides[:, :1] * scales[:, 0] >= size).sum(axis=1) - 1, 0)
        steps = sides * scales[levels] / size
        matrices = np.zeros((len(boxes), 2, 3))
        matrices[:, [0, 1], [0, 1]] = steps
        matrices[:, :, 2] = boxes[:, :2] * scales[levels] + (steps - 1) / 2
        crops = np.empty((len(boxes), size, size, 3), dtype=np.uint8)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for crop, level, matrix in zip(crops, levels.tolist(), matrices, strict=True):
            cv2.warpAffine(self._images[level], matrix, (size, size), crop, flags)
        return crops


def _pack_rectangles(sizes: Ids) -> Ids:
    """Return the (n, 2) top-left corners of a shelf packing of decreasing (n, 2) `sizes`.

    Corners are even, to match P-Net's stride. A shelf is as wide as the first two rectangles.
    """
    sizes = sizes + sizes % 2
    width = sizes[:2, 0].sum()
    corners, x, y, shelf_bottom = [], 0, 0, 0
    for level_width, level_height in sizes.tolist():
        if x + level_width > width:
            x, y = 0, shelf_bottom
        corners.append((x, y))
        x, shelf_bottom = x + level_width, max(shelf_bottom, y + level_height)
    return np.array(corners, dtype=np.int64).reshape(-1, 2)
