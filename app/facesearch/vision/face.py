"""A detected face and its bounding box, in pixels of the upright, full-resolution photo."""

from dataclasses import dataclass

from facesearch.core.arrays import Floats

# A face is large if its box exceeds this fraction of the photo's longer side. A heuristic.
LARGE_FACE_RATIO = 0.35


@dataclass(frozen=True)
class Box:
    x: int
    y: int
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def centre(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    def compute_intersection_area(self, other: "Box") -> int:
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return max(width, 0) * max(height, 0)


@dataclass(frozen=True, eq=False)
class Face:
    box: Box
    confidence: float
    # (5, 2): left eye, right eye, nose, left and right mouth corner, as a viewer sees the face
    landmarks: Floats
