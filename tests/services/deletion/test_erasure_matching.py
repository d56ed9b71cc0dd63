import numpy as np
import pytest

from facesearch.core.basis import normalize_rows
from harness.serving import assert_status, get_face_ids
from harness.synthetic import generate_faces


@pytest.mark.parametrize("backend", [None])
def test_weak_matches_are_listed_for_review_and_not_erased(vector_collection):
    genuine = generate_faces(1, 30, seed=1)[0]
    centre = normalize_rows(genuine.mean(axis=0, keepdims=True))[0]
    others = generate_faces(8, 1, seed=2)[0]
    orthogonal = normalize_rows(others - np.outer(others @ centre, centre))
    cosines = np.linspace(0.32, 0.4, len(others), dtype="f")[:, None]
    lookalikes = cosines * centre + np.sqrt(1 - cosines**2) * orthogonal
    faces = np.concatenate([genuine, lookalikes, generate_faces(100, 4)[0]])
    face_ids = vector_collection.add_vectors(faces)
    match_ids = set(get_face_ids(vector_collection.search_by_photos(face_ids=face_ids[:1], k=100)))
    weak_ids = match_ids - set(face_ids[:30])
    assert weak_ids

    form = {"dry_run": True, "face_ids": face_ids[:1]}
    plan = assert_status(vector_collection.post("/erasures", data=form))
    assert sorted(plan["face_ids"]) == face_ids[:30]
    assert weak_ids <= {face["id"] for face in plan["near_misses"]}
