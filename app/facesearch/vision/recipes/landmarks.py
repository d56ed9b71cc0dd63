"""Locates dense landmarks with the supervised descent method, from the detector's five points."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from facesearch.core.arrays import Floats, Pixels, arrays_from_bytes
from facesearch.core.sdm import Cascade
from facesearch.core.shape import compute_shape_features
from facesearch.errors import SetupError
from facesearch.vision import geometry
from facesearch.vision.face import Face
from facesearch.vision.photo import Photo
from facesearch.vision.recipes.pixels import to_grey

# Trained by `facesearch train-landmarks` on Celebrities in Frontal-Profile (Sengupta et al., 2016).
DEFAULT_MODEL_PATH = Path(__file__).with_name("landmarks-cfp.npz")

_CROP_SIZE = 128  # pixels
# Positions of the five points in a crop. Symmetric, so that a mirrored crop is also aligned.
_TEMPLATE = np.array([(44, 44), (84, 44), (64, 67), (47.5, 89), (80.5, 89)])
# Training noise on the five points, in crop pixels: roughly the disagreement of two detectors.
_JITTER_STD = 2.0
_TARGET_CROP_COUNT = 16_000  # jittered crops in the training set; bounds its time and memory
_MAX_CROPS_PER_FACE = 16


@dataclass(frozen=True, eq=False)
class AnnotatedFace:
    """A face with ground-truth landmarks. Both point arrays are in pixels of `image`."""

    image: Pixels  # an aligned greyscale crop, with a margin for the jitter
    five_points: Floats  # (5, 2), from the detector
    landmarks: Floats  # (point_count, 2), the ground truth

    @classmethod
    def from_photo(cls, photo: Photo, face: Face, landmarks: Floats) -> "AnnotatedFace":
        margin = _CROP_SIZE // 8
        to_image = geometry.fit_similarity(face.landmarks, _TEMPLATE + margin)
        return cls(
            to_grey(photo.render_crop(to_image, _CROP_SIZE + 2 * margin)),
            geometry.transform_points(to_image, face.landmarks),
            geometry.transform_points(to_image, landmarks),
        )

    def render_crop(self, jitter: Floats) -> tuple[Pixels, Floats]:
        """Return the crop aligned to the five points plus (5, 2) `jitter`, and its landmarks."""
        to_crop = geometry.fit_similarity(self.five_points + jitter, _TEMPLATE)
        crop = cv2.warpAffine(self.image, to_crop[:2], (_CROP_SIZE, _CROP_SIZE))
        return np.asarray(crop, np.uint8), geometry.transform_points(to_crop, self.landmarks)


def load_cascade(path: Path) -> Cascade:
    try:
        return Cascade.from_arrays(arrays_from_bytes(path.read_bytes()))
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise SetupError(
            "unusable_landmark_model",
            f"{path} is not a valid landmark model. Create one with `facesearch train-landmarks`.",
        ) from error


def train_cascade(faces: Sequence[AnnotatedFace]) -> Cascade:
    crops_per_face = int(np.clip(_TARGET_CROP_COUNT // len(faces), 1, _MAX_CROPS_PER_FACE))
    rng = np.random.default_rng(0)
    samples = [
        face.render_crop(jitter)
        for face in faces
        for jitter in rng.normal(0, _JITTER_STD, (crops_per_face, 5, 2))
    ]
    return Cascade.train([crop for crop, _ in samples], np.array([shape for _, shape in samples]))


def compute_landmark_errors(cascade: Cascade, face: AnnotatedFace) -> tuple[float, float]:
    """Return the mean errors of the initial and final landmarks, relative to the eye distance."""
    crop, expected = face.render_crop(np.zeros((5, 2)))
    eye_distance = np.linalg.norm(face.five_points[1] - face.five_points[0])
    errors = np.linalg.norm(
        [cascade.mean_shape - expected, cascade.locate_landmarks(crop) - expected], axis=2
    )
    initial_error, final_error = errors.mean(axis=1) / eye_distance
    return initial_error, final_error


def extract_shape_features(cascade: Cascade, photo: Photo, face: Face) -> Floats:
    """Return the (4 * point_count,) shape features of `face` and of its mirror image.

    Mirroring lets a model whose landmarks cover one half of the face describe both halves.
    """
    crop = to_grey(photo.align_face(face, _TEMPLATE, _CROP_SIZE))
    shapes = [cascade.locate_landmarks(image) for image in (crop, np.fliplr(crop))]
    return np.concatenate([compute_shape_features(shape, cascade.mean_shape) for shape in shapes])
