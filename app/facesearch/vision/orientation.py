"""The eight EXIF orientations, as transforms of pixels and of coordinates."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from facesearch.core.arrays import Floats, Pixels
from facesearch.vision.face import Box, Face
from facesearch.vision.geometry import build_scale_matrix, transform_points

_MIRRORED_LANDMARK_ORDER = [1, 0, 2, 4, 3]  # swaps left and right
_PILLOW_METHODS = {  # by (transpose, flip_x, flip_y)
    (False, False, False): None,
    (False, True, False): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, False, True): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, True, True): Image.Transpose.ROTATE_180,
    (True, False, False): Image.Transpose.TRANSPOSE,
    (True, True, False): Image.Transpose.ROTATE_270,
    (True, False, True): Image.Transpose.ROTATE_90,
    (True, True, True): Image.Transpose.TRANSVERSE,
}


@dataclass(frozen=True)
class Orientation:
    """The transform that makes an image upright: an optional transpose, then optional flips."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def get_upright_size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.transpose else (width, height)

    def transform_pixels(self, pixels: Pixels) -> Pixels:
        upright = cv2.transpose(pixels) if self.transpose else pixels
        if self.flip_x:
            upright = cv2.flip(upright, 1)
        if self.flip_y:
            upright = cv2.flip(upright, 0)
        return np.asarray(upright, dtype=np.uint8)

    def copy_upright(self, image: Image.Image) -> Image.Image:
        """Return the pixels of `image`, upright, in a new image with no metadata."""
        method = _PILLOW_METHODS[self.transpose, self.flip_x, self.flip_y]
        upright = image.copy() if method is None else image.transpose(method)
        upright.info = {}
        return upright

    def build_matrix(self, width: int, height: int) -> Floats:
        """Return the matrix that maps a stored `width` x `height` image to the upright image."""
        width, height = self.get_upright_size(width, height)
        flips = build_scale_matrix(
            -1 if self.flip_x else 1,
            -1 if self.flip_y else 1,
            width * self.flip_x,
            height * self.flip_y,
        )
        return flips[:, [1, 0, 2]] if self.transpose else flips

    @property
    def is_mirrored(self) -> bool:
        return self.transpose ^ self.flip_x ^ self.flip_y

    def invert(self) -> "Orientation":
        return Orientation(True, self.flip_y, self.flip_x) if self.transpose else self

    def compose(self, second: "Orientation") -> "Orientation":
        """Return the transform that applies this one, then `second`."""
        flip_x, flip_y = (
            (self.flip_y, self.flip_x) if second.transpose else (self.flip_x, self.flip_y)
        )
        return Orientation(
            self.transpose ^ second.transpose, flip_x ^ second.flip_x, flip_y ^ second.flip_y
        )

    def transform_box(self, box: Box, width: int, height: int) -> Box:
        """Map `box`, in a `width` x `height` image, to the transformed image."""
        corners = np.array([(box.x, box.y), (box.x + box.width, box.y + box.height)])
        points = transform_points(self.build_matrix(width, height), corners)
        (left, top), (right, bottom) = np.sort(points, axis=0).astype(int).tolist()
        return Box(left, top, right - left, bottom - top)

    def transform_face(self, face: Face, width: int, height: int) -> Face:
        """Map `face`, in a `width` x `height` image, to the transformed image."""
        landmarks = transform_points(self.build_matrix(width, height), face.landmarks)
        if self.is_mirrored:
            landmarks = landmarks[_MIRRORED_LANDMARK_ORDER]
        return Face(self.transform_box(face.box, width, height), face.confidence, landmarks)


UPRIGHT = Orientation()
ORIENTATION_BY_EXIF_TAG = {
    1: UPRIGHT,
    2: Orientation(flip_x=True),
    3: Orientation(flip_x=True, flip_y=True),
    4: Orientation(flip_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_x=True),
    7: Orientation(transpose=True, flip_x=True, flip_y=True),
    8: Orientation(transpose=True, flip_y=True),
}
EXIF_TAG_BY_ORIENTATION = {value: tag for tag, value in ORIENTATION_BY_EXIF_TAG.items()}
# Indexed by the number of clockwise 90 degree steps by which an image is off upright.
ORIENTATION_BY_ROTATION = (
    UPRIGHT,
    ORIENTATION_BY_EXIF_TAG[8],
    ORIENTATION_BY_EXIF_TAG[3],
    ORIENTATION_BY_EXIF_TAG[6],
)
