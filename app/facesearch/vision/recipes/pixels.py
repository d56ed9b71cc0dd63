"""The `pixels` recipe: a normalised 100x100 greyscale crop, reduced by PCA; see docs/method.md."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from scipy.fft import idct

from facesearch.core.arrays import Floats, Ids, Pixels, arrays_from_bytes, arrays_to_bytes
from facesearch.core.basis import (
    Basis,
    estimate_match_threshold,
    estimate_unlabelled_basis,
    learn_basis,
)
from facesearch.core.labels import find_frequent_labels
from facesearch.core.pca import Pca
from facesearch.vision.face import Face
from facesearch.vision.pack import read_basis
from facesearch.vision.photo import Photo
from facesearch.vision.recipes.recipe import Recipe

# Fitted by scripts/fit_pixels_basis.py on Celebrities in Frontal-Profile (Sengupta et al., 2016).
DEFAULT_BASIS_PATH = Path(__file__).with_name("pixels-basis.npz")
_COMPONENT_COUNT = 200

_CROP_SIZE = 100  # pixels
_TEMPLATE = np.array([(28, 32), (72, 32), (50, 57), (32, 82), (68, 82)], np.float64)
_MAX_PCA_FACES = 8000  # Larger sets are subsampled to bound time and memory.
_MIN_PEOPLE_FOR_BASIS = 10  # with two or more faces each, to learn a basis from labels


@dataclass(frozen=True, eq=False)
class PixelsRecipe(Recipe):
    """Projects pixels by PCA, or by a fixed DCT until it is fitted on enough faces."""

    name = "pixels"

    pca: Pca
    basis: Basis
    match_threshold: float
    fitted_face_count: int  # serialized under the key "fitted_faces"

    @classmethod
    def from_projection(cls, pca: Pca, basis: Basis, fitted_face_count: int) -> Self:
        return cls(pca, basis, estimate_match_threshold(basis), fitted_face_count)

    @classmethod
    def create_unfitted(cls) -> Self:
        basis = read_basis(DEFAULT_BASIS_PATH, _COMPONENT_COUNT)
        return cls.from_projection(_build_dct_projection(), basis, fitted_face_count=0)

    @classmethod
    def from_bytes(cls, state: bytes) -> Self:
        arrays: dict[str, Any] = arrays_from_bytes(state)
        pca = Pca(arrays.pop("mean"), arrays.pop("axes"))
        face_count = int(arrays.pop("fitted_faces"))
        return cls.from_projection(pca, Basis(**arrays), face_count)

    def extract_raw_features(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        """Return (n, 10000) pixels with zero mean and unit norm, as float16 to save memory."""
        raw = np.empty((len(faces), _CROP_SIZE * _CROP_SIZE), np.float16)
        for row, face in enumerate(faces):
            grey = to_grey(photo.align_face(face, _TEMPLATE, _CROP_SIZE)).ravel()
            raw[row] = (grey - grey.mean()) / (grey.std() or 1) / _CROP_SIZE
        return raw

    def project_features(self, raw: Floats) -> Floats:
        return self.pca.project(raw)

    def fit_projection(self, raw: Floats, labels: Ids) -> Recipe:
        if len(raw) <= _COMPONENT_COUNT:
            return self
        pca = Pca.fit(raw[:: int(np.ceil(len(raw) / _MAX_PCA_FACES))], _COMPONENT_COUNT)
        features, is_labelled = pca.project(raw), labels >= 0
        if len(find_frequent_labels(labels, 2)) < _MIN_PEOPLE_FOR_BASIS:
            basis = estimate_unlabelled_basis(features)
        else:
            basis = learn_basis(features[is_labelled], labels[is_labelled])
        return self.from_projection(pca, basis, len(raw))

    def get_fit_report(self) -> dict[str, Any]:
        projection = "pca" if self.fitted_face_count else "dct"
        return {"projection": projection, "faces": self.fitted_face_count}

    def to_bytes(self) -> bytes:
        count = {"fitted_faces": self.fitted_face_count}
        return arrays_to_bytes({**vars(self.pca), **asdict(self.basis), **count})


def to_grey(rgb: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)


def _build_dct_projection() -> Pca:
    """Return the lowest non-constant DCT frequencies, which approximate a PCA of natural images."""
    cosines = idct(np.eye(_CROP_SIZE), norm="ortho")
    frequencies = np.hypot(*np.indices((_CROP_SIZE, _CROP_SIZE)))
    by_frequency = np.argsort(frequencies, axis=None, kind="stable")
    vertical, horizontal = np.divmod(by_frequency[1 : _COMPONENT_COUNT + 1], _CROP_SIZE)
    patterns = cosines[vertical, :, None] * cosines[horizontal, None, :]
    axes = patterns.reshape(_COMPONENT_COUNT, -1).T
    return Pca(np.zeros(_CROP_SIZE * _CROP_SIZE, np.float32), axes.astype(np.float32))
