"""Loading of landmark annotations from a CSV file, and measurement of a landmark model's error."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.labels import hold_out_people
from facesearch.core.sdm import Cascade
from facesearch.errors import FaceSearchError, InvalidInputError
from facesearch.formats.spreadsheet import read_rows
from facesearch.vision.face import Face
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.landmarks import (
    AnnotatedFace,
    compute_landmark_errors,
    train_cascade,
)

_MIN_POINTS = 3
_MIN_FACES = 10


@dataclass(frozen=True, eq=False)
class LandmarkDataset:
    faces: list[AnnotatedFace]
    labels: Ids  # one per directory; a photo outside any subdirectory has its own label
    skipped: list[str]  # files with no detected face at the annotated position

    def select_faces(self, held_out: bool) -> list[AnnotatedFace]:
        """Return the validation faces if `held_out`, and otherwise the training faces."""
        return list(itertools.compress(self.faces, hold_out_people(self.labels) == held_out))


def read_landmark_dataset(directory: Path, csv_path: Path, pack: Pack) -> LandmarkDataset:
    """Pair each row of `csv_path` with the face detected at that position in its photo."""
    faces, person_names, skipped = [], [], []
    for file, landmarks in read_landmarks(csv_path):
        try:
            photo = open_photo((directory / file).read_bytes())
        except (FaceSearchError, OSError) as error:
            reason = f"the photo {file} cannot be read ({error})"
            raise _make_landmarks_error(csv_path, reason) from error
        if face := _find_annotated_face(landmarks, pack.detect_faces(photo)):
            faces.append(AnnotatedFace.from_photo(photo, face, landmarks))
            person_names.append(file.rpartition("/")[0] or file)
        else:
            skipped.append(file)
    if len(faces) < _MIN_FACES:
        reason = f"it annotates {len(faces)} detected faces, and the minimum is {_MIN_FACES}"
        raise _make_landmarks_error(csv_path, reason)
    if len(set(person_names)) <= 2:  # so few directories cannot be one per person
        return LandmarkDataset(faces, np.arange(len(faces)), skipped)
    return LandmarkDataset(faces, np.unique(person_names, return_inverse=True)[1], skipped)


def read_landmarks(csv_path: Path) -> list[tuple[str, Floats]]:
    """Return each row's file and its (points, 2) landmarks."""
    rows = read_rows(csv_path.read_bytes())
    header = rows[0] if rows else {}
    point_numbers = sorted(
        (name[1:] for name in header if name[:1] == "x" and name[1:].isdecimal()), key=int
    )
    columns = [axis + number for number in point_numbers for axis in "xy"]
    if len(point_numbers) < _MIN_POINTS or not {"file", *columns} <= set(header):
        reason = f"its columns are {list(header)}" if rows else "it has no rows"
        raise _make_landmarks_error(csv_path, reason)
    return [(row["file"].replace("\\", "/"), _parse_points(row, columns, csv_path)) for row in rows]


def compute_mean_errors(cascade: Cascade, faces: Sequence[AnnotatedFace]) -> tuple[float, float]:
    """Return the mean error of the initial and final shapes, in interocular distances."""
    initial_error, final_error = np.mean(
        [compute_landmark_errors(cascade, face) for face in faces], axis=0
    )
    return initial_error, final_error


def compute_held_out_errors(dataset: LandmarkDataset) -> tuple[float, float]:
    """Train a model on the training faces, and return its mean errors on the held-out faces."""
    return compute_mean_errors(
        train_cascade(dataset.select_faces(held_out=False)), dataset.select_faces(held_out=True)
    )


def _parse_points(row: dict[str, str], columns: Sequence[str], csv_path: Path) -> Floats:
    coordinates = []
    for column in columns:
        try:
            coordinates.append(float(row[column].replace(",", ".")))
        except ValueError:
            coordinates.append(np.nan)
        if not np.isfinite(coordinates[-1]):
            reason = f"{column} of {row['file']} is {row[column]!r}, not a finite number"
            raise _make_landmarks_error(csv_path, reason)
    return np.reshape(coordinates, (-1, 2))


def _find_annotated_face(landmarks: Floats, faces: Sequence[Face]) -> Face | None:
    """Return the face nearest to the centroid of `landmarks`, if within half of its box size."""

    def compute_distance(face: Face) -> float:
        return float(np.linalg.norm(landmarks.mean(axis=0) - face.box.centre))

    candidates = [
        face for face in faces if compute_distance(face) < max(face.box.width, face.box.height) / 2
    ]
    return min(candidates, key=compute_distance, default=None)


def _make_landmarks_error(csv_path: Path, reason: str) -> InvalidInputError:
    return InvalidInputError(
        "bad_landmarks",
        f"{csv_path} cannot be used: {reason}. It must have the columns file, x0, y0, x1, y1 and "
        f"so on, with at least {_MIN_POINTS} points in pixels.",
    )
