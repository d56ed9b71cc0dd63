from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from facesearch.errors import SetupError
from facesearch.store.repositories import collections
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    get_face_ids,
    make_auth_headers,
    wait_for_job,
    wait_until,
)
from harness.synthetic import generate_faces
from tests.index.conftest import run_milvus_server


def list_indexed_face_ids(collection, face_id):
    return sorted(
        get_face_ids(collection.search_by_example(face_id=face_id, k=1000, matches_only=False))
    )


def test_photos_classifiers_and_deletes_are_visible_on_the_other_replica(
    start_replica, s3_url, photos_by_person
):
    first = CollectionApi.create(start_replica(storage_url=s3_url))
    second = CollectionApi(start_replica(storage_url=s3_url))
    images = first.add_photos(photos_by_person[0][:3] + photos_by_person[1][:2])
    assert second.client.get(images[0]["image_url"]).content == photos_by_person[0][0].read_bytes()

    classifier = second.create_classifier(photos_by_person[0][3:5])
    genuine_ids = sorted(image["faces"][0]["id"] for image in images[:3])
    assert sorted(get_face_ids(first.search_by_model(classifier["id"]))) == genuine_ids
    assert_status(second.delete(f"/images/{images[0]['id']}"), 204)
    assert sorted(get_face_ids(first.search_by_model(classifier["id"]))) == genuine_ids[1:]

    assert_status(second.delete(), 204)
    assert_error_response(first.get(), 404, "collection_not_found")
    assert list(first.client.container.blobs.list()) == []
    CollectionApi.create(second.client)
    assert assert_status(first.get())["face_count"] == 0


def test_concurrent_writes_are_visible_in_the_next_search_on_the_other_replica(start_replica):
    replicas = [start_replica(), start_replica()]
    names = ("first", "second")
    for name in names:
        CollectionApi.create(replicas[0], name, dimension=128)
    features = generate_faces(120, 2)[0].reshape(6, 8, 5, 128)

    def add_and_delete_faces(writer_index):
        remaining_ids = []
        for step, batch in enumerate(features[writer_index]):
            order = replicas if (step + writer_index // 2) % 2 else reversed(replicas)
            first, second = (CollectionApi(api, names[writer_index % 2]) for api in order)
            deleted_id, *added_ids = first.add_vectors(batch)
            assert {deleted_id, *added_ids} <= set(list_indexed_face_ids(second, added_ids[0]))
            assert_status(second.delete(f"/faces/{deleted_id}"), 204)
            assert deleted_id not in list_indexed_face_ids(first, added_ids[0])
            remaining_ids += added_ids
        return remaining_ids

    with ThreadPoolExecutor(len(features)) as executor:
        remaining_ids = list(executor.map(add_and_delete_faces, range(len(features))))
    for index, name in enumerate(names):
        expected = sorted(np.concatenate(remaining_ids[index::2]).tolist())
        for api in replicas:
            assert list_indexed_face_ids(CollectionApi(api, name), expected[0]) == expected
            assert assert_status(CollectionApi(api, name).get())["index"]["faces"] == len(expected)


def test_concurrent_uploads_of_the_same_photos_are_deduplicated(start_replica, photos_by_person):
    albums = [CollectionApi.create(start_replica()), CollectionApi(start_replica())]
    with ThreadPoolExecutor(2) as executor:
        replies = list(
            executor.map(lambda album: album.add_photos(photos_by_person[0][:4]), albums)
        )
    statuses = sorted(image["status"] for reply in replies for image in reply)
    assert statuses == ["added"] * 4 + ["duplicate"] * 4
    wait_until(lambda: len(list(albums[0].client.container.blobs.list())) == 8)


def test_key_revoked_on_one_replica_is_rejected_by_the_other(start_replica):
    first, second = start_replica(), start_replica()
    key = assert_status(first.post("/v1/keys", json={"name": "app", "scope": "search"}), 201)
    assert_status(second.get("/v1/collections", headers=make_auth_headers(key["key"])))
    assert_status(first.delete(f"/v1/keys/{key['id']}"), 204)
    assert_error_response(
        second.get("/v1/collections", headers=make_auth_headers(key["key"])), 401, "invalid_key"
    )


def test_replica_is_not_ready_while_loading_an_index(start_replica):
    first = CollectionApi.create(start_replica(), dimension=128)
    second = start_replica(job_threads=0)
    first.add_vectors(generate_faces(20, 2)[0])
    assert_status(CollectionApi(second).get())  # A small collection is loaded on first use.
    assert_status(second.get("/readyz"))
    with second.container.registry._locks[first.name]:
        wait_for_job(first.client, first.put("/index", json={"kind": "pca"}))
        assert_error_response(second.get("/readyz"), 503, "index_loading")
    wait_until(lambda: second.get("/readyz").is_success)
    assert assert_status(CollectionApi(second).get())["index"]["kind"] == "pca"


def test_write_commits_once_when_the_index_update_fails(api, monkeypatch):
    collection = CollectionApi.create(api, dimension=128)
    features, _ = generate_faces(20, 2)
    face_ids = collection.add_vectors(features[:30])
    with monkeypatch.context() as patch:
        read_change_log = Mock(side_effect=RuntimeError("simulated failure"))
        patch.setattr(collections, "get_change_since", read_change_log)
        face_ids += collection.add_vectors(features[30:])
    read_change_log.assert_called()
    assert list_indexed_face_ids(collection, face_ids[0]) == face_ids


def test_replica_with_unshared_storage_is_rejected(start_replica, photos_by_person):
    CollectionApi.create(start_replica()).add_photos(photos_by_person[0][:1])
    with pytest.raises(SetupError, match="FACESEARCH_STORAGE_URL"):
        start_replica(storage_url=None)


@pytest.fixture
def milvus_uri(tmp_path):
    with run_milvus_server(tmp_path / "milvus") as port:
        yield f"http://127.0.0.1:{port}"


def test_two_replicas_share_a_milvus_index(milvus_uri, start_replica):
    first = CollectionApi.create(start_replica(milvus_uri=milvus_uri), dimension=128)
    second = CollectionApi(start_replica(milvus_uri=milvus_uri))
    features, _ = generate_faces(100, 12)
    face_ids = first.add_vectors(features[:-12])
    wait_for_job(first.client, first.put("/index", json={"kind": "milvus"}))
    indexes = [assert_status(replica.get())["index"] for replica in (first, second)]
    assert indexes[0]["in_use"] == "milvus"
    assert indexes[0]["milvus_name"] == indexes[1]["milvus_name"]

    face_ids += second.add_vectors(features[-12:])
    assert_status(first.delete(f"/faces/{face_ids[1]}"), 204)
    recalls = []
    for face_id in (*face_ids[::60], face_ids[-1]):
        query = {"face_id": face_id, "k": 10, "matches_only": False}
        exact_ids = set(get_face_ids(first.search_by_example(**query, exhaustive=True)))
        for replica in (first, second):
            results = get_face_ids(replica.search_by_example(**query))
            assert face_ids[1] not in results
            recalls.append(len(exact_ids.intersection(results)) / 10)
    assert np.mean(recalls) >= 0.99

    assert_status(second.delete(), 204)
    pymilvus = pytest.importorskip("pymilvus")
    assert pymilvus.MilvusClient(milvus_uri).list_collections() == []


def test_milvus_outage_does_not_block_startup_or_other_collections(start_replica, tmp_path):
    with run_milvus_server(tmp_path / "milvus") as port:
        uri = f"http://127.0.0.1:{port}"
        api = start_replica(milvus_uri=uri)
        for name in ("remote", "local"):
            face_ids = CollectionApi.create(api, name, dimension=128).add_vectors(
                generate_faces(10, 3)[0]
            )
        wait_for_job(api, CollectionApi(api, "remote").put("/index", json={"kind": "milvus"}))
    restarted_api = start_replica(milvus_uri=uri)
    assert_status(restarted_api.get("/readyz"))
    assert len(CollectionApi(restarted_api, "local").search_by_example(face_id=face_ids[0])) == 3
    remote = CollectionApi(restarted_api, "remote")
    assert assert_status(remote.get())["face_count"] == 30
    response = remote.post("/search/by-example", data={"face_id": 1})
    assert_error_response(response, 503, "milvus_unavailable")
