"""Where a face's thumbnail lies in its photo. Redaction relies on it for stored thumbnails too."""

from facesearch.core.arrays import Floats
from facesearch.vision import geometry
from facesearch.vision.face import Face

_MARGIN_FACTOR = 1.5


def get_thumbnail_transform(face: Face, photo_width: int, photo_height: int, size: int) -> Floats:
    """Return the 3x3 matrix that maps the upright photo onto a thumbnail of `size` pixels."""
    longer_side = max(face.box.width, face.box.height)
    # The square shrinks and shifts to stay inside the photo, but always contains the face.
    side = max(min(longer_side * _MARGIN_FACTOR, photo_width, photo_height), longer_side)
    x, y = face.box.centre
    centre = (_clamp_centre(x, side, photo_width), _clamp_centre(y, side, photo_height))
    # A tilted head stays tilted. Only a sideways scan is rotated.
    angle = geometry.compute_rotation(face.landmarks) * geometry.RIGHT_ANGLE
    return geometry.build_crop_matrix(centre, side, angle, size)


def _clamp_centre(centre: float, side: float, length: int) -> float:
    """Shift `centre` so that an interval of size `side` around it lies within 0 to `length`."""
    half_side = min(side, length) / 2
    return min(max(centre, half_side), length - half_side)
