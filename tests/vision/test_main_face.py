from types import SimpleNamespace

import numpy as np
import pytest

from facesearch.vision.face import Box, Face
from facesearch.vision.main_face import select_face_in_box, select_main_face

PHOTO = SimpleNamespace(width=600, height=400)


def make_faces(*boxes):
    return [Face(Box(*box), 0.9, np.zeros((5, 2))) for box in boxes]


@pytest.mark.parametrize(
    ("boxes", "expected_index"),
    [
        ([], None),
        ([(0, 0, 30, 30)], 0),
        ([(100, 150, 100, 100), (400, 150, 90, 90)], None),
        ([(60, 150, 100, 100), (250, 150, 100, 100), (440, 150, 100, 100)], None),
        ([(20, 150, 80, 80), (260, 150, 80, 80), (500, 150, 80, 80)], None),
        ([(250, 150, 100, 100), (440, 150, 100, 100)], None),
        ([(280, 180, 40, 40), (60, 100, 160, 160)], 1),
        ([(0, 80, 170, 240), (210, 80, 180, 240)], 1),
        ([(410, 80, 140, 190), (210, 80, 180, 240)], 1),
        ([(0, 50, 280, 300), (310, 50, 280, 300)], None),
    ],
    ids=[
        "no faces",
        "single face",
        "two of similar size",
        "three of equal size",
        "wide row",
        "centred but not larger",
        "small face in background",
        "clipped by border",
        "portrait",
        "two tight crops",
    ],
)
def test_main_face_is_selected_only_if_unambiguous(boxes, expected_index):
    faces = make_faces(*boxes)
    assert select_main_face(faces, PHOTO) is (
        None if expected_index is None else faces[expected_index]
    )


@pytest.mark.parametrize(
    ("box", "expected_index"),
    [
        ((100, 100, 100, 100), 0),
        ((190, 40, 220, 220), 1),
        ((130, 130, 30, 30), 0),
        ((400, 300, 50, 50), None),
        ((0, 0, 110, 110), None),
        ((120, 120, 0, 0), None),
        ((0, 0, 600, 400), None),
    ],
    ids=["exact", "loose", "tight", "disjoint", "slight overlap", "empty", "contains both"],
)
def test_box_selects_best_overlapping_face(box, expected_index):
    faces = make_faces((100, 100, 100, 100), (250, 100, 95, 95))
    assert select_face_in_box(faces, Box(*box)) is (
        None if expected_index is None else faces[expected_index]
    )
