"""Detects the faces of a photo: large and small, upright and rotated.

A coarse scan covers the whole photo. Finer and rotated scans run only where it gives a reason.
A `rotation` is the number of clockwise 90 degree steps (0 to 3) by which faces are off upright.
"""

import math

import numpy as np

from facesearch.core.arrays import Mask
from facesearch.vision import geometry
from facesearch.vision.detector import Detections, Detector, find_nested, suppress_nested
from facesearch.vision.face import LARGE_FACE_RATIO, Box, Face
from facesearch.vision.photo import FINE_DETECTION_SCALE, Photo
from facesearch.vision.refinement import Refiner
from facesearch.vision.scanning import ImageScanner, rescan_regions

# Sizes are face widths, in pixels of the photo.
_COARSE_FACE_RATIO = 1 / 55  # of the geometric mean of the photo's sides
_COARSE_FACE_SIZE_RANGE = 24, 64  # clamps that size
_FINE_FACE_SIZE = 32
_MAX_SIZE_WITHOUT_FINE_SCAN = 38
_SCAN_SIZE_TOLERANCE = 0.8  # A scan finds most faces down to this fraction of its size.
_WEAK_CANDIDATES_PER_MEGAPIXEL = 4  # bounds the cost of rescanning them on a textured background
_MIN_RIVAL_SIZE_RATIO = 0.45  # A face this much smaller cannot affect which is the main face.
_FALLBACK_ROTATIONS = (2, 1, 3)
# Rotated heads are sought from this fraction of the median upright face's size. The range, in
# multiples of the coarse size, keeps the three scans between 2% and 100% of a coarse scan.
_ROTATED_SIZE_RATIO = 0.8
_ROTATED_SIZE_RANGE = 1.7, 12
_MIN_ROTATED_CANDIDATE_SCORE = 0.4
_MIN_WEAK_CANDIDATE_SCORE = 0.2
_MAX_WEAK_SIZE_RATIO = 1.5  # of the largest upright face
_LARGE_HEAD_RATIO = 2  # of the coarse size; a larger head is a candidate at any rotation
_MIN_TILT = math.radians(15)  # relative to the photo's other faces
_REPLACEMENT_SCORE_MARGIN = 0.02  # by which a rotated reading must beat an upright one


def detect_faces(detector: Detector, photo: Photo) -> list[Face]:
    """Return the faces in `photo`, with their boxes clipped to its bounds."""
    low, high = _COARSE_FACE_SIZE_RANGE
    min_size = min(max(math.sqrt(photo.width * photo.height) * _COARSE_FACE_RATIO, low), high)
    scanner = ImageScanner(detector, photo, photo.render_detection_image(), min_size)
    return _FaceSearch(
        detector, photo, scanner, min_size > _MAX_SIZE_WITHOUT_FINE_SCAN
    ).find_faces()


def detect_large_faces(detector: Detector, photo: Photo, min_face_size: float) -> list[Face]:
    """Return the largest faces above `min_face_size` px at a low cost, with no rotated scans."""
    scanner = ImageScanner(detector, photo, photo.render_overview(), min_face_size)
    scanner = scanner.downscale(min_face_size)
    return _FaceSearch(detector, photo, scanner, seek_small_faces=False).find_large_faces()


class _FaceSearch:
    """Runs a detector on one photo. All detections are in photo coordinates."""

    def __init__(
        self, detector: Detector, photo: Photo, scanner: ImageScanner, seek_small_faces: bool
    ) -> None:
        self._detector = detector
        self._thresholds = detector.thresholds
        self._photo = photo
        self._scanner = scanner
        self._seek_small_faces = seek_small_faces
        self._refiner = Refiner(detector, photo)
        self._min_size_ratio = 0.0  # of the largest confident candidate
        self._candidates_by_rotation: dict[int, Detections] = {}

    def find_faces(self) -> list[Face]:
        faces, rotation = self._detect_at_best_rotation()
        if not faces and self._seek_small_faces:
            faces = self._add_small_faces(faces, rotation)
        if faces and self._has_room_for_another_head(faces):
            faces = self._add_rotated_heads(faces, rotation, with_scans=True)
        return self._build_faces(faces)

    def find_large_faces(self) -> list[Face]:
        self._min_size_ratio = _MIN_RIVAL_SIZE_RATIO
        faces, rotation = self._detect_at_best_rotation()
        if faces:
            faces = self._add_rotated_heads(faces, rotation, with_scans=False)
        return self._build_faces(faces)

    def _build_faces(self, faces: Detections) -> list[Face]:
        limits = (self._photo.width, self._photo.height) * 2
        boxes = faces.boxes.round().clip(0, limits).astype(int).tolist()
        return [
            Face(Box(left, top, right - left, bottom - top), float(score), landmarks)
            for (left, top, right, bottom), score, landmarks in zip(
                boxes, faces.scores, faces.landmarks.astype(np.float32), strict=True
            )
            if right > left and bottom > top
        ]

    def _detect_at_best_rotation(self) -> tuple[Detections, int]:
        """Detect upright faces, and try the other rotations only if their score is low."""
        best = upright = self._detect_at_rotation(0)
        reference = _get_reference_detection(upright, 0)
        best_score, best_rotation = reference.best_score, 0
        has_reference = best_score >= self._thresholds.face
        for rotation in _FALLBACK_ROTATIONS:
            if best_score >= self._thresholds.skip_rotations:
                break
            if has_reference and not self._is_rotation_plausible(reference, rotation):
                continue
            detections = self._detect_at_rotation(rotation)
            # Extra rotations add false positives, so require a higher score without other evidence.
            has_evidence = upright or self._get_large_face_mask(detections).any()
            threshold = self._thresholds.face if has_evidence else self._thresholds.skip_rotations
            score = _get_reference_detection(detections, rotation).best_score
            if score > max(best_score, threshold):
                best, best_score, best_rotation = detections, score, rotation
        return best, best_rotation

    def _is_rotation_plausible(self, face: Detections, rotation: int) -> bool:
        """Test `rotation` on a crop of `face`, which is much cheaper than a full-image pass."""
        rotated = self._refiner.detect_in_crop(face, rotation * geometry.RIGHT_ANGLE)
        return rotated.best_score > self._thresholds.face

    def _detect_at_rotation(self, rotation: int) -> Detections:
        candidates = self._scanner.find_candidates(rotation)
        if self._min_size_ratio:
            largest = candidates.widths[candidates.scores >= self._thresholds.face].max(initial=0)
            candidates = candidates[candidates.widths >= self._min_size_ratio * largest]
        self._candidates_by_rotation[rotation] = candidates
        if not self._seek_small_faces:
            return self._confirm_candidates(candidates)
        is_small = candidates.widths < self._scanner.min_face_size
        small_candidates = self._rescan_small_candidates(candidates[is_small], rotation)
        faces = self._confirm_candidates(
            Detections.concatenate([candidates[~is_small], small_candidates])
        )
        if (faces.widths < _SCAN_SIZE_TOLERANCE * self._scanner.min_face_size).any():
            return self._add_small_faces(faces, rotation)
        return faces

    def _rescan_small_candidates(self, candidates: Detections, rotation: int) -> Detections:
        """A face that is too small for the coarse scan usually leaves a weak candidate."""
        megapixels = self._photo.width * self._photo.height / 1e6
        max_count = np.count_nonzero(candidates.scores >= self._thresholds.candidate) + round(
            megapixels * _WEAK_CANDIDATES_PER_MEGAPIXEL
        )
        regions = candidates[np.argsort(-candidates.scores)[:max_count]]
        return rescan_regions(self._detector, self._photo, regions, rotation)

    def _add_small_faces(self, faces: Detections, rotation: int) -> Detections:
        pixels = self._photo.render_detection_image(FINE_DETECTION_SCALE)
        scanner = ImageScanner(self._detector, self._photo, pixels, _FINE_FACE_SIZE)
        candidates = scanner.find_candidates(rotation)
        new_indices = np.flatnonzero(~find_nested(candidates, faces).any(axis=1))
        new_faces = self._confirm_candidates(candidates[new_indices])
        return suppress_nested(Detections.concatenate([faces, new_faces]))

    def _confirm_candidates(self, candidates: Detections) -> Detections:
        skip_score = self._thresholds.skip_refinement if self._scanner.scale == 1 else math.inf
        detections = Detections.concatenate(
            [
                face if face.best_score >= skip_score else self._refiner.refine_candidate(face)
                for face in candidates[candidates.scores >= self._thresholds.candidate]
            ]
        )
        is_large = self._get_large_face_mask(detections)
        min_scores = np.where(is_large, self._thresholds.large_face, self._thresholds.face)
        return suppress_nested(detections[detections.scores >= min_scores])

    def _has_room_for_another_head(self, faces: Detections) -> bool:
        """Return False for a close-up, in which no margin is as wide as any face."""
        boxes = faces.boxes
        margins = np.hstack([boxes[:, :2], (self._photo.width, self._photo.height) - boxes[:, 2:]])
        return bool((margins.max(axis=1) > faces.widths).any())

    def _add_rotated_heads(
        self, faces: Detections, photo_rotation: int, with_scans: bool
    ) -> Detections:
        """Add the heads at another rotation than `faces`, and correct those that were misread."""
        low, high = np.multiply(_ROTATED_SIZE_RANGE, self._scanner.min_face_size)
        min_size = float(np.clip(_ROTATED_SIZE_RATIO * np.median(faces.widths), low, high))
        scans = []
        if with_scans:
            scanner = self._scanner.downscale(min_size)
            scans = [scanner.find_candidates((photo_rotation + step) % 4) for step in (1, 2, 3)]
        doubtful = self._list_doubtful_candidates(faces, photo_rotation)
        candidates = Detections.concatenate([*scans, *doubtful])
        # A weak candidate is worth a crop only if it is about as large as the upright faces.
        is_plausible = (
            candidates.widths >= max(min_size, _LARGE_HEAD_RATIO * self._scanner.min_face_size)
        ) & (candidates.widths <= _MAX_WEAK_SIZE_RATIO * faces.widths.max())
        min_scores = np.where(is_plausible, _MIN_WEAK_CANDIDATE_SCORE, _MIN_ROTATED_CANDIDATE_SCORE)
        candidates = candidates[candidates.scores >= min_scores]
        for candidate in suppress_nested(candidates):
            is_same_head = find_nested(candidate, faces)[0]
            rival_score = faces[is_same_head].best_score
            if rival_score >= self._thresholds.skip_rotations or (
                rival_score and candidate.best_score < self._thresholds.large_face
            ):
                continue
            head = self._refiner.search_roll(candidate)
            min_score = max(self._thresholds.rotated_face, rival_score + _REPLACEMENT_SCORE_MARGIN)
            if head.best_score >= min_score and _is_tilted(head, photo_rotation):
                faces = Detections.concatenate([faces[~is_same_head], head])
        return faces

    def _list_doubtful_candidates(self, faces: Detections, rotation: int) -> list[Detections]:
        """Return the coarse scan's candidates that are tilted, or large and yet rejected."""
        candidates = self._candidates_by_rotation[rotation]
        candidates = candidates[candidates.widths >= self._scanner.min_face_size]
        is_rejected = ~find_nested(candidates, faces).any(axis=1)
        is_rejected &= candidates.widths >= _LARGE_HEAD_RATIO * self._scanner.min_face_size
        return [
            candidate
            for candidate, is_doubtful in zip(candidates, is_rejected, strict=True)
            if is_doubtful or _is_tilted(candidate, rotation)
        ]

    def _get_large_face_mask(self, detections: Detections) -> Mask:
        """Flag large faces. They are rarely false positives, so their threshold is lower."""
        longer_sides = detections.sides.max(axis=1)
        return np.asarray(
            longer_sides > LARGE_FACE_RATIO * max(self._photo.width, self._photo.height)
        )


def _get_reference_detection(detections: Detections, rotation: int) -> Detections:
    """Return the upper-quartile detection among those whose landmarks have `rotation`, if any.

    The maximum is not robust: in a large group, some face scores high even upside down.
    """
    faces = [
        face for face in detections if geometry.compute_rotation(face.landmarks[0]) == rotation
    ]
    faces.sort(key=lambda face: face.best_score, reverse=True)
    return faces[len(faces) // 4] if faces else detections[:0]


def _is_tilted(face: Detections, photo_rotation: int) -> bool:
    roll = geometry.compute_roll(face.landmarks[0]) - photo_rotation * geometry.RIGHT_ANGLE
    return abs(math.remainder(roll, math.tau)) > _MIN_TILT
