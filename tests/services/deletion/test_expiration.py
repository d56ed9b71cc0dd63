"""Scheduled deletions, run by the service's own background threads against an injected clock."""

import logging
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from facesearch.services.deletion.trusted_clock import ExpirationSchedule, advance_clock_state
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.repositories.clock_state import ClockState
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    make_auth_headers,
    open_api,
    wait_until,
)

YEAR = timedelta(days=365)
MONTH = timedelta(days=30)


class OffsetClock:
    def __init__(self):
        self.offset = timedelta()
        self._reads = threading.Semaphore(0)

    def read_time(self):
        if threading.current_thread().name == "cleanup":
            self._reads.release()
        return datetime.now(UTC) + self.offset

    def make_schedule(self, confirmation_seconds=900):
        return ExpirationSchedule(self.read_time, 0.01, confirmation_seconds)

    def wait_for_scheduled_runs(self):
        """Each pass of the schedule reads the clock three times, so this spans two passes."""
        self._reads = threading.Semaphore(0)
        for _ in range(7):
            assert self._reads.acquire(timeout=30)


@pytest.fixture
def clock():
    return OffsetClock()


def format_time_after(**duration):
    return (datetime.now(UTC) + timedelta(**duration)).isoformat()


def create_expiring_data(api, photos_by_person):
    CollectionApi.create(api, "retained", retention_days=7).add_photos(photos_by_person[0][:1])
    CollectionApi.create(api, "event", expires_at=format_time_after(days=7))


def assert_nothing_deleted(api):
    assert assert_status(CollectionApi(api, "retained").get())["image_count"] == 1
    assert_status(CollectionApi(api, "event").get())


def test_a_clock_jump_deletes_nothing(settings, packs, photos_by_person, clock, caplog):
    with open_api(settings, packs, clock.make_schedule()) as api:
        create_expiring_data(api, photos_by_person)
        uncommitted_key = generate_blob_key(1)
        api.container.blobs.put({uncommitted_key: b"an upload in progress"})
        clock.offset = YEAR
        clock.wait_for_scheduled_runs()
        assert_nothing_deleted(api)
        assert api.container.blobs.get(uncommitted_key)
        assert "ahead of the trusted time" in caplog.text

    with open_api(settings, packs, clock.make_schedule()) as api:
        api.container.blobs.put(
            {(uncommitted_key := generate_blob_key(1)): b"an upload in progress"}
        )
        clock.wait_for_scheduled_runs()
        assert_nothing_deleted(api)
        assert api.container.blobs.get(uncommitted_key)


def test_a_wrong_clock_at_the_first_start_after_an_upgrade_deletes_nothing(
    settings, packs, photos_by_person, clock
):
    with open_api(settings, packs) as api:
        create_expiring_data(api, photos_by_person)
    with api.container.database.begin_write() as connection:
        connection.exec_driver_sql("UPDATE installation SET trusted_time = NULL")
    api.container.database.close()
    clock.offset = YEAR
    with open_api(settings, packs, clock.make_schedule()) as api:
        clock.wait_for_scheduled_runs()
        assert_nothing_deleted(api)


def test_deletions_catch_up_after_a_month_of_downtime(
    settings, packs, photos_by_person, clock, caplog
):
    caplog.set_level(logging.INFO, "facesearch")
    with open_api(settings, packs) as api:
        create_expiring_data(api, photos_by_person)
        CollectionApi.create(api, "recent", retention_days=60).add_photos(photos_by_person[0][:1])
    clock.offset = MONTH
    with open_api(settings, packs, clock.make_schedule(confirmation_seconds=1)) as api:
        api.container.blobs.put({generate_blob_key(1): b"an upload that timed out"})
        wait_until(lambda: CollectionApi(api, "event").get().status_code == 404)
        wait_until(lambda: assert_status(CollectionApi(api, "retained").get())["image_count"] == 0)
        assert assert_status(CollectionApi(api, "recent").get())["image_count"] == 1
        wait_until(lambda: len(list(api.container.blobs.list())) == 2)
    assert "Deleted 1 photos and 0 vectors from collection retained" in caplog.text
    assert "Deleted collection event (actor: expires_at)" in caplog.text
    assert "Deleting 1 files of uploads" in caplog.text


@pytest.mark.parametrize("backend", [None])
def test_data_that_expired_during_downtime_is_not_served(settings, packs, photos_by_person, clock):
    with open_api(settings, packs) as api:
        create_expiring_data(api, photos_by_person)
        CollectionApi(api, "event").create_classifier(photos_by_person[0][1:2])
        for name, days in (("recent", 60), ("just-due", 30 - 0.01)):
            CollectionApi.create(api, name, retention_days=days).add_vectors(np.ones((1, 128)))
        key = assert_status(api.post("/v1/keys", json={"scope": "search"}), 201)["key"]
        headers = make_auth_headers(key)
        (image,) = CollectionApi(api, "retained").get("/images", headers=headers).json()["images"]
        links = [image["image_url"], image["preview_url"], image["faces"][0]["thumbnail_url"]]
        examples = CollectionApi(api, "event").get("/classifiers/1/examples", headers=headers)
        links.append(examples.json()["examples"][0]["thumbnail_url"])
    clock.offset = MONTH
    with open_api(settings, packs, clock.make_schedule()) as api:
        event, retained = CollectionApi(api, "event"), CollectionApi(api, "retained")
        for response in [
            event.post("/search/by-model", json={"classifier_id": 1}, headers=headers),
            retained.get("/images", headers=headers),
            api.post("/pictures/zip", data={"url": links[0]}),
            *map(api.get, links),
        ]:
            assert_error_response(response, 503, "expiration_pending")
        for name in ("recent", "just-due"):
            assert_status(CollectionApi(api, name).get("/faces", headers=headers))
        assert_nothing_deleted(api)

        assert_status(event.patch(json={"expires_at": None}))
        assert_status(event.get("/classifiers", headers=headers))
        clock.offset = timedelta()
        assert [api.get(link).status_code for link in links] == [200] * 4


def simulate_trusted_offset(offsets):
    """Return the trusted time's offset, given the system clock's offset every 5 seconds."""
    real_time = datetime(2030, 1, 1, tzinfo=UTC)
    state = ClockState(real_time, real_time, 0.0)
    for offset in offsets:
        real_time += timedelta(seconds=5)
        state = advance_clock_state(state, real_time + offset, 5, confirmation_seconds=900)
    return state.trusted_time - real_time


@pytest.mark.parametrize(
    ("offsets", "expected_offset"),
    [
        ([YEAR] * 179, timedelta()),
        ([YEAR] * 181, YEAR),
        ([YEAR] * 179 + [timedelta()] + [YEAR] * 179, timedelta()),
        ([MONTH] * 179 + [YEAR] * 10, MONTH),
        ([-YEAR], -YEAR),
        ([-YEAR] + [timedelta()] * 181, timedelta()),
    ],
)
def test_only_an_uninterrupted_jump_is_confirmed(offsets, expected_offset):
    assert simulate_trusted_offset(offsets) == expected_offset


def test_expires_at_deletes_the_whole_collection(settings, packs, photos_by_person, clock):
    with open_api(settings, packs, clock.make_schedule()) as api:
        event = CollectionApi.create(api, "event")
        event.add_photos(photos_by_person[0][:1])
        event.create_classifier(photos_by_person[0][1:2])
        key_fields = {"name": "guest", "scope": "search", "collections": ["event"]}
        key = assert_status(api.post("/v1/keys", json=key_fields), 201)["key"]
        assert_status(event.patch(json={"expires_at": format_time_after(seconds=2)}))
        wait_until(lambda: event.get().status_code == 404)
        wait_until(lambda: not list(api.container.blobs.list()))
        entry = assert_status(api.get("/v1/audit"))["entries"][-1]
        assert (entry["action"], entry["key_name"]) == ("delete_collection", "expires_at")
        response = CollectionApi.create(api, "event").get(headers=make_auth_headers(key))
        assert_error_response(response, 403, "collection_not_allowed")


def test_expires_at_is_changed_and_cleared(api):
    event = CollectionApi.create(api, "event", expires_at="2099-06-01T02:00:00+02:00")
    assert (
        assert_status(event.patch(json={"retention_days": 1}))["expires_at"]
        == "2099-06-01T00:00:00Z"
    )
    stale_state = api.container.registry.get_state("event")
    assert assert_status(event.patch(json={"expires_at": None}))["expires_at"] is None
    api.container.deletion.delete_expired_collection(stale_state, datetime(2100, 1, 1, tzinfo=UTC))
    assert_status(event.get())


@pytest.mark.parametrize("backend", [None])
def test_an_invalid_expires_at_is_refused(api):
    event = CollectionApi.create(api, "event")
    for value, cause in [
        ("2020-01-01T00:00:00Z", "in the past"),
        (30, "in the past"),
        ("2099-01-01", "no UTC offset"),
        ("9999-12-31T23:00:00-05:00", "year 9999"),
    ]:
        created = api.post("/v1/collections", json={"name": "other", "expires_at": value})
        for response in (created, event.patch(json={"expires_at": value})):
            assert cause in assert_error_response(response, 422, "invalid_request")["detail"]
    assert assert_status(event.get())["expires_at"] is None
