"""The `fused` recipe: encoder (texture) features fused with landmark shape; see docs/method.md."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from facesearch.core.arrays import Floats, Ids, arrays_from_bytes, arrays_to_bytes
from facesearch.core.basis import Basis, learn_basis
from facesearch.core.fusion import (
    FUSED_DIMENSION,
    Fusion,
    FusionParameters,
    select_fusion_parameters,
)
from facesearch.core.quality import QualityModel
from facesearch.core.sdm import Cascade
from facesearch.vision.face import Face
from facesearch.vision.pack import Pack
from facesearch.vision.photo import Photo
from facesearch.vision.recipes.landmarks import extract_shape_features
from facesearch.vision.recipes.recipe import Recipe

_IMPOSTOR_SAMPLE_SIZE = 1000  # faces; the threshold calibration compares all their pairs


@dataclass(frozen=True, eq=False)
class FusedRecipe(Recipe):
    """Fuses texture and shape features. If `fusion` is None, the texture is used unchanged."""

    name = "fused"

    pack: Pack
    cascade: Cascade
    basis: Basis
    match_threshold: float
    fusion: Fusion | None
    fit_report: dict[str, Any]  # serialized under the key "findings"

    @classmethod
    def create_unfitted(cls, pack: Pack, cascade: Cascade) -> Self:
        return cls(
            pack, cascade, pack.basis, pack.match_threshold, None, asdict(FusionParameters())
        )

    @classmethod
    def from_bytes(cls, pack: Pack, state: bytes) -> Self:
        arrays = arrays_from_bytes(state)
        return cls(
            pack,
            Cascade.from_arrays(arrays),
            Basis(**{field.name: arrays[field.name] for field in fields(Basis)}),
            float(arrays["match_threshold"]),
            Fusion.from_arrays(arrays) if "triplet" in arrays else None,
            json.loads(str(arrays["findings"])),
        )

    @cached_property
    def quality_model(self) -> QualityModel:
        model = self.pack.quality_model
        if self.fusion is None:
            return model
        shape_dimension = len(self.fusion.shape_projection)
        clean, degraded = (
            self.fusion.fuse_features(texture, np.zeros((len(texture), shape_dimension)))
            for texture in (model.clean_features, model.degraded_features)
        )
        return QualityModel.fit(self.basis, clean, degraded)

    def extract_raw_features(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        """Return a row per face: its texture features, then its shape features."""
        shapes = self._make_zero_shapes(faces)
        for row, face in enumerate(faces):
            shapes[row] = extract_shape_features(self.cascade, photo, face)
        return np.hstack([self.pack.encode_faces(photo, faces), shapes])

    def project_features(self, raw: Floats) -> Floats:
        texture, shape = np.hsplit(raw, [self.pack.dimension])
        return (
            self.fusion.fuse_features(texture, shape) if self.fusion else texture.astype(np.float32)
        )

    def compute_features(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        if self.fit_report["shape_weight"]:
            return super().compute_features(photo, faces)
        # The shape has zero weight, so skip the landmark detection.
        texture = self.pack.encode_faces(photo, faces)
        return self.project_features(np.hstack([texture, self._make_zero_shapes(faces)]))

    def fit_projection(self, raw: Floats, labels: Ids) -> Recipe:
        texture, shape = np.hsplit(raw, [self.pack.dimension])
        choice, validation_map = select_fusion_parameters(texture, shape, labels)
        fit_report = asdict(choice) | {"held_out_map": validation_map}
        if choice == FusionParameters() and self.pack.dimension <= FUSED_DIMENSION:
            # The PCA would only rotate the features, and would invalidate the pack's basis.
            return replace(self.create_unfitted(self.pack, self.cascade), fit_report=fit_report)
        fusion = Fusion.fit(texture, shape, labels, choice)
        is_labelled = labels >= 0
        texture, shape, labels = texture[is_labelled], shape[is_labelled], labels[is_labelled]
        features = fusion.fuse_features(texture, shape)
        # Give the new threshold the z-score among impostor scores that the pack's threshold has.
        texture_scores = _sample_impostor_scores(texture, labels)
        fused_scores = _sample_impostor_scores(features, labels)
        z_score = (self.pack.match_threshold - texture_scores.mean()) / texture_scores.std()
        threshold = float(fused_scores.mean() + z_score * fused_scores.std())
        basis = learn_basis(features, labels)
        return FusedRecipe(self.pack, self.cascade, basis, threshold, fusion, fit_report)

    def get_fit_report(self) -> dict[str, Any]:
        return dict(self.fit_report)

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = self.cascade.to_arrays() | asdict(self.basis)
        arrays["match_threshold"] = self.match_threshold
        arrays["findings"] = json.dumps(self.fit_report)
        return arrays_to_bytes(arrays | self.fusion.to_arrays() if self.fusion else arrays)

    def _make_zero_shapes(self, faces: Sequence[Face]) -> Floats:
        return np.zeros((len(faces), 2 * self.cascade.mean_shape.size), np.float32)


def _sample_impostor_scores(features: Floats, labels: Ids) -> Floats:
    """Return 1 - |a-b|^2/2 for the pairs with different `labels` in a sample of `features`."""
    rows = np.random.default_rng(0).permutation(len(labels))[:_IMPOSTOR_SAMPLE_SIZE]
    half_squares = np.square(features[rows]).sum(axis=1) / 2
    similarity = 1 + features[rows] @ features[rows].T - half_squares - half_squares[:, None]
    return np.asarray(similarity[labels[rows, None] != labels[rows]])
