"""Contrast stretching of underexposed and washed-out face crops."""

import numpy as np

from facesearch.core.arrays import Pixels

# A face's range is the difference between its 1st and 99th percentile pixel values. Over 99% of
# well-lit faces have at least the second value, and their features must not change.
_FULL_CORRECTION_RANGE, _NO_CORRECTION_RANGE = 80, 110
_TARGET_RANGE = 200
_MAX_GAIN = 20
_SAMPLE_STRIDE = 4


def correct_exposure(crop: Pixels) -> Pixels:
    """Stretch the contrast of an aligned (size, size, 3) `crop` if its face has a narrow range."""
    margin = len(crop) // 5
    face = crop[margin : -margin // 2 : _SAMPLE_STRIDE, margin:-margin:_SAMPLE_STRIDE]
    values = np.sort(face, axis=None, kind="stable")
    outlier_count = len(values) // 100
    low, high = int(values[outlier_count]), int(values[-1 - outlier_count])
    if high - low >= _NO_CORRECTION_RANGE:
        return crop
    # The correction fades in, so that similar photos get similar features.
    strength = np.interp(high - low, (_FULL_CORRECTION_RANGE, _NO_CORRECTION_RANGE), (1, 0))
    gain = 1 + strength * (min(_TARGET_RANGE / max(high - low, 1), _MAX_GAIN) - 1)
    table = np.clip((np.arange(256) - strength * low) * gain, 0, 255).round().astype(np.uint8)
    return table[crop]
