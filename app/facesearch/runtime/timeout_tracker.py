"""Detects values that stay unchanged for a timeout, without reading the system clock."""

import time
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class TimeoutTracker(Generic[Key]):
    """Times keys on this process's monotonic clock, so no clock jump or skew can expire one."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._first_seen_at: dict[Key, float] = {}

    def find_expired_keys(self, current_keys: Iterable[Key]) -> set[Key]:
        """Return the keys that were in `current_keys` in every call for longer than the timeout."""
        now = time.monotonic()
        self._first_seen_at = {key: self._first_seen_at.get(key, now) for key in current_keys}
        return {
            key
            for key, seen_at in self._first_seen_at.items()
            if now - seen_at > self._timeout_seconds
        }
