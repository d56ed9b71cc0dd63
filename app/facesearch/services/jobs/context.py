"""The handle through which a running job saves its progress and learns that it must stop."""

import threading
import time
from typing import Any

from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import jobs
from facesearch.store.repositories.jobs import Job

_PROGRESS_INTERVAL_SECONDS = 0.5  # the minimum time between two writes by `report_progress`


class JobStoppedError(Exception):
    """The job was cancelled or taken over by another worker, or this worker is shutting down."""


class JobContext:
    """One attempt at a job. Each method raises JobStoppedError if the attempt must stop."""

    def __init__(self, database: Database, job: Job, stop_requested: threading.Event) -> None:
        self.job = job
        self._database = database
        self._stop_requested = stop_requested
        self._next_report_at = 0.0

    def report_progress(self, done: int, total: int) -> None:
        """Save the progress, unless it was saved recently. This is cheap enough for a loop."""
        if self._stop_requested.is_set() or time.monotonic() > self._next_report_at:
            with self._database.begin_write() as connection:
                self.save_progress(connection, done=done, total=total)
            self._next_report_at = time.monotonic() + _PROGRESS_INTERVAL_SECONDS

    def save_progress(self, connection: Connection, **values: Any) -> None:
        """Update the job's columns in the work's own transaction, so both commit or neither."""
        if values.get("done", 0) > self.job.done:
            values["crash_count"] = 0
        if self._stop_requested.is_set() or not jobs.update_job_if_unchanged(
            connection, self.job, **values
        ):
            raise JobStoppedError
        values.pop("state", None)  # Later updates are conditional on the state being "running".
        self.job = self.job._replace(**values)

    def finish_job(self, connection: Connection, result: dict[str, Any]) -> None:
        total = 1 if self.job.total is None else self.job.total
        self.save_progress(connection, state="done", result=result, done=total, total=total)
