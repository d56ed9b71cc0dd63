"""Exposure correction and face quality, with both encoders."""

import numpy as np
import pytest
from PIL import ImageFilter

from facesearch.core.quality import MIN_QUALITY
from facesearch.vision.exposure import correct_exposure
from facesearch.vision.photo import open_photo
from tests.vision.factories import encode_image, load_sample


def encode_variant(pack, image, transform):
    """Encode `transform(image)` with the landmarks of `image`, so that detection has no effect."""
    faces = pack.detect_faces(open_photo(encode_image(image, "PNG")))[:1]
    return pack.encode_faces(open_photo(encode_image(transform(image), "PNG")), faces)


@pytest.mark.parametrize(("gain", "offset"), [(0.15, 0), (0.3, 170)], ids=["dark", "washed out"])
def test_badly_exposed_face_keeps_its_features(pack, gain, offset):
    image = load_sample("s1")
    original = encode_variant(pack, image, lambda image: image)
    exposed = encode_variant(pack, image, lambda image: image.point(lambda v: v * gain + offset))
    original, exposed = map(pack.basis.project_normalized, (original, exposed))
    assert original[0] @ exposed[0] > 0.85


def test_well_exposed_crop_is_unchanged():
    crop = np.random.default_rng(0).integers(60, 200, (112, 112, 3), dtype=np.uint8)
    assert correct_exposure(crop) is crop


@pytest.mark.parametrize("value", [0, 255])
def test_uniform_crop_stays_uniform(value):
    assert len(np.unique(correct_exposure(np.full((16, 16, 3), value, np.uint8)))) == 1


@pytest.mark.parametrize("person", ["s1", "s2", "s3"])
def test_quality_falls_with_blur(pack, person):
    image = load_sample(person)
    sharp, blurred = (
        pack.quality_model.measure(encode_variant(pack, image, transform))[0]
        for transform in (
            lambda image: image,
            lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 8)),
        )
    )
    assert 0 <= blurred < MIN_QUALITY < 0.7 < sharp <= 1
