"""Explains why a query face is unusable."""

from typing import Literal

import numpy as np

from facesearch.core.quality import MIN_QUALITY
from facesearch.errors import InvalidInputError
from facesearch.vision.face import Face
from facesearch.vision.photo import Photo
from facesearch.vision.references import REFERENCE_SIZE, REFERENCE_TEMPLATE

LowQualityReason = Literal["too_small", "too_dark", "blurred"]

_MIN_FACE_WIDTH = 32
_MIN_BRIGHTNESS = 40  # the mean pixel value, of 255
_DESCRIPTIONS: dict[LowQualityReason | None, str] = {
    None: "too small, dark or blurred",
    "too_small": f"too small (under {_MIN_FACE_WIDTH} px wide)",
    "too_dark": "too dark",
    "blurred": "too blurred",
}


def diagnose_face(photo: Photo, face: Face) -> LowQualityReason:
    """Return the most likely cause of the low quality of `face`."""
    if face.box.width < _MIN_FACE_WIDTH:
        return "too_small"
    crop = photo.align_face(face, REFERENCE_TEMPLATE, REFERENCE_SIZE)
    margin = REFERENCE_SIZE // 4
    brightness = np.mean(crop[margin:-margin, margin:-margin])
    return "too_dark" if brightness < _MIN_BRIGHTNESS else "blurred"


def make_low_quality_error(
    source: str, quality: float, reason: LowQualityReason | None, **extras: str | int
) -> InvalidInputError:
    """`reason` is None for a stored face, whose photo is not at hand."""
    detail = (
        f"{source}: the face is {_DESCRIPTIONS[reason]} to be recognized. Its quality is "
        f"{quality:.2f}, and the minimum is {MIN_QUALITY}. Use a larger, sharper, well-lit face."
    )
    return InvalidInputError("low_quality_face", detail, reason=reason, quality=quality, **extras)
