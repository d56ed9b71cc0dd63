"""The time that scheduled deletions use, which ignores unconfirmed jumps of the system clock."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Database
from facesearch.store.repositories.clock_state import ClockState, load_clock_state, save_clock_state

log = logging.getLogger(__name__)

_JUMP_TOLERANCE = timedelta(seconds=1)
_LOGGED_LAG = timedelta(minutes=1)
# A resumed virtual machine can advance the monotonic clock too, so a longer step is a jump.
_MAX_STEP_SECONDS = 60


@dataclass(frozen=True)
class ExpirationSchedule:
    """A forward jump is accepted after it has lasted for `confirmation_seconds` of uptime."""

    read_system_time: Callable[[], datetime] = get_utc_now
    interval_seconds: float = 5
    confirmation_seconds: float = 15 * 60


def advance_clock_state(
    state: ClockState, system_time: datetime, elapsed_seconds: float, confirmation_seconds: float
) -> ClockState:
    """Advance by `elapsed_seconds` of monotonic time, never past `system_time`."""
    elapsed = timedelta(seconds=min(elapsed_seconds, _MAX_STEP_SECONDS))
    trusted_time = min(state.trusted_time + elapsed, system_time)
    pending_time = min(state.pending_time + elapsed, system_time)
    pending_seconds = state.pending_seconds + elapsed.total_seconds()
    if pending_time - trusted_time <= _JUMP_TOLERANCE:
        return ClockState(trusted_time, system_time, 0.0)
    if pending_seconds >= confirmation_seconds:
        # Not system_time, which may include a second jump that has only just begun.
        return ClockState(pending_time, system_time, 0.0)
    return ClockState(trusted_time, pending_time, pending_seconds)


class TrustedClock:
    """Each process advances its own copy of the state, from the one last saved. Not thread-safe.

    Downtime is indistinguishable from a forward jump, so it needs the same confirmation.
    """

    def __init__(self, database: Database, schedule: ExpirationSchedule) -> None:
        self._database = database
        self._schedule = schedule
        with database.connect() as connection:
            self._state = load_clock_state(connection, default_time=schedule.read_system_time())
        self._advanced_at = time.monotonic()
        self._is_lagging = False

    def read_time(self) -> datetime:
        system_time, monotonic_time = self._schedule.read_system_time(), time.monotonic()
        self._state = advance_clock_state(
            self._state,
            system_time,
            monotonic_time - self._advanced_at,
            self._schedule.confirmation_seconds,
        )
        self._advanced_at = monotonic_time
        self._log_lag_change(system_time - self._state.trusted_time)
        return self._state.trusted_time

    def save_state(self) -> None:
        self.read_time()
        with self._database.begin_write() as connection:
            save_clock_state(connection, self._state)

    def _log_lag_change(self, lag: timedelta) -> None:
        was_lagging, self._is_lagging = self._is_lagging, lag > _LOGGED_LAG
        if self._is_lagging and not was_lagging:
            log.warning(
                "The system clock is %d seconds ahead of the trusted time, after downtime or a "
                "clock jump. Deletions due in that interval wait until it has lasted %d seconds.",
                lag.total_seconds(),
                self._schedule.confirmation_seconds,
            )
        elif was_lagging and not self._is_lagging:
            log.info("Scheduled deletions follow the system clock again.")
