from concurrent.futures import ThreadPoolExecutor

import pytest

from facesearch.errors import NotFoundError
from harness.serving import CollectionApi, assert_status
from harness.synthetic import generate_faces


def test_concurrent_writes_succeed_while_uploads_change_the_pool(api):
    collection = CollectionApi.create(api, dimension=16)
    features, _ = generate_faces(60, 1, dimension=16)

    def add_label_and_search(row):
        (face_id,) = collection.add_vectors(features[row] * (1 + row))
        assert_status(collection.patch(f"/faces/{face_id}", json={"label": "ann"}))
        collection.search_by_model(collection.create_classifier(face_ids=face_id)["id"])
        if row % 2:
            assert_status(collection.delete(f"/faces/{face_id}"), 204)

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(add_label_and_search, range(18)))
    assert assert_status(collection.get())["face_count"] == 9
    assert len(assert_status(collection.get("/classifiers"))["classifiers"]) == 19  # with "ann"


def test_stale_write_does_not_reach_a_recreated_collection(api, monkeypatch):
    CollectionApi.create(api, dimension=16)
    stale_state = api.container.registry.get_state("people")
    assert_status(CollectionApi(api).delete(), 204)
    successor = CollectionApi.create(api, dimension=16)
    with monkeypatch.context() as patch, pytest.raises(NotFoundError):
        patch.setattr(api.container.registry, "get_state_without_index", lambda _: stale_state)
        api.container.collections.update_collection("people", {"retention_days": 1})
    assert assert_status(successor.get())["retention_days"] is None
