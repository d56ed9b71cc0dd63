"""Client methods for background jobs."""

import math
import time
from collections.abc import Callable, Iterator

from facesearch.api import replies
from facesearch.client.connection import Connection
from facesearch.errors import FaceSearchError

_INITIAL_POLL_INTERVAL_SECONDS = 0.05
_MAX_POLL_INTERVAL_SECONDS = 1.0


class Jobs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def all(self, collection: str | None = None) -> Iterator[replies.Job]:
        """Iterate over the jobs, newest first, optionally of one `collection`."""
        for page in self._connection.iter_pages(replies.Jobs, "/v1/jobs", collection=collection):
            yield from page.jobs

    def get(self, job_id: int) -> replies.Job:
        return self._connection.fetch_reply(replies.Job, "GET", f"/v1/jobs/{job_id:d}")

    def cancel(self, job_id: int) -> replies.Job:
        return self._connection.fetch_reply(replies.Job, "DELETE", f"/v1/jobs/{job_id:d}")

    def wait(
        self,
        job: replies.Job,
        *,
        timeout: float = math.inf,
        on_progress: Callable[[replies.Job], object] = lambda _: None,
    ) -> replies.Job:
        """Poll until `job` is done and return it, calling `on_progress` after each poll.

        Raise FaceSearchError if it failed or was cancelled, TimeoutError after `timeout` seconds.
        """
        deadline = time.monotonic() + timeout
        poll_interval = _INITIAL_POLL_INTERVAL_SECONDS
        while job.state in ("queued", "running"):
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds <= 0:
                raise TimeoutError(f"Job {job.id} is still {job.state} after {timeout:g} s.")
            time.sleep(min(poll_interval, remaining_seconds))
            poll_interval = min(poll_interval * 1.5, _MAX_POLL_INTERVAL_SECONDS)
            job = self.get(job.id)
            on_progress(job)
        if job.error:
            raise FaceSearchError(job.error.code, job.error.detail, job=job)
        if job.state != "done":
            raise FaceSearchError(f"job_{job.state}", f"Job {job.id} was {job.state}.", job=job)
        return job
