"""Tests of the behaviour that is specific to index kind `milvus`."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from facesearch.errors import SetupError, UnavailableError
from facesearch.index.milvus.collection import MilvusCollection, MilvusTarget
from facesearch.index.options import IndexOptions
from facesearch.index.snapshot import read_snapshot, write_snapshot
from tests.index.conftest import run_milvus_server
from tests.index.faces import Faces

OPTIONS = IndexOptions("milvus")


@pytest.fixture(scope="module")
def faces():
    return Faces.generate(60)


@pytest.fixture
def target(milvus_uri, request):
    return MilvusTarget(milvus_uri, None, request.node.name)


def list_milvus_ids(index):
    return sorted(np.concatenate(list(index.main_segment.searcher.collection.iter_id_pages())))


def test_replicas_share_a_collection_but_search_their_own_version(faces, target):
    first, second = (
        faces[:100].build_index(OPTIONS, target),
        faces[:200].build_index(OPTIONS, target),
    )
    assert list_milvus_ids(first) == faces.ids[:200].tolist()
    classifier = faces.fit_classifier([150])
    assert np.array_equal(
        faces.search_index(first, classifier, 20), faces[:100].find_top_k(classifier, 20)
    )
    first = faces[100:200].add_to(first).compact()
    for index in first, second:
        assert np.array_equal(
            faces.search_index(index, classifier, 20), faces[:200].find_top_k(classifier, 20)
        )
    assert list_milvus_ids(first) == faces.ids[:200].tolist()


def test_removed_faces_are_deleted_from_milvus(faces, target):
    replica = faces[:100].build_index(OPTIONS, target)
    faces[100:110].add_to(replica).compact()
    # This replica had faces 100 to 109 only in its tail, so it never wrote them to Milvus.
    replica = faces[95:110].remove_from(faces[100:110].add_to(replica)).compact()
    assert list_milvus_ids(replica) == faces.ids[:95].tolist()
    assert list_milvus_ids(faces[10:95].build_index(OPTIONS, target)) == faces.ids[10:95].tolist()


def test_search_exceeding_max_results_is_batched(faces, target):
    target = replace(target, max_results=70)
    index, classifier = faces.build_index(OPTIONS, target), faces.fit_classifier([0])
    assert np.array_equal(
        faces.search_index(index, classifier, 100), faces.find_top_k(classifier, 100)
    )
    assert list_milvus_ids(index) == faces.ids.tolist()


def test_scores_of_flushed_vectors_are_within_error_bound(faces, target):
    index, classifier = faces.build_index(OPTIONS, target), faces.fit_classifier([0])
    client, name = index.main_segment.searcher.collection.client, index.describe()["milvus_name"]
    client.flush(name)
    client.release_collection(name)
    client.load_collection(name)
    ids, scores, error_bound, _ = index.search(classifier, 300)
    assert len(ids) == 300
    assert np.abs(scores - faces.score_exactly(classifier, ids)).max() <= error_bound


def test_snapshot_of_dropped_collection_is_ignored(faces, target, tmp_path):
    index = faces.build_index(OPTIONS, target)
    write_snapshot(tmp_path / "index", index, {})
    index.drop()
    index.drop()
    assert read_snapshot(tmp_path / "index", faces.pool, OPTIONS, target) is None


def test_outage_raises_unavailable_until_server_restarts(faces, tmp_path):
    classifier = faces.fit_classifier([0])
    with run_milvus_server(tmp_path) as port:
        index = faces[:200].build_index(
            OPTIONS, MilvusTarget(f"http://127.0.0.1:{port}", None, "a")
        )
    index = faces[200:].add_to(index)
    with pytest.raises(UnavailableError):
        index.search(classifier, 5)
    with pytest.raises(UnavailableError):
        index.compact()
    with run_milvus_server(tmp_path, port):
        time.sleep(1.5)  # gRPC waits 1 second between reconnection attempts
        assert np.array_equal(
            faces.search_index(index, classifier, 5), faces.find_top_k(classifier, 5)
        )


def test_missing_uri_raises_setup_error(faces):
    with pytest.raises(SetupError, match="FACESEARCH_MILVUS_URI"):
        faces.build_index(OPTIONS)


def test_only_one_thread_retries_during_outage():
    call_started, call_may_fail = threading.Event(), threading.Event()

    def block_then_fail(*_, **__):
        call_started.set()
        call_may_fail.wait(30)
        raise pytest.importorskip("pymilvus").MilvusException

    collection = MilvusCollection(MilvusTarget("mock server", None, "a"), 8)
    collection.client = SimpleNamespace(has_collection=block_then_fail)
    call_may_fail.set()
    with pytest.raises(UnavailableError):
        collection.exists()
    call_started.clear(), call_may_fail.clear()
    with ThreadPoolExecutor() as executor:
        retry = executor.submit(collection.exists)
        call_started.wait(30), call_started.clear()
        with pytest.raises(UnavailableError):
            collection.exists()
        assert not call_started.is_set()
        call_may_fail.set()
    assert isinstance(retry.exception(), UnavailableError)


def test_collection_name_is_stable():
    """Existing Milvus collections and snapshots are found by this name."""
    collection = MilvusCollection(MilvusTarget("mock server", None, "a-b"), 8)
    assert collection.name == "facesearch_a_b_d44362d6_8"
