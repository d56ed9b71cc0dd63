"""Corrects the alignment of faces in profile, whose five landmarks fit a frontal template badly."""

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.vision import geometry

# The correction fades in over this range of the nose's offset from the eyes-to-mouth axis, in
# lengths of that axis. Frontal faces stay below it, so their features do not change.
_NOSE_OFFSET_RANGE = 0.27, 0.32
# Tuned on half of CFP's people, with YuNet and the ArcFace template. Lengths are fractions of the
# crop's side; the horizontal shift is away from the nose.
_SCALE, _SCALE_CENTRE, _SHIFT = 1.06, (0.5, 0.643), 0.027


def adjust_template(template: Floats, landmarks: Floats, size: int) -> Floats:
    """Return the (5, 2) template of a `size` px crop to which `landmarks` should be fitted."""
    aligned = geometry.transform_points(geometry.fit_similarity(landmarks, template), landmarks)
    eyes, nose, mouth = aligned[:2].mean(axis=0), aligned[2], aligned[3:].mean(axis=0)
    nose_offset = nose[0] - (eyes[0] + mouth[0]) / 2
    axis_length = max(float(np.linalg.norm(mouth - eyes)), 1)
    strength = np.interp(abs(nose_offset) / axis_length, _NOSE_OFFSET_RANGE, (0, 1))
    shift = np.array([-np.sign(nose_offset), -1]) * _SHIFT * size
    correction = (template - np.multiply(_SCALE_CENTRE, size)) * (_SCALE - 1) + shift
    return np.asarray(template + strength * correction)
