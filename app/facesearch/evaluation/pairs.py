"""The LFW verification protocol: cross-validation over pairs, with an SVM distance threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.errors import InvalidInputError
from facesearch.evaluation.dataset import Dataset

_NO_FACE = -1  # the row of a photo in which no face was detected
_ROC_POINT_COUNT = 200


@dataclass(frozen=True, eq=False)
class Pairs:
    rows: Ids  # (folds, pairs, 2) rows of the dataset
    is_genuine: Mask  # (folds, pairs)


def read_pairs(path: Path, dataset: Dataset) -> Pairs:
    """Parse a file in the format of LFW's pairs.txt.

    The header is the number of folds and of genuine pairs per fold. Each other line is a genuine
    pair `name i j` or an impostor pair `name i other_name j`, where i and j are photo numbers.
    """
    text = path.read_text("utf-8-sig", errors="replace")
    header, *lines = [line.split() for line in text.splitlines() if line.strip()] or [[]]
    if len(header) != 2 or not all(field.isdecimal() and int(field) for field in header):
        reason = f"its first line is {' '.join(header)!r}, not two positive integers"
        raise _make_pairs_error(path, reason)
    fold_count, expected_count = int(header[0]), 2 * int(header[0]) * int(header[1])
    if fold_count < 2:
        raise _make_pairs_error(path, f"it has {fold_count} fold, and the minimum is 2")
    if len(lines) != expected_count:
        reason = f"it has {len(lines)} pairs, and its first line specifies {expected_count}"
        raise _make_pairs_error(path, reason)
    row_by_stem = {Path(file).stem: _NO_FACE for file in dataset.skipped}
    row_by_stem |= {Path(file).stem: row for row, file in enumerate(dataset.files)}
    rows = []
    for fields in lines:
        if len(fields) not in (3, 4):
            raise _make_pairs_error(path, f"the line {' '.join(fields)!r} must have 3 or 4 fields")
        second_name = fields[0] if len(fields) == 3 else fields[2]
        stems = f"{fields[0]}_{fields[1].zfill(4)}", f"{second_name}_{fields[-1].zfill(4)}"
        if missing := [stem for stem in stems if stem not in row_by_stem]:
            raise _make_pairs_error(path, f"the photo {missing[0]} is not in the dataset")
        rows.append([row_by_stem[stem] for stem in stems])
    is_genuine = np.array([len(fields) == 3 for fields in lines])
    return Pairs(np.reshape(rows, (fold_count, -1, 2)), is_genuine.reshape(fold_count, -1))


def verify_pairs(
    pairs: Pairs, labels: Ids, fit_features: Callable[[Mask], Floats]
) -> dict[str, Any]:
    """Return the cross-validated accuracy and ROC curve.

    `fit_features(training)` fits to the faces in that mask and returns the features of all faces.
    The mask excludes every person in the tested fold.
    """
    has_faces = (pairs.rows != _NO_FACE).all(axis=2)
    margins = np.empty(pairs.is_genuine.shape)  # the threshold minus the distance
    for fold, rows in enumerate(pairs.rows):
        features = fit_features(~np.isin(labels, labels[rows[rows != _NO_FACE]]))
        distances = np.linalg.norm(np.diff(features[pairs.rows], axis=2)[:, :, 0], axis=2)
        is_training = has_faces & (np.arange(len(has_faces)) != fold)[:, None]
        threshold = fit_svm_threshold(distances[is_training], pairs.is_genuine[is_training])
        margins[fold] = threshold - distances[fold]
    margins[~has_faces] = -np.inf  # a pair with an undetected face is classified as an impostor
    accuracies = ((margins > 0) == pairs.is_genuine).mean(axis=1)
    return {
        "accuracy": float(accuracies.mean()),
        "standard_error": float(accuracies.std(ddof=1) / np.sqrt(len(accuracies))),
        "pairs": int(has_faces.size),
        "pairs_without_a_face": int((~has_faces).sum()),
        "roc": _compute_roc(margins.ravel(), pairs.is_genuine.ravel()),
    }


def fit_svm_threshold(distances: Floats, is_genuine: Mask) -> float:
    """Return the boundary of a linear SVM (squared hinge loss, C = 1) on standardized distances."""
    mean, std = distances.mean(), distances.std() or 1
    z_scores, targets = (distances - mean) / std, np.where(is_genuine, -1, 1)

    def compute_loss(parameters: Floats) -> float:
        slope, bias = parameters
        hinge = np.maximum(1 - targets * (slope * z_scores + bias), 0)
        return float((slope**2 / 2 + hinge @ hinge) / len(z_scores))

    slope, bias = minimize(compute_loss, np.array([1.0, 0.0])).x
    return float(mean - std * bias / slope)


def _compute_roc(margins: Floats, is_genuine: Mask) -> dict[str, list[float]]:
    """Return the true accept rate at logarithmically spaced false accept rates."""
    impostor_margins = np.sort(margins[~is_genuine])[::-1]
    false_accepts = np.unique(np.geomspace(1, len(impostor_margins), _ROC_POINT_COUNT).astype(int))
    thresholds = impostor_margins[false_accepts - 1, None]
    return {
        "false_accept_rate": (false_accepts / len(impostor_margins)).tolist(),
        "true_accept_rate": (margins[is_genuine] >= thresholds).mean(axis=1).tolist(),
    }


def _make_pairs_error(path: Path, reason: str) -> InvalidInputError:
    return InvalidInputError(
        "bad_pairs", f"{path} must be in the format of LFW's pairs.txt, but {reason}."
    )
