import numpy as np
import pytest

from facesearch.vision.manifest import ARCFACE_TEMPLATE
from facesearch.vision.profiles import adjust_template

TEMPLATE = np.array(ARCFACE_TEMPLATE)


def adjust_for_nose_offset(offset):
    landmarks = TEMPLATE.copy()
    landmarks[2, 0] += offset
    return adjust_template(TEMPLATE, 3 * landmarks + 50, 112)


@pytest.mark.parametrize("offset", [-8, 0, 8])
def test_template_of_frontal_face_is_unchanged(offset):
    assert np.array_equal(adjust_for_nose_offset(offset), TEMPLATE)


@pytest.mark.parametrize("direction", [-1, 1])
def test_profile_is_shifted_up_and_away_from_the_nose(direction):
    shift = (adjust_for_nose_offset(20 * direction) - TEMPLATE).mean(axis=0)
    assert shift == pytest.approx((-3 * direction, -3), abs=0.1)
