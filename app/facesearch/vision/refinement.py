"""Confirms a detector's candidates, and locates their landmarks, on crops of the full photo."""

import math

import numpy as np

from facesearch.vision import geometry
from facesearch.vision.detector import Detections, Detector
from facesearch.vision.photo import Photo

# Refinement stops after this many passes, or once the roll changes by less than the tolerance.
_MAX_PASSES = 4
_ROLL_TOLERANCE = math.radians(5)
# A detector can take a head that is tilted by these angles for a poor upright one.
_ROLL_OFFSETS = np.radians([45, -45, 90, -90, 135, -135, 180]).tolist()
_NEAR_OFFSET = math.radians(60)  # Larger offsets are tried only if a smaller one found a face.


class Refiner:
    """Each method takes one detection, and returns at most one. Both are in photo coordinates."""

    def __init__(self, detector: Detector, photo: Photo) -> None:
        self._detector = detector
        self._photo = photo

    def refine_candidate(self, candidate: Detections) -> Detections:
        """Detect `candidate` again in an upright crop, which gives more accurate landmarks."""
        refined = self._follow_roll(candidate, geometry.compute_roll(candidate.landmarks[0]))
        return Detections((refined.scores + candidate.scores) / 2, refined.points)

    def search_roll(self, candidate: Detections) -> Detections:
        """Refine a `candidate` whose roll may be far off. The score is the crop's alone."""
        thresholds = self._detector.thresholds
        roll = geometry.compute_roll(candidate.landmarks[0])
        best = self._follow_roll(candidate, roll)
        for offset in _ROLL_OFFSETS:
            is_hopeless = best.best_score < thresholds.large_face and abs(offset) > _NEAR_OFFSET
            if is_hopeless or best.best_score >= thresholds.skip_rotations:
                break
            head = self._follow_roll(candidate, roll + offset, min_score=best.best_score)
            best = head or best
        return best

    def detect_in_crop(self, face: Detections, angle: float) -> Detections:
        """Run the detector on a square around `face`, rotated clockwise by `angle` radians."""
        (left, top), (right, bottom) = face.points[0, :2].tolist()
        centre = (left + right) / 2, (top + bottom) / 2
        side = max(abs(right - left), abs(bottom - top), 1) * self._detector.crop_scale
        photo_to_crop = geometry.build_crop_matrix(centre, side, angle, self._detector.crop_size)
        crop = self._photo.render_crop(photo_to_crop, self._detector.crop_size, approximate=True)
        return self._detector.detect_in_crop(crop).apply_transform(np.linalg.inv(photo_to_crop))

    def _follow_roll(self, candidate: Detections, angle: float, min_score: float = 0) -> Detections:
        """Rotate the crop from `angle` until the face is upright. Give up at `min_score`."""
        for _ in range(_MAX_PASSES):  # Detectors underestimate the roll, so iterate.
            refined = self.detect_in_crop(candidate, angle)
            if refined.best_score <= min_score:
                return refined[:0]
            previous_angle, angle = angle, geometry.compute_roll(refined.landmarks[0])
            if abs(math.remainder(angle - previous_angle, math.tau)) < _ROLL_TOLERANCE:
                break
        refined.points[:, :2] = candidate.points[:, :2]  # Only the original box is axis-aligned.
        return refined
