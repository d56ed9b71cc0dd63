import pytest

from facesearch.evaluation.dataset import Dataset
from harness.synthetic import generate_faces


@pytest.fixture
def dataset():
    """Return 12 people, `p0` to `p11`, with 6 faces each and LFW-style file names."""
    features, labels = generate_faces(12, 6, dimension=64)
    files = [f"p{label}/p{label}_{row % 6 + 1:04}.jpg" for row, label in enumerate(labels)]
    skipped = {"p0/p0_0007.jpg": "No face was found."}
    return Dataset(files, [f"p{label}" for label in range(12)], labels, features, None, skipped)
