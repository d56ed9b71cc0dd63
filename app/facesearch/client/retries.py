"""The client's retry policy: which failures are retried, and after what delay."""

import random
from collections.abc import Callable

import httpx2
import tenacity

from facesearch.client.failures import CONNECT_ERRORS, UNAVAILABLE_STATUSES

_MAX_DELAY_SECONDS = 60  # If the next delay is longer, the error is raised instead.
_EXPONENTIAL_BACKOFF = tenacity.wait_exponential(multiplier=0.2)


def build_retry_policy(
    max_retries: int, idempotent: bool, sleep: Callable[[float], None]
) -> tenacity.Retrying:
    """Return a policy that retries httpx errors and re-raises the last one."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _is_retryable(error, idempotent)),
        wait=_compute_delay_seconds,
        stop=lambda state: (
            state.attempt_number > max_retries or state.upcoming_sleep > _MAX_DELAY_SECONDS
        ),
        sleep=sleep,
        reraise=True,
    )


def _is_retryable(error: BaseException, idempotent: bool) -> bool:
    # After a 429 or a failed connection the server has executed nothing, so any retry is safe.
    if isinstance(error, httpx2.HTTPStatusError):
        status = error.response.status_code
        return status == httpx2.codes.TOO_MANY_REQUESTS or (
            idempotent and status in UNAVAILABLE_STATUSES
        )
    return isinstance(error, CONNECT_ERRORS) or (
        idempotent and isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError)
    )


def _compute_delay_seconds(state: tenacity.RetryCallState) -> float:
    """Return the response's Retry-After if it is positive, else exponential backoff with jitter."""
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, httpx2.HTTPStatusError):
        retry_after = error.response.headers.get("Retry-After", "")
        if retry_after.isdecimal() and int(retry_after):
            return int(retry_after)
    return _EXPONENTIAL_BACKOFF(state) * random.uniform(0.5, 1)
