"""The second paper's fusion of texture and shape features, and selection of its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np

from facesearch.core import metrics
from facesearch.core.arrays import Floats, Ids
from facesearch.core.basis import learn_basis
from facesearch.core.labels import (
    check_labels,
    hold_out_people,
    sample_labelled_rows,
    sample_query_rows,
)
from facesearch.core.pca import Pca
from facesearch.core.triplet import apply_projection, iter_projections

FUSED_DIMENSION = 128
# The search grids of `select_fusion_parameters`. The first value of each is the baseline.
_TRIPLET_STEP_GRID = (0, 5, 10, 20, 40, 80, 160, 320)
_SHAPE_WEIGHT_GRID = (0.0, 0.1, 0.2, 0.3, 0.5, 0.8)
_SHAPE_AXIS_COUNT = 24
_MAX_TRAINING_FACES = 20_000
_MAX_VALIDATION_FACES = 4000


@dataclass(frozen=True)
class FusionParameters:
    """The hyperparameters of `Fusion`. The field names are keys of a recipe's public report."""

    triplet_steps: int = 0  # gradient descent steps on the triplet loss
    shape_weight: float = 0.0  # the shape's standard deviation over the texture's


@dataclass(frozen=True, eq=False)
class Fusion:
    """A PCA of the concatenated projections of texture and shape."""

    texture_projection: Floats  # (texture dimension, texture dimension) the paper's W'
    shape_projection: Floats  # (shape dimension, axes), scaled by `shape_weight`
    pca: Pca

    @classmethod
    def fit(cls, texture: Floats, shape: Floats, labels: Ids, parameters: FusionParameters) -> Self:
        """Fit the projections to the labelled rows, and the PCA to all rows."""
        rows = sample_labelled_rows(labels, _MAX_TRAINING_FACES)
        projections = iter_projections(texture[rows], labels[rows])
        texture_projection = next(islice(projections, parameters.triplet_steps, None))
        projected = apply_projection(texture_projection, texture)
        # Pose and expression dominate the shape's variance, so keep the discriminative axes only.
        axes = learn_basis(shape[rows], labels[rows]).projection[:, :_SHAPE_AXIS_COUNT]
        scale = np.sqrt(projected.var(axis=0).sum() / ((shape @ axes).var(axis=0).sum() or 1))
        shape_projection = (axes * scale * parameters.shape_weight).astype(np.float32)
        concatenated = np.hstack([projected, shape @ shape_projection])
        return cls(texture_projection, shape_projection, Pca.fit(concatenated, FUSED_DIMENSION))

    def fuse_features(self, texture: Floats, shape: Floats) -> Floats:
        """Map n rows of `texture` and of `shape` to (n, FUSED_DIMENSION) float32 features."""
        projected = apply_projection(self.texture_projection, texture)
        return self.pca.project(np.hstack([projected, shape @ self.shape_projection]))

    def to_arrays(self) -> dict[str, Floats]:
        projections = {"triplet": self.texture_projection, "shape_axes": self.shape_projection}
        return projections | vars(self.pca)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        return cls(arrays["triplet"], arrays["shape_axes"], Pca(arrays["mean"], arrays["axes"]))


def select_fusion_parameters(
    texture: Floats, shape: Floats, labels: Ids
) -> tuple[FusionParameters, dict[str, Any]]:
    """Select `triplet_steps`, then `shape_weight`, by validation on held-out people.

    Return the parameters and the held-out mAP after each stage. Raise InvalidInputError if
    `labels` has too few people.
    """
    check_labels(labels)
    held_out = hold_out_people(labels)
    rows = sample_labelled_rows(np.where(held_out, labels, -1), _MAX_VALIDATION_FACES)
    training_data = texture[~held_out], shape[~held_out], labels[~held_out]
    query_rows = sample_query_rows(labels[rows], _MAX_VALIDATION_FACES)
    query_labels = labels[rows[query_rows]]

    def run_trial(parameters: FusionParameters) -> list[Floats]:
        fused = Fusion.fit(*training_data, parameters).fuse_features(texture[rows], shape[rows])
        return metrics.compute_example_ranks(fused, labels[rows], query_rows)

    step_trials = [run_trial(FusionParameters(steps)) for steps in _TRIPLET_STEP_GRID]
    steps = _TRIPLET_STEP_GRID[metrics.select_best_trial(step_trials, query_labels)]
    weight_trials = [run_trial(FusionParameters(steps, weight)) for weight in _SHAPE_WEIGHT_GRID]
    best_index = metrics.select_best_trial(weight_trials, query_labels)
    return FusionParameters(steps, _SHAPE_WEIGHT_GRID[best_index]), {
        "texture": metrics.compute_mean_average_precision(step_trials[0]),
        "with_triplet": metrics.compute_mean_average_precision(weight_trials[0]),
        "with_shape": metrics.compute_mean_average_precision(weight_trials[best_index]),
    }
