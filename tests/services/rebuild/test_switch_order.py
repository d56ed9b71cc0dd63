"""A collection's switches apply in submission order, however many threads run jobs."""

import threading

import pytest

from facesearch.services.rebuild.index_switch import IndexSwitchService
from harness.serving import CollectionApi, assert_status, open_api, wait_for_job, wait_until


@pytest.fixture
def build_gate(monkeypatch):
    """Yield an event that blocks each build of a coarse-to-fine index until it is set."""
    gate, build = threading.Event(), IndexSwitchService.build_state

    def build_after_gate(service, state, generation, index_options=None):
        if index_options == {"kind": "coarse-to-fine"}:
            assert gate.wait(60)
        return build(service, state, generation, index_options)

    monkeypatch.setattr(IndexSwitchService, "build_state", build_after_gate)
    yield gate
    gate.set()


def get_job_state(api, response):
    return assert_status(api.get(f"/v1/jobs/{response.json()['id']}"))["state"]


def assert_switches_apply_in_order(api, collection, build_gate):
    first = collection.put("/index", json={"kind": "coarse-to-fine"})
    second = collection.put("/index", json={"kind": "scan"})
    other = CollectionApi.create(api, "other", dimension=8)
    wait_for_job(api, other.put("/index", json={"kind": "scan"}))
    assert get_job_state(api, second) == "queued"
    build_gate.set()
    wait_for_job(api, first)
    wait_for_job(api, second)
    assert assert_status(collection.get())["index"]["kind"] == "scan"


def test_a_later_switch_waits_without_blocking_other_collections(
    api, vector_collection, build_gate
):
    assert_switches_apply_in_order(api, vector_collection, build_gate)


@pytest.mark.parametrize("backend", ["postgres"], indirect=True)
def test_the_order_holds_across_replicas(
    api, vector_collection, settings, packs, build_gate, tmp_path
):
    overrides = {"data_dir": tmp_path / "replica", "storage_url": settings.storage}
    with open_api(settings.model_copy(update=overrides), packs):
        assert_switches_apply_in_order(api, vector_collection, build_gate)


def test_a_cancelled_switch_releases_the_next(api, vector_collection, build_gate):
    first = vector_collection.put("/index", json={"kind": "coarse-to-fine"})
    second = vector_collection.put("/index", json={"kind": "scan"})
    wait_until(lambda: get_job_state(api, first) == "running")
    assert_status(api.delete(f"/v1/jobs/{first.json()['id']}"))
    build_gate.set()
    wait_for_job(api, second)
    assert assert_status(vector_collection.get())["index"]["kind"] == "scan"


@pytest.mark.parametrize("backend", [None])
def test_an_omitted_field_keeps_the_value_set_by_an_earlier_job(api, album, build_gate):
    album.put("/index", json={"kind": "coarse-to-fine"})
    first = album.post("/encodings", json={"recipe": "pixels"})
    second = album.post("/encodings", json={"pack": "default"})
    build_gate.set()
    wait_for_job(api, first)
    assert wait_for_job(api, second)["result"]["recipe"] == "pixels"
