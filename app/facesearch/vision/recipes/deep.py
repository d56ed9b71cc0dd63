"""The default recipe: the encoder's features, unchanged. Fitting has no effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.quality import QualityModel
from facesearch.vision.face import Face
from facesearch.vision.pack import Pack
from facesearch.vision.photo import Photo
from facesearch.vision.recipes.recipe import Recipe


class DeepRecipe(Recipe):
    name = "deep"

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self.basis = pack.basis
        self.match_threshold = pack.match_threshold

    @property
    def quality_model(self) -> QualityModel:
        return self._pack.quality_model

    def extract_raw_features(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        return self._pack.encode_faces(photo, faces)

    def project_features(self, raw: Floats) -> Floats:
        return np.asarray(raw, np.float32)

    def fit_projection(self, raw: Floats, labels: Ids) -> Recipe:
        return self

    def get_fit_report(self) -> dict[str, Any]:
        return {}

    def to_bytes(self) -> bytes:
        return b""
