"""A circuit breaker, so that calls to an unavailable service do not all wait for its timeout."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


class CircuitOpenError(Exception):
    """The call was rejected because another thread is already retrying the service."""


class CircuitBreaker:
    """Opens when a call raises one of `failure_types`, and closes when a call succeeds.

    While it is open, every call first runs `health_check`, which should have a short timeout.
    Without a `health_check`, one thread at a time retries and the others get `CircuitOpenError`.
    """

    def __init__(
        self,
        failure_types: tuple[type[Exception], ...],
        health_check: Callable[[], None] | None = None,
    ) -> None:
        self.failure_types = failure_types
        self._health_check = health_check
        self._is_open = False
        self._retry_lock = threading.RLock()  # reentrant, because guarded calls may be nested

    @contextmanager
    def guard_call(self) -> Iterator[None]:
        """Run the `with` block as one call to the service. Its exceptions propagate unchanged."""
        with ExitStack() as stack:
            if self._is_open:
                if self._health_check:
                    self._health_check()
                    self._is_open = False
                elif self._retry_lock.acquire(blocking=False):
                    stack.callback(self._retry_lock.release)
                else:
                    raise CircuitOpenError
            try:
                yield
            except self.failure_types:
                self._is_open = True
                raise
            self._is_open = False
