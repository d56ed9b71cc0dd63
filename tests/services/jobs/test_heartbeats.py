"""Whether a job is requeued does not depend on the clock that wrote its heartbeat."""

from contextlib import closing
from datetime import timedelta
from threading import Event

import pytest

from facesearch.services.jobs.worker import JobWorker
from facesearch.services.periodic_tasks import TaskIntervals
from facesearch.store import schema
from facesearch.store.db.columns import get_utc_now
from facesearch.store.job_queue import JobQueue
from harness.serving import CollectionApi, assert_status, open_api

pytestmark = pytest.mark.parametrize("backend", [None])


@pytest.fixture
def settings(settings):
    return settings.model_copy(update={"job_threads": 0})


def simulate_job_on_other_replica(api, clock_offset_hours):
    """Create a running job with a heartbeat from a skewed clock. Return the job's URL."""
    response = CollectionApi.create(api, dimension=8).put("/index", json={"kind": "scan"})
    write_heartbeat(api, clock_offset_hours, state="running")
    return f"/v1/jobs/{assert_status(response, 202)['id']}"


def write_heartbeat(api, clock_offset_hours, **values):
    heartbeat_at = get_utc_now() + timedelta(hours=clock_offset_hours)
    with api.container.database.begin_write() as connection:
        connection.execute(schema.jobs.update().values(heartbeat_at=heartbeat_at, **values))


def get_job_state(api, job_url):
    return assert_status(api.get(job_url))["state"]


def test_heartbeat_in_the_past_does_not_requeue_a_job_before_the_timeout(settings, packs):
    with open_api(settings, packs, intervals=TaskIntervals(heartbeat_timeout_seconds=600)) as api:
        job_url = simulate_job_on_other_replica(api, clock_offset_hours=-1)
        for _ in range(2):
            api.container.job_worker.requeue_stale_jobs()
        assert get_job_state(api, job_url) == "running"


@pytest.mark.parametrize("clock_offset_hours", [-1, 1])
def test_job_is_requeued_only_after_its_heartbeat_stops(api, clock_offset_hours):
    database = api.container.database
    job_url = simulate_job_on_other_replica(api, clock_offset_hours)
    with closing(JobQueue(database)) as queue:
        worker = JobWorker(database, queue, {}, Event(), 0, heartbeat_timeout_seconds=0)
        for _ in range(3):
            write_heartbeat(api, clock_offset_hours)
            worker.requeue_stale_jobs()
            assert get_job_state(api, job_url) == "running"
        worker.requeue_stale_jobs()
    assert get_job_state(api, job_url) == "queued"


def test_restart_requeues_a_job_with_a_heartbeat_in_the_future(settings, packs):
    with open_api(settings, packs) as api:
        job_url = simulate_job_on_other_replica(api, clock_offset_hours=1)
    with open_api(settings, packs) as api:
        assert get_job_state(api, job_url) == "queued"
