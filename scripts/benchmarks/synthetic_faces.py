"""Large benchmark collections: real features, padded with samples from a model fitted to them."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats, Ids

_BATCH_SIZE = 50_000
_MEAN_FACES_PER_PERSON = 4


def create_features_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments of the benchmarks that start from a features file."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("features", type=Path, help="an .npz of real `features` and `labels`")
    parser.add_argument("--pack", default="trial", help="the pack that computed the features")
    return parser


def load_features(path: Path) -> tuple[Floats, Ids]:
    """Return the `features` of an .npz file as float32, and its `labels` numbered from 0."""
    with np.load(path) as archive:
        person_ids = np.unique(archive["labels"], return_inverse=True)[1]
        return archive["features"].astype(np.float32), person_ids


@dataclass(frozen=True, eq=False)
class GaussianFaceModel:
    """One Gaussian for the centres of people, and another for a person's faces about the centre.

    Standard normal rows times a (dimension, dimension) factor have the corresponding covariance.
    """

    mean: Floats  # (dimension,)
    between_person_factor: Floats
    within_person_factor: Floats
    has_unit_length: bool

    @classmethod
    def from_features(cls, features: Floats, labels: Ids) -> Self:
        """Fit the model, weighting people equally. Some people must have several faces."""
        _, person_ids, face_counts = np.unique(labels, return_inverse=True, return_counts=True)
        centres = np.zeros((len(face_counts), features.shape[1]))
        np.add.at(centres, person_ids, features)
        centres /= face_counts[:, None]
        residuals = features - centres[person_ids]
        within = residuals.T @ residuals / (len(features) - len(face_counts))
        # A centre estimated from n faces includes 1/n of the within-person covariance.
        between = np.cov(centres.T) - within * np.mean(1 / face_counts)
        has_unit_length = np.allclose(np.linalg.norm(features, axis=1), 1, atol=1e-3)
        mean = centres.mean(axis=0).astype(np.float32)
        return cls(mean, _factor_covariance(between), _factor_covariance(within), has_unit_length)

    def sample_faces(self, person_ids: Ids, rng: np.random.Generator) -> Floats:
        """Return one feature row per entry of `person_ids`, which numbers new people from 0."""
        dimension = len(self.mean)
        person_noise = rng.standard_normal((person_ids.max() + 1, dimension), np.float32)
        face_noise = rng.standard_normal((len(person_ids), dimension), np.float32)
        centres = person_noise @ self.between_person_factor + self.mean
        features = face_noise @ self.within_person_factor + centres[person_ids]
        if self.has_unit_length:
            features /= np.linalg.norm(features, axis=1, keepdims=True)
        return features

    def iter_batches(self, face_count: int) -> Iterator[tuple[Floats, Ids]]:
        """Yield batches of (features, person ids from 0). Every call yields the same faces."""
        rng = np.random.default_rng(0)
        first_person_id = 0
        for start in range(0, face_count, _BATCH_SIZE):
            batch_size = min(_BATCH_SIZE, face_count - start)
            person_ids = np.cumsum(rng.random(batch_size) < 1 / _MEAN_FACES_PER_PERSON)
            person_ids = rng.permutation(person_ids - person_ids[0])
            yield self.sample_faces(person_ids, rng), person_ids + first_person_id
            first_person_id += person_ids.max() + 1


def iter_padded_batches(features: Floats, labels: Ids, size: int) -> Iterator[tuple[Floats, Ids]]:
    """Yield (features, person ids) of the real faces, then of synthetic ones up to `size` faces."""
    yield features[:size], labels[:size]
    model = GaussianFaceModel.from_features(features, labels)
    for synthetic_features, person_ids in model.iter_batches(size - len(features)):
        yield synthetic_features, person_ids + labels.max() + 1


def _factor_covariance(covariance: Floats) -> Floats:
    variances, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(np.maximum(variances, 0))).T.astype(np.float32)
