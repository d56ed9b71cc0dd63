"""Calibrates face quality for an encoder, from reference faces that ship with the package."""

from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from facesearch.core.arrays import Floats, Pixels
from facesearch.core.basis import Basis
from facesearch.core.quality import QualityModel
from facesearch.vision import geometry
from facesearch.vision.encoder import Encoder
from facesearch.vision.exposure import correct_exposure
from facesearch.vision.manifest import ARCFACE_SIZE, ARCFACE_TEMPLATE

# A column of aligned crops, each the average of several people of Labeled Faces in the Wild
# (Huang et al., 2007). scripts/make_reference_faces.py writes it.
REFERENCE_FACES_PATH = Path(__file__).with_name("reference_faces.jpg")
REFERENCE_SIZE = 48
REFERENCE_TEMPLATE = np.array(ARCFACE_TEMPLATE) * REFERENCE_SIZE / ARCFACE_SIZE

_CLEAN_COUNT = 12
_SMALL_FACE_SIZE = 20
_BLUR_SIGMA, _HEAVY_BLUR_SIGMA = 1.5, 6
_DARK_GAIN = 0.2
_NOISE_STD = 14
_JPEG_QUALITY = 50


def fit_quality_model(encoder: Encoder, basis: Basis) -> QualityModel:
    """Encode the reference faces as they are and degraded, and fit a model to the features."""
    with Image.open(REFERENCE_FACES_PATH) as image:
        faces = np.asarray(image).reshape(-1, REFERENCE_SIZE, REFERENCE_SIZE, 3)
    rng = np.random.default_rng(0)
    degradations: list[Callable[[Pixels], Pixels]] = [
        lambda face: correct_exposure(_blur(face, _HEAVY_BLUR_SIGMA)),
        lambda face: _blur(face, _BLUR_SIGMA),
        lambda face: _downscale(face, 8),
        lambda face: _downscale(face, 12),
        lambda face: _downscale(face, 16),
        # Faces that were stored without exposure correction have such features.
        lambda face: (face * _DARK_GAIN).astype(np.uint8),
        # A detector misplaces the landmarks of many blurred faces.
        lambda face: _zoom_out(_blur(face, _BLUR_SIGMA)),
        lambda face: np.rot90(_blur(face, _BLUR_SIGMA)),
        lambda face: _add_noise(_downscale(face, _SMALL_FACE_SIZE), rng),
        lambda face: _compress(_downscale(face, _SMALL_FACE_SIZE)),
    ]
    clean = [_encode_face(encoder, face) for face in faces[:_CLEAN_COUNT]]
    degraded = [
        _encode_face(encoder, degrade(face))
        for face, degrade in zip(faces, cycle(degradations), strict=False)
    ]
    return QualityModel.fit(basis, np.stack(clean), np.stack(degraded))


def _encode_face(encoder: Encoder, face: Pixels) -> Floats:
    """Align a reference `face` of any resolution to the encoder's template, and encode it."""
    enlarged = cv2.resize(face, (ARCFACE_SIZE, ARCFACE_SIZE), interpolation=cv2.INTER_CUBIC)
    matrix = geometry.fit_similarity(np.array(ARCFACE_TEMPLATE), encoder.template)[:2]
    size = (encoder.size, encoder.size)
    crop = cv2.warpAffine(enlarged, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    return encoder.encode_crop(np.asarray(crop, np.uint8))


def _downscale(face: Pixels, size: int) -> Pixels:
    return np.asarray(cv2.resize(face, (size, size), interpolation=cv2.INTER_AREA), np.uint8)


def _blur(face: Pixels, sigma: float) -> Pixels:
    return np.asarray(cv2.GaussianBlur(face, (0, 0), sigma), np.uint8)


def _zoom_out(face: Pixels) -> Pixels:
    border = len(face) // 3
    return np.pad(face, ((border, border), (border, border), (0, 0)))


def _add_noise(face: Pixels, rng: np.random.Generator) -> Pixels:
    noise = rng.normal(0, _NOISE_STD, (*face.shape[:2], 1))
    return np.clip(face + noise, 0, 255).astype(np.uint8)


def _compress(face: Pixels) -> Pixels:
    _, jpeg = cv2.imencode(".jpg", face, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)
