"""Runs queued jobs, and requeues the jobs of a worker that has crashed."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from facesearch.errors import FaceSearchError, UnavailableError
from facesearch.runtime.cpu import lower_thread_priority
from facesearch.runtime.timeout_tracker import TimeoutTracker
from facesearch.services.jobs.context import JobContext, JobStoppedError
from facesearch.store.db.database import Database
from facesearch.store.job_queue import JobQueue
from facesearch.store.repositories import jobs
from facesearch.store.repositories.jobs import Job, JobKind

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2
_MAX_CRASH_COUNT = 10  # A job fails after this many worker crashes with no progress between them.
_POLL_SECONDS = 0.5  # how often an idle thread checks for jobs that another process submitted
_STOP_TIMEOUT_SECONDS = 10


class JobWorker:
    """Runs each job with the handler of its kind, which must call `JobContext.finish_job`."""

    def __init__(
        self,
        database: Database,
        queue: JobQueue,
        handlers: Mapping[JobKind, Callable[[JobContext], None]],
        job_submitted: threading.Event,
        thread_count: int,
        heartbeat_timeout_seconds: float,
    ) -> None:
        self._database = database
        self._queue = queue
        self._handlers = handlers
        self._job_submitted = job_submitted
        self._stop_requested = threading.Event()
        self._running_jobs: dict[int, Job] = {}
        self._heartbeats = TimeoutTracker[tuple[int, datetime]](heartbeat_timeout_seconds)
        self._threads = [
            threading.Thread(target=self._poll_queue, name="job", daemon=True)
            for _ in range(thread_count)
        ]

    def start(self) -> None:
        if not self._database.is_shared:
            # Only the primary worker runs jobs, so their process has exited.
            self._recover_jobs(self._list_unfinished_jobs())
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop_requested.set()
        self._job_submitted.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(deadline - time.monotonic(), 0))

    def send_heartbeats(self) -> None:
        for job in list(self._running_jobs.values()):
            self._update_job(job)

    def requeue_stale_jobs(self) -> None:
        """Recover the jobs whose heartbeat this process has seen unchanged for the timeout.

        A heartbeat is never compared with the current time, since another host's clock wrote it.
        """
        jobs_by_heartbeat = {
            (job.id, job.heartbeat_at): job for job in self._list_unfinished_jobs()
        }
        expired = self._heartbeats.find_expired_keys(jobs_by_heartbeat)
        self._recover_jobs([jobs_by_heartbeat[heartbeat] for heartbeat in sorted(expired)])

    def _list_unfinished_jobs(self) -> list[Job]:
        with self._database.connect() as connection:
            return jobs.list_unfinished_jobs(connection)

    def _recover_jobs(self, stale_jobs: list[Job]) -> None:
        queued_ids = self._queue.list_queued_job_ids() if stale_jobs else set()
        for job in stale_jobs:
            if job.state == "queued" and job.id not in queued_ids:
                self._queue.enqueue_job(job.id)
            elif job.state == "running" and job.id not in self._running_jobs:
                self._requeue_job(job, crash_count=job.crash_count + 1)

    def _poll_queue(self) -> None:
        lower_thread_priority()
        while not self._stop_requested.is_set():
            try:
                self._job_submitted.clear()
                if (job_id := self._queue.dequeue_job()) is None:
                    self._job_submitted.wait(_POLL_SECONDS)
                else:
                    self._process_job(job_id)
            except UnavailableError as error:
                log.warning("Jobs were deferred: %s", error.detail)
                self._stop_requested.wait(HEARTBEAT_SECONDS)
            except Exception:
                log.exception("A worker failed between jobs")
                self._stop_requested.wait(HEARTBEAT_SECONDS)

    def _process_job(self, job_id: int) -> None:
        with self._database.connect() as connection:
            job = jobs.find_job(connection, job_id)
        if job is None:
            return
        is_switch = job.kind in jobs.SWITCH_KINDS
        if is_switch and job.state == "queued" and self._find_next_switch_id(job) != job.id:
            return  # It is enqueued again when the switch before it ends.
        if claimed_job := self._claim_job(job):
            self._run_job(claimed_job)
        if is_switch and (next_id := self._find_next_switch_id(job)) and next_id > job.id:
            self._queue.enqueue_job(next_id)

    def _find_next_switch_id(self, job: Job) -> int | None:
        with self._database.connect() as connection:
            return jobs.find_next_switch_id(connection, job.collection_id)

    def _claim_job(self, job: Job) -> Job | None:
        """Start a new attempt and return the job, or None if it cannot be run by this thread."""
        if job.state != "queued":
            return None
        if job.crash_count >= _MAX_CRASH_COUNT:
            detail = f"The job's worker crashed {job.crash_count} times. It may be out of memory."
            self._fail_job(job, "job_kills_worker", detail)
            return None
        is_claimed = self._update_job(job, state="running", attempt=job.attempt + 1)
        return job._replace(state="running", attempt=job.attempt + 1) if is_claimed else None

    def _run_job(self, job: Job) -> None:
        self._running_jobs[job.id] = job
        try:
            self._handlers[JobKind(job.kind)](JobContext(self._database, job, self._stop_requested))
        except JobStoppedError:
            self._requeue_job(job)
        except UnavailableError:
            self._requeue_job(job)
            raise
        except FaceSearchError as error:
            self._fail_job(job, error.code, error.detail)
        except Exception:
            log.exception("Job %d failed", job.id)
            self._fail_job(
                job, "internal_error", "The job failed. The service's log has the cause."
            )
        finally:
            if self._running_jobs.get(job.id) is job:
                del self._running_jobs[job.id]

    def _requeue_job(self, job: Job, **values: Any) -> None:
        if self._update_job(job, state="queued", **values):
            self._queue.enqueue_job(job.id)

    def _fail_job(self, job: Job, code: str, detail: str) -> None:
        self._update_job(job, state="failed", error={"code": code, "detail": detail})

    def _update_job(self, job: Job, **values: Any) -> bool:
        """Write `values` and a heartbeat. Return False if the job's state or attempt changed."""
        with self._database.begin_write() as connection:
            return jobs.update_job_if_unchanged(connection, job, **values)
