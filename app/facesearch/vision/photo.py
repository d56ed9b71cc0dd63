"""A decoded photo, which renders the images and crops for detection, encoding and display."""

import io
import math

import cv2
import numpy as np
from PIL import Image

from facesearch.core.arrays import Floats, Pixels
from facesearch.vision import geometry
from facesearch.vision.colour import convert_detection_pixels, convert_pixels_to_srgb
from facesearch.vision.decoding import MAX_PIXELS, decode_image, get_media_type, open_image
from facesearch.vision.exif import read_orientation
from facesearch.vision.face import Face
from facesearch.vision.thumbnail_geometry import get_thumbnail_transform

Region = tuple[int, int, int, int]  # left, top, right, bottom

# (maximum pixel count, scale of the detection image). JPEG decodes directly at these scales.
_DETECTION_SCALES = ((2_200_000, 1), (9_000_000, 1 / 2), (MAX_PIXELS, 1 / 4))
_MAX_DETECTION_SIDE = 32_000  # pixels; OpenCV cannot warp a longer side
FINE_DETECTION_SCALE = 1 / 2  # of the pixels in which the smallest faces are sought
_OVERVIEW_SIDE = 400  # the longer side, in pixels
# Up to this pixel count, one full decode is faster than a reduced one plus a second for the crops.
_MAX_FULL_DECODE_PIXELS = 17_000_000
# A larger photo is never decoded above half scale, which bounds its memory.
_MAX_FULL_SCALE_PIXELS = 128_000_000
# A crop that would upscale a reduced decode by more than this factor triggers another decode.
_MAX_UPSCALE = 1.25
# Below this scale, bilinear warping aliases, so the region is first downscaled by averaging.
_MIN_BILINEAR_SCALE = 0.7
_THUMBNAIL_JPEG_QUALITY = 90


def open_photo(data: bytes, overview_only: bool = False) -> "Photo":
    """Decode the file content `data`. Raise InvalidInputError or TooLargeError if unusable.

    `overview_only` starts with the cheapest decode, for a caller that expects one large face.
    """
    return Photo(data, overview_only)


class Photo:
    """A decoded image. All coordinates refer to the upright photo at full resolution.

    A very large JPEG is decoded at reduced scale, and again only if a crop needs more detail.
    """

    def __init__(self, data: bytes, overview_only: bool = False) -> None:
        self._data = data
        image = open_image(data)
        self.media_type = get_media_type(image)
        self._source_size = image.size  # before the orientation is applied
        self._overview_scale = min(_OVERVIEW_SIDE / max(image.size), 1)
        is_very_large = image.width * image.height > _MAX_FULL_DECODE_PIXELS
        self._decode_scale = FINE_DETECTION_SCALE if is_very_large else 1
        self._image = decode_image(
            image, self._overview_scale if overview_only else self._decode_scale
        )
        self._reduced_image: Image.Image | None = None  # the first downscaled rendering
        self._orientation = read_orientation(image)
        self.width, self.height = self._orientation.get_upright_size(*self._source_size)

    @property
    def has_reduced_overview(self) -> bool:
        """Whether the overview is small enough to save work, compared with the whole photo."""
        return self._overview_scale <= 1 / 2

    def render_detection_image(self, scale: float | None = None) -> Pixels:
        """Return the upright photo as (height, width, 3) RGB, downscaled for face detection.

        The default `scale` depends on the pixel count.
        """
        scale = scale or _get_detection_scale(*self._source_size)
        self._ensure_scale(scale)
        pixels = self._render_upright(min(scale, _MAX_DETECTION_SIDE / max(self._source_size)))
        return convert_detection_pixels(pixels, self._image)

    def render_srgb_image(self, max_side: int) -> Pixels:
        """Return the upright photo in sRGB, at most `max_side` px on its longer side."""
        scale = min((max_side - 0.5) / max(self._source_size), 1)  # Sizes are rounded up.
        self._ensure_scale(scale)
        return convert_pixels_to_srgb(self._render_upright(scale), self._image)

    def render_overview(self) -> Pixels:
        """Return the upright photo as RGB, at most `_OVERVIEW_SIDE` px on its longer side."""
        return convert_detection_pixels(self._render_upright(self._overview_scale), self._image)

    def render_crop(self, matrix: Floats, size: int, approximate: bool = False) -> Pixels:
        """Warp the photo by `matrix` onto a (size, size, 3) RGB crop, padded with black.

        An `approximate` crop of a large region is resampled from the detection image, at less cost.
        """
        scale, image = geometry.compute_scale(matrix), self._reduced_image
        if not (approximate and image and image.width >= scale * self._source_size[0]):
            image = self._ensure_resolution(scale)
        image_to_crop = matrix @ self._build_image_to_photo_matrix(image)
        left, top, right, bottom = region = _get_source_region(image_to_crop, size, image)
        scale = geometry.compute_scale(image_to_crop)
        scale = 1 if scale > _MIN_BILINEAR_SCALE else scale
        width, height = math.ceil((right - left) * scale), math.ceil((bottom - top) * scale)
        patch = _downscale_region(image, region, (width, height))
        patch = convert_pixels_to_srgb(patch, self._image)
        to_image = geometry.build_scale_matrix(
            (right - left) / width, (bottom - top) / height, left, top
        )
        return _warp_pixels(patch, image_to_crop @ to_image, size)

    def align_face(self, face: Face, template: Floats, size: int) -> Pixels:
        """Return the (size, size, 3) RGB crop that best fits the landmarks to (5, 2) `template`."""
        return self.render_crop(geometry.fit_similarity(face.landmarks, np.asarray(template)), size)

    def render_thumbnail(self, face: Face, size: int = 160) -> bytes:
        """Return an upright `size` x `size` JPEG of `face` with a margin, without metadata."""
        pixels = self.render_crop(
            get_thumbnail_transform(face, self.width, self.height, size), size
        )
        jpeg = io.BytesIO()
        Image.fromarray(pixels).save(jpeg, "JPEG", quality=_THUMBNAIL_JPEG_QUALITY)
        return jpeg.getvalue()

    def _render_upright(self, scale: float) -> Pixels:
        width, height = (math.ceil(side * scale) for side in self._source_size)
        pixels = _downscale_region(self._image, (0, 0, *self._image.size), (width, height))
        if self._reduced_image is None and width < self._image.width:
            self._reduced_image = Image.fromarray(pixels)
        return self._orientation.transform_pixels(pixels)

    def _ensure_scale(self, scale: float) -> None:
        if self._image.width < math.floor(self._source_size[0] * scale):
            self._image = decode_image(open_image(self._data), max(scale, self._decode_scale))

    def _ensure_resolution(self, scale: float) -> Image.Image:
        """Return the decoded image, decoding it again if it is too small to render at `scale`."""
        max_scale = 1 if self.width * self.height <= _MAX_FULL_SCALE_PIXELS else 1 / 2
        if self._image.width < self._source_size[0] * min(scale / _MAX_UPSCALE, max_scale):
            # Twice the required scale makes a third decode for the next crop unlikely.
            self._image = decode_image(open_image(self._data), min(2 * scale, max_scale))
        return self._image

    def _build_image_to_photo_matrix(self, image: Image.Image) -> Floats:
        width, height = self._source_size
        upscale = geometry.build_scale_matrix(width / image.width, height / image.height)
        return self._orientation.build_matrix(width, height) @ upscale


def _get_detection_scale(width: int, height: int) -> float:
    return next(scale for max_pixels, scale in _DETECTION_SCALES if width * height <= max_pixels)


def _get_source_region(image_to_crop: Floats, size: int, image: Image.Image) -> Region:
    """Return the region of `image` that a `size` x `size` crop samples; at least one pixel."""
    corners = np.array([(0, 0), (size, 0), (0, size), (size, size)], dtype=np.float64)
    xs, ys = geometry.transform_points(np.linalg.inv(image_to_crop), corners).T.tolist()
    left = min(max(math.floor(min(xs)) - 1, 0), image.width - 1)
    top = min(max(math.floor(min(ys)) - 1, 0), image.height - 1)
    right = max(min(math.ceil(max(xs)) + 1, image.width), left + 1)
    bottom = max(min(math.ceil(max(ys)) + 1, image.height), top + 1)
    return left, top, right, bottom


def _downscale_region(image: Image.Image, region: Region, size: tuple[int, int]) -> Pixels:
    """Return `region` of `image` as RGB of `size` (width, height), averaged to avoid aliasing."""
    left, top, right, bottom = region
    factor = min((right - left) // size[0], (bottom - top) // size[1])
    patch = image.reduce(factor, region) if factor > 1 else image.crop(region)
    pixels = np.asarray(patch if patch.mode == "RGB" else patch.convert("RGB"))
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), dtype=np.uint8)


def _warp_pixels(pixels: Pixels, matrix: Floats, size: int) -> Pixels:
    # OpenCV puts integer coordinates at pixel centres; `geometry` puts them at pixel corners.
    centred = (
        geometry.build_scale_matrix(1, 1, -0.5, -0.5)
        @ matrix
        @ geometry.build_scale_matrix(1, 1, 0.5, 0.5)
    )
    return np.asarray(cv2.warpAffine(pixels, centred[:2], (size, size)), dtype=np.uint8)
