"""The Idempotency-Key header of vector uploads."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from facesearch.store.db.columns import get_utc_now
from facesearch.store.repositories import idempotency
from harness.serving import CollectionApi, assert_error_response, assert_status, make_npz
from harness.synthetic import generate_faces

FEATURES = generate_faces(5, 2, dimension=16)[0]


@pytest.fixture
def collection(api):
    return CollectionApi.create(api, dimension=16)


def upload_vectors(collection, key, features=FEATURES):
    file = {"file": make_npz(features=features)}
    return collection.post("/vectors", files=file, headers={"Idempotency-Key": key})


def count_faces(collection):
    return assert_status(collection.get())["face_count"]


def test_concurrent_retries_add_the_rows_once(collection):
    with ThreadPoolExecutor(6) as executor:
        responses = list(executor.map(upload_vectors, [collection] * 6, ["first"] * 6))
    assert [assert_status(response)["face_ids"] for response in responses] == [
        list(range(1, 11))
    ] * 6
    assert count_faces(collection) == 10


def test_a_key_applies_to_one_file_in_one_collection(api, collection):
    assert_status(upload_vectors(collection, "first"))
    assert_error_response(
        upload_vectors(collection, "first", FEATURES[:3]), 422, "idempotency_key_reused"
    )
    assert_status(upload_vectors(collection, "second"))
    assert count_faces(collection) == 20
    other_collection = CollectionApi.create(api, "other", dimension=16)
    assert_status(upload_vectors(other_collection, "first"))
    assert count_faces(other_collection) == 10


def test_the_rows_and_the_record_commit_together(collection, monkeypatch):
    def raise_error(*_):
        raise RuntimeError

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(idempotency, "insert_record", raise_error)
        upload_vectors(collection, "first")
    assert assert_status(collection.get("/faces"))["faces"] == []
    assert_status(upload_vectors(collection, "first"))
    assert count_faces(collection) == 10


def test_a_record_expires_after_24_hours(api, collection, monkeypatch):
    assert_status(upload_vectors(collection, "first"))
    for hours, face_count in [(23, 10), (25, 20)]:
        monkeypatch.setattr(
            idempotency, "get_utc_now", lambda hours=hours: get_utc_now() + timedelta(hours=hours)
        )
        api.container.vectors.delete_expired_idempotency_records()
        assert_status(upload_vectors(collection, "first"))
        assert count_faces(collection) == face_count


def test_invalid_key_is_rejected(collection):
    for key in ("", "x" * 256, b"\xff"):
        assert (
            "Idempotency-Key"
            in assert_error_response(upload_vectors(collection, key), 422, "invalid_request")[
                "detail"
            ]
        )
    query_parameter_response = collection.post(
        "/vectors?Idempotency-Key=a", files={"file": make_npz(features=FEATURES)}
    )
    assert_error_response(query_parameter_response, 422, "invalid_request")
    assert count_faces(collection) == 0
