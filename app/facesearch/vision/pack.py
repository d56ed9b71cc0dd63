"""A pack is a face detector and an encoder, with the threshold and basis of their features."""

import hashlib
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from facesearch.core.arrays import Floats, arrays_from_bytes
from facesearch.core.basis import Basis
from facesearch.core.quality import QualityModel
from facesearch.errors import SetupError
from facesearch.vision.detection import detect_faces, detect_large_faces
from facesearch.vision.detector import Detector
from facesearch.vision.encoder import Encoder
from facesearch.vision.face import Face
from facesearch.vision.main_face import MIN_MAIN_SIZE_RATIO, select_main_face, sort_by_prominence
from facesearch.vision.photo import Photo

_OVERVIEW_FACE_RATIO = 0.1  # the smallest face sought in an overview, over the longer side


@dataclass(frozen=True, eq=False)
class Pack:
    """Detects and encodes faces. Thread-safe."""

    name: str
    fingerprint: str  # features are comparable only between packs with equal fingerprints
    match_threshold: float  # the cosine similarity above which two faces match
    basis: Basis  # the feature distribution from which the starter pool is generated
    detector: Detector
    encoder: Encoder
    quality_model: QualityModel

    def __post_init__(self) -> None:
        # Callers process one photo per core, so OpenCV's thread pool would only compete with them.
        cv2.setNumThreads(1)

    @property
    def dimension(self) -> int:
        return self.encoder.dimension

    def detect_faces(self, photo: Photo) -> list[Face]:
        """Return the faces in `photo`, the most prominent first."""
        return sort_by_prominence(detect_faces(self.detector, photo), photo)

    def detect_prominent_faces(self, photo: Photo) -> list[Face]:
        """Like `detect_faces`, but may omit faces that are too small to affect the main face."""
        if photo.has_reduced_overview:
            min_size = _OVERVIEW_FACE_RATIO * max(photo.width, photo.height)
            faces = detect_large_faces(self.detector, photo, min_size)
            main_face = select_main_face(faces, photo)
            if (
                main_face
                and main_face.confidence >= self.detector.thresholds.face
                and min(main_face.box.width, main_face.box.height) >= MIN_MAIN_SIZE_RATIO * min_size
            ):
                return sort_by_prominence(faces, photo)
        return self.detect_faces(photo)

    def encode_faces(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        """Return the (n, dimension) float32 features of `faces`, each of unit length."""
        return self.encoder.encode_faces(photo, faces)


def compute_fingerprint(weight_checksums: Sequence[str], encoder: Encoder) -> str:
    """Hash everything that determines the features. Collections store the result."""
    content = "".join(weight_checksums).encode() + encoder.serialize_preprocessing()
    return hashlib.sha256(content).hexdigest()[:16]


def read_basis(path: Path, dimension: int) -> Basis:
    """Load the .npz file at `path`, and validate it for features of length `dimension`."""
    try:
        basis = Basis(**arrays_from_bytes(path.read_bytes()))
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise _make_basis_error(path, dimension) from error
    axis_count = basis.between.size
    shapes = [array.shape for array in vars(basis).values()]
    if shapes != [(dimension,), (dimension, axis_count), (axis_count,), (axis_count,)]:
        raise _make_basis_error(path, dimension)
    if not all(np.isfinite(array).all() for array in vars(basis).values()):
        raise _make_basis_error(path, dimension)
    return basis


def _make_basis_error(path: Path, dimension: int) -> SetupError:
    return SetupError(
        "unusable_basis",
        f"{path} must be an .npz of four finite arrays: centre ({dimension}), "
        f"projection ({dimension} x axes), between (axes) and within (axes).",
    )
