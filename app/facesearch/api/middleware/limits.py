"""Limits the server's concurrent requests, and each `find` key's requests per minute."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from facesearch.errors import BusyError
from facesearch.runtime.file_lock import lock_file
from facesearch.runtime.process_group import ProcessGroup

_NANOSECONDS_PER_MINUTE = 60 * 10**9

RequestClass = Literal["upload", "picture", "other", "find"]

# Each class has its own limit, so that uploads cannot starve searches. A request with a `find` key
# counts as both "other" and "find", so that public keys cannot use every slot.
MAX_CONCURRENT_REQUESTS: dict[RequestClass, int] = {
    "upload": 96,
    "picture": 192,
    "other": 160,
    "find": 64,
}


class ConcurrencyLimiter:
    """Counts the requests in progress in all workers. Only the event loop may use it."""

    def __init__(self, group: ProcessGroup) -> None:
        self._worker_index = group.worker_index
        self._request_counts = {
            request_class: group.worker_values[f"{request_class}_requests"]
            for request_class in MAX_CONCURRENT_REQUESTS
        }

    @contextmanager
    def acquire_slot(self, request_class: RequestClass) -> Iterator[None]:
        """Hold a slot of `request_class` for the block, or raise BusyError if none is free."""
        limit, counts = MAX_CONCURRENT_REQUESTS[request_class], self._request_counts[request_class]
        # Increment before reading, so that two workers do not both take the last slot.
        counts[self._worker_index] += 1
        try:
            if sum(counts) > limit:
                detail = (
                    f"The server is at its limit of {limit} concurrent requests. Retry shortly."
                )
                raise BusyError("busy", detail)
            yield
        finally:
            counts[self._worker_index] -= 1


class RateLimiter:
    """A token bucket per key, shared by all workers, that refills continuously.

    A bucket holds `requests_per_minute` tokens, and is stored as the time when it is full again.
    """

    def __init__(self, group: ProcessGroup, requests_per_minute: int) -> None:
        self._requests_per_minute = requests_per_minute
        self._lock_path = group.run_directory / "rate-limit.lock"
        self._key_ids = np.frombuffer(group.rate_limit_key_ids, np.int64)
        self._full_times = np.frombuffer(group.rate_limit_deadlines, np.int64)

    def count_request(self, key_id: int | None) -> None:
        """Count one request of the key, or raise BusyError if that would exceed the limit."""
        with lock_file(self._lock_path):
            now = time.monotonic_ns()
            row = self._find_or_allocate_row(key_id or 0)
            refill_time = _NANOSECONDS_PER_MINUTE // self._requests_per_minute
            full_time = max(int(self._full_times[row]), now) + refill_time
            wait_time = full_time - now - _NANOSECONDS_PER_MINUTE
            if wait_time <= 0:
                self._full_times[row] = full_time
                return
        retry_after = math.ceil(wait_time / 10**9)
        detail = (
            f"This key has reached its limit of {self._requests_per_minute} searches per minute. "
            f"Retry in {retry_after} s."
        )
        raise BusyError("rate_limited", detail, retry_after=retry_after)

    def _find_or_allocate_row(self, key_id: int) -> int:
        row = int(np.argmax(self._key_ids == key_id))
        if self._key_ids[row] != key_id:
            row = int(np.argmin(self._full_times))  # the bucket that has been full for longest
            self._key_ids[row], self._full_times[row] = key_id, 0
        return row
