import pytest

from harness.serving import (
    assert_error_response,
    assert_status,
    get_face_ids,
    wait_for_job,
)


@pytest.mark.parametrize("kind", ["scan", "coarse-to-fine", "pca"])
def test_index_kind_supports_search_filters_and_deletion(api, vector_collection, kind):
    classifier_id = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])[
        "id"
    ]
    expected_hits = vector_collection.search_by_model(classifier_id)
    wait_for_job(api, vector_collection.put("/index", json={"kind": kind}))
    assert assert_status(vector_collection.get())["index"]["in_use"] == kind
    assert vector_collection.search_by_model(classifier_id) == expected_hits
    filtered_hits = vector_collection.search_by_model(
        classifier_id, filter={"label": "p50"}, matches_only=False, k=12
    )
    assert len(filtered_hits) == 12
    assert_status(vector_collection.delete(f"/faces/{vector_collection.face_ids[7]}"), 204)
    assert set(get_face_ids(vector_collection.search_by_model(classifier_id))) == set(
        get_face_ids(expected_hits)
    ) - {vector_collection.face_ids[7]}


def test_milvus_index_requires_a_configured_server(vector_collection):
    assert_error_response(
        vector_collection.put("/index", json={"kind": "milvus"}), 422, "milvus_not_set"
    )
