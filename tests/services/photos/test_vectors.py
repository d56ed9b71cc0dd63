"""Uploading and exporting feature vectors."""

import io

import numpy as np
import pytest

from harness.serving import assert_error_response, assert_status, make_npz


def test_export_returns_the_uploaded_vectors(vector_collection):
    exported = np.load(io.BytesIO(vector_collection.get("/vectors").content))
    assert exported["face_ids"].tolist() == vector_collection.face_ids
    assert np.array_equal(exported["features"], vector_collection.features)
    assert exported["labels"][12] == "p1"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (make_npz(features=np.ones((2, 5))), "wrong_dimension"),
        (make_npz(features=np.full((2, 128), np.nan)), "not_finite"),
        (make_npz(features=np.ones((2, 128)), labels=np.array(["a"])), "bad_vectors"),
        (make_npz(features=np.ones((1, 128)), labels=np.array([{}], object)), "bad_vectors"),
        (make_npz(other=np.ones((2, 128))), "bad_vectors"),
        (make_npz(features=np.ones((2, 128)))[:300], "bad_vectors"),
        (b"", "bad_vectors"),
    ],
    ids=["dimension", "nan", "too few labels", "pickle", "no features", "truncated", "empty"],
)
def test_invalid_vector_file_adds_nothing(album, content, code):
    assert_error_response(album.post("/vectors", files={"file": ("v.npz", content)}), 422, code)
    assert assert_status(album.get())["face_count"] == 0
