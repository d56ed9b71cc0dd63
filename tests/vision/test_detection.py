"""Small faces, rotated heads, and the reduced detection of a main face."""

import numpy as np
import pytest
from PIL import Image

from facesearch.vision import photo as photo_module
from facesearch.vision.main_face import select_main_face
from facesearch.vision.photo import open_photo
from tests.vision.factories import (
    ORL_FACE_WIDTH,
    compose_scene,
    encode_image,
    load_sample,
    scale_image,
)


def make_portrait(person, face_width):
    return scale_image(load_sample(person), face_width / ORL_FACE_WIDTH)


def open_scene(size, *placements, **options):
    return open_photo(encode_image(compose_scene(size, *placements), "JPEG", quality=90), **options)


def count_matches(pack, photo, person):
    reference = open_photo(encode_image(load_sample(person)))
    expected = pack.encode_faces(reference, pack.detect_faces(reference))[0]
    scores = pack.encode_faces(photo, pack.detect_faces(photo)) @ expected
    return np.count_nonzero(scores > (1 + pack.match_threshold) / 2)


def test_40_px_faces_are_detected_in_12_megapixels(pack):
    placements = [(make_portrait(f"s{n}", 42), (350 * n, 250 * n)) for n in range(1, 11)]
    assert len(pack.detect_faces(open_scene((4000, 3000), *placements))) in (9, 10)


def test_small_face_behind_large_one_is_detected_in_24_megapixels(yunet_pack):
    large, small = (make_portrait("s2", 1200), (500, 500)), (make_portrait("s1", 48), (5000, 900))
    assert count_matches(yunet_pack, open_scene((6000, 4000), large, small), "s1") == 1


@pytest.mark.parametrize("degrees", [50, 90, 180, 270])
def test_rotated_head_beside_upright_one_is_matched(pack, degrees):
    head = compose_scene((180, 180), (load_sample("s1"), (44, 34)))
    rotated = head.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=(90, 90, 90))
    photo = open_scene((360, 180), (load_sample("s2"), (44, 34)), (rotated, (180, 0)))
    assert len(pack.detect_faces(photo)) == 2
    assert [count_matches(pack, photo, person) for person in ("s1", "s2")] == [1, 1]


def test_selfie_is_decoded_once_at_reduced_size_with_equal_features(pack, monkeypatch):
    selfie = (3000, 4000), (make_portrait("s1", 1000), (900, 1000))
    full_photo = open_scene(*selfie)
    expected = pack.encode_faces(full_photo, pack.detect_faces(full_photo))[0]
    decode_image, decoded_sizes = photo_module.decode_image, []

    def record_size(image, scale):
        decoded = decode_image(image, scale)
        decoded_sizes.append(decoded.size)
        return decoded

    monkeypatch.setattr(photo_module, "decode_image", record_size)
    photo = open_scene(*selfie, overview_only=True)
    (features,) = pack.encode_faces(photo, pack.detect_prominent_faces(photo))
    assert decoded_sizes == [(375, 500)]
    assert features @ expected > 0.95


@pytest.mark.parametrize(
    ("face_widths", "has_main_face"), [((70,), True), ((150, 110), False), ((400, 380), False)]
)
def test_reduced_detection_does_not_change_the_main_face(pack, face_widths, has_main_face):
    placements = [
        (make_portrait(f"s{index + 1}", width), (200 + 1000 * index, 300))
        for index, width in enumerate(face_widths)
    ]
    photo = open_scene((2000, 1000), *placements, overview_only=True)
    faces = pack.detect_prominent_faces(photo)
    assert len(faces) == len(face_widths)
    assert (select_main_face(faces, photo) is not None) == has_main_face
