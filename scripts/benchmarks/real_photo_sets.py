"""Encodes ROF, its degraded copies and the crowd photos for the real-photo benchmark."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from scripts.benchmarks.labelled_faces import LabelledFaces

Degradation = Callable[[Image.Image], Image.Image]

_JPEG_QUALITY = 85
_DARK_GAIN, _SENSOR_NOISE_STD = 0.15, 1.5


def darken(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image) * _DARK_GAIN
    pixels += np.random.default_rng(0).normal(0, _SENSOR_NOISE_STD, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def blur(image: Image.Image) -> Image.Image:
    """Blur with a radius of 2.5% to 5.5% of the width, which varies from photo to photo."""
    ratio = 0.025 + 0.01 * (image.height % 4)
    return image.filter(ImageFilter.GaussianBlur(ratio * image.width))


def encode_photos(
    paths: Iterable[Path],
    pack: Pack,
    cache_path: Path,
    degrade: Degradation | None = None,
    max_faces: int | None = 1,
) -> LabelledFaces:
    """Return the faces of `paths`, each labelled with its photo's path, or those in the cache."""
    if not cache_path.exists():
        features, labels = [], []
        for path in paths:
            photo = open_photo(_read_photo(path, degrade))
            faces = pack.detect_faces(photo)[:max_faces]
            features += list(pack.encode_faces(photo, faces))
            labels += [str(path)] * len(faces)
        np.savez(cache_path, features=features, labels=labels)
    with np.load(cache_path) as archive:
        return LabelledFaces(archive["features"], archive["labels"])


def _read_photo(path: Path, degrade: Degradation | None) -> bytes:
    if degrade is None:
        return path.read_bytes()
    buffer = io.BytesIO()
    with Image.open(path) as image:
        degrade(image.convert("RGB")).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
