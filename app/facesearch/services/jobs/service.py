"""Submits, lists and cancels background jobs."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from facesearch.errors import NotFoundError, UnavailableError
from facesearch.runtime.process_group import ProcessGroup
from facesearch.services.access.permissions import require_scope
from facesearch.services.collections.state import CollectionState
from facesearch.store.db.database import Database
from facesearch.store.job_queue import JobQueue
from facesearch.store.repositories import collections, jobs
from facesearch.store.repositories.jobs import UNFINISHED_STATES, Job, JobKind
from facesearch.store.repositories.keys import ApiKey

# A key of scope "write" can submit these kinds, so it can also cancel them.
_WRITE_SCOPE_KINDS = (JobKind.IMPORT, JobKind.GROUPING)


class JobService:
    """Sets `job_submitted` after each submission, to wake this process's worker."""

    def __init__(
        self,
        database: Database,
        queue: JobQueue,
        job_submitted: threading.Event,
        group: ProcessGroup,
    ) -> None:
        self._database = database
        self._queue = queue
        self._group = group
        self._job_submitted = job_submitted

    def submit_job(
        self,
        state: CollectionState,
        kind: JobKind,
        arguments: dict[str, Any],
        blob_keys: Sequence[str] = (),
    ) -> Job:
        """Queue a job. The blobs of `blob_keys` are its input, and are deleted when it ends."""
        with self._database.begin_write() as connection:
            collections.lock_collection(connection, state.collection)
            job_id = jobs.insert_job(connection, state.collection.id, kind, arguments, blob_keys)
            job = jobs.find_job(connection, job_id)
        assert job is not None
        with suppress(UnavailableError):  # The row is committed, so a worker will enqueue it later.
            self._queue.enqueue_job(job_id)
        self._job_submitted.set()
        return job

    def get_job(self, key: ApiKey, job_id: int) -> Job:
        """Return the job. One in a collection that `key` cannot access is reported as missing."""
        with self._database.connect() as connection:
            job = jobs.find_job(connection, job_id)
        if job is None or not key.can_access_collection(job.collection):
            raise NotFoundError("job_not_found", f"There is no job {job_id}.")
        self._acknowledge_writes([job])
        return job

    def list_jobs(
        self, collection_name: str | None, key: ApiKey, before_id: int, limit: int
    ) -> list[Job]:
        """Return one page of the jobs that `key` can access, newest first."""
        names = key.collections
        if collection_name is not None:
            names = [collection_name] if key.can_access_collection(collection_name) else []
        with self._database.connect() as connection:
            page = jobs.list_jobs(connection, names, before_id, limit)
        self._acknowledge_writes(page)
        return page

    def cancel_job(self, key: ApiKey, job_id: int) -> Job:
        """Prevent further commits by the job, keeping earlier ones. A finished job is unchanged."""
        job = self.get_job(key, job_id)
        if job.kind not in _WRITE_SCOPE_KINDS:
            require_scope(key, "admin", "Cancelling this job")
        while job.state in UNFINISHED_STATES:  # A worker may change the state concurrently.
            with self._database.begin_write() as connection:
                jobs.update_job_if_unchanged(connection, job, state="cancelled")
            job = self.get_job(key, job_id)
        return job

    def _acknowledge_writes(self, reported_jobs: Sequence[Job]) -> None:
        """Make the next request see what these jobs have committed.

        A job commits its progress with its work, and notifies the workers only after that.
        """
        for name in {job.collection for job in reported_jobs}:
            self._group.notify_change(name)
