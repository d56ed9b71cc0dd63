"""Loading of labelled faces from a directory of photos or from a feature file."""

import os
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from facesearch.core.arrays import Floats, Ids, Mask, arrays_from_bytes
from facesearch.core.basis import Basis, estimate_match_threshold, estimate_unlabelled_basis
from facesearch.errors import FaceSearchError, InvalidInputError
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.recipe import Recipe

_MAX_TRAINING_FACES = 20_000  # bounds the time and memory of fitting a recipe


@dataclass(frozen=True, eq=False)
class FittedFeatures:
    """The features of all faces, from a recipe that was fitted to the training faces."""

    features: Floats  # (n, dimension)
    basis: Basis
    match_threshold: float
    recipe_report: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A set of n labelled faces."""

    files: list[str]  # each face's relative path, or its name in the feature file
    person_names: list[str]
    labels: Ids  # (n,) indices into `person_names`
    raw_features: Floats  # (n, raw dimension) before the recipe's fitted reduction
    recipe: Recipe | None  # None for a feature file
    skipped: dict[str, str] = field(default_factory=dict)  # file -> reason

    def fit_features(self, training: Mask) -> FittedFeatures:
        """Fit the recipe to the faces in the (n,) `training` mask, and apply it to all faces."""
        rows = np.flatnonzero(training)
        rows = rows[:: len(rows) // _MAX_TRAINING_FACES + 1]
        if self.recipe is None:
            basis = estimate_unlabelled_basis(self.raw_features[rows])
            return FittedFeatures(self.raw_features, basis, estimate_match_threshold(basis), {})
        recipe = self.recipe.fit_projection(self.raw_features[rows], self.labels[rows])
        return FittedFeatures(
            recipe.project_features(self.raw_features),
            recipe.basis,
            recipe.match_threshold,
            recipe.get_fit_report(),
        )


def read_photo_directory(directory: Path, pack: Pack, recipe: Recipe) -> Dataset:
    """Extract each photo's main face, labelled with its top-level subdirectory of `directory`."""

    def extract_main_face(file: str) -> Floats | str:
        """Return the raw features, or the reason for skipping `file`."""
        try:
            photo = open_photo((directory / file).read_bytes())
        except (FaceSearchError, OSError) as error:
            return str(error)
        faces = pack.detect_faces(photo)
        return recipe.extract_raw_features(photo, faces[:1]) if faces else "No face was found."

    files, console = _list_photo_files(directory), Console(stderr=True)
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        pending = executor.map(extract_main_face, files)
        progress = track(pending, "Reading photos", len(files), console=console)
        results = dict(zip(files, progress, strict=True))
    skipped = {file: result for file, result in results.items() if isinstance(result, str)}
    features = {file: result for file, result in results.items() if not isinstance(result, str)}
    if not features:
        raise InvalidInputError(
            "no_faces",
            f"No face was found in {directory}. "
            "It must contain one subdirectory of photos for each person.",
        )
    person_names, labels = _encode_labels(file.split("/")[0] for file in features)
    raw_features = np.concatenate(list(features.values()))
    return Dataset(list(features), person_names, labels, raw_features, recipe, skipped)


def read_features(path: Path) -> Dataset:
    """Read an .npz file with the arrays `features`, `labels` and, optionally, `paths`."""
    try:
        arrays = arrays_from_bytes(path.read_bytes())
        features, names = arrays["features"].astype(np.float32), arrays["labels"].astype(str)
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise _make_features_error(path, f"reading them failed ({error!r})") from error
    files = arrays.get("paths", np.arange(names.size)).astype(str)
    if (
        features.ndim != 2
        or not features.size
        or not names.shape == files.shape == features.shape[:1]
    ):
        shapes = {
            name: arrays[name].shape for name in ("features", "labels", "paths") if name in arrays
        }
        raise _make_features_error(path, f"the array shapes are {shapes}")
    if not np.isfinite(features).all():
        raise _make_features_error(path, "`features` contains NaN or infinity")
    is_labelled = ~np.isin(names, ["", "-1"])
    skipped = dict.fromkeys(files[~is_labelled].tolist(), "It has no label.")
    person_names, labels = _encode_labels(names[is_labelled])
    files, features = files[is_labelled], features[is_labelled]
    return Dataset(files.tolist(), person_names, labels, features, None, skipped)


def _list_photo_files(directory: Path) -> list[str]:
    """Return the relative paths of all non-hidden files in subdirectories of `directory`."""
    paths = (path.relative_to(directory) for path in directory.glob("*/**/*") if path.is_file())
    return sorted(
        path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)
    )


def _encode_labels(names: Iterable[str]) -> tuple[list[str], Ids]:
    """Return the distinct `names`, and the index of each of `names` in that list."""
    person_names, labels = np.unique(np.array(list(names), str), return_inverse=True)
    return person_names.tolist(), labels


def _make_features_error(path: Path, reason: str) -> InvalidInputError:
    return InvalidInputError(
        "bad_features",
        f"{path} must be an .npz file with the arrays `features` (faces x dimension) and `labels` "
        f"(one string or number per face, not Python objects), but {reason}.",
    )
