import threading

import numpy as np

from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    get_face_ids,
    wait_for_job,
)
from harness.synthetic import generate_faces


def test_pool_switch_preserves_concurrent_searches_and_can_be_reverted(api):
    collection = CollectionApi.create(api, dimension=128)
    features, person_indices = generate_faces(20, 8)
    face_ids = collection.add_vectors(features, labels=np.char.add("p", person_indices.astype(str)))
    classifier = collection.create_classifier(face_ids=face_ids[:3])
    original_model = assert_status(collection.get(f"/classifiers/{classifier['id']}?weights=true"))
    responses, stop_requested = [], threading.Event()

    def search_until_stopped():
        while not stop_requested.wait(0.02):
            responses.append(
                collection.post("/search/by-model", json={"classifier_id": classifier["id"]})
            )

    search_thread = threading.Thread(target=search_until_stopped)
    search_thread.start()
    try:
        result = wait_for_job(api, collection.post("/pools", json={"force": True, "stumps": 900}))[
            "result"
        ]
    finally:
        stop_requested.set()
        search_thread.join()
    assert {
        frozenset(get_face_ids(assert_status(response)["results"])) for response in responses
    } == {frozenset(face_ids[:8])}

    assert (
        assert_status(collection.get())["pool_id"] == result["pool_id"] != original_model["pool_id"]
    )
    assert (
        assert_status(collection.get(f"/classifiers/{classifier['id']}"))["pool_id"]
        == result["pool_id"]
    )
    assert len(result["classifier_ids"]) == 20
    joint_classifier = assert_status(collection.get(f"/classifiers/{result['classifier_ids'][5]}"))
    assert [hit["label"] for hit in collection.search_by_model(joint_classifier["id"])] == [
        joint_classifier["name"]
    ] * 8
    stale_model = {name: original_model[name] for name in ("weights", "bias", "pool_id")}
    assert_error_response(
        collection.post("/search/by-model", json=stale_model), 409, "pool_mismatch"
    )

    assert [pool["current"] for pool in assert_status(collection.get("/pools"))["pools"]] == [
        False,
        True,
    ]
    wait_for_job(api, collection.post(f"/pools/{original_model['pool_id']}/restore"))
    assert (
        assert_status(collection.get(f"/classifiers/{classifier['id']}?weights=true"))
        == original_model
    )
    assert len(collection.search_by_model(joint_classifier["id"])) == 8


def test_less_accurate_pool_is_rejected(api, vector_collection):
    pool_id = assert_status(vector_collection.get())["pool_id"]
    result = wait_for_job(api, vector_collection.post("/pools", json={"stumps": 15}))["result"]
    assert result["candidate_map"] < result["current_map"]
    assert (result["switched"], assert_status(vector_collection.get())["pool_id"]) == (
        False,
        pool_id,
    )


def test_too_few_labels_are_rejected_at_submission(album):
    assert_error_response(album.post("/pools"), 422, "too_few_labels")
    assert_error_response(album.post("/encodings", json={"recipe": "fused"}), 422, "too_few_labels")


def test_pool_learning_drops_relabelled_example(api):
    collection = CollectionApi.create(api, dimension=128)
    features, person_indices = generate_faces(10, 5)
    face_ids = collection.add_vectors(features, labels=np.char.add("p", person_indices.astype(str)))

    def learn_pool_and_list_p0_examples():
        wait_for_job(api, collection.post("/pools", json={"force": True, "stumps": 200}))
        classifiers = assert_status(collection.get("/classifiers"))["classifiers"]
        (classifier,) = [item for item in classifiers if item["name"] == "p0"]
        return sorted(example["face_id"] for example in classifier["examples"])

    assert learn_pool_and_list_p0_examples() == face_ids[:5]
    assert_status(collection.patch(f"/faces/{face_ids[0]}", json={"label": "p1"}))
    assert learn_pool_and_list_p0_examples() == face_ids[1:5]
