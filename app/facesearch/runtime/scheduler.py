"""Runs tasks at fixed intervals of the monotonic clock.

APScheduler is not used because it schedules by the system clock: after that clock is set back
by an hour, it runs no task for an hour.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from facesearch.errors import FaceSearchError

log = logging.getLogger(__name__)

_MAX_INITIAL_DELAY_SECONDS = 0.5  # Every task also runs once shortly after start-up.

# Returns True if work remains, in which case it is called again without waiting for its interval.
TaskFunction = Callable[[], bool | None]


class PeriodicTask(NamedTuple):
    function: TaskFunction
    interval_seconds: float  # from the end of one run to the start of the next


def run_task(function: TaskFunction) -> bool:
    """Call `function`, logging any exception. Return whether it has work remaining."""
    try:
        return bool(function())
    except FaceSearchError as error:
        log.warning("Task %s was deferred: %s", function.__name__, error.detail)
    except Exception:
        log.exception("Task %s failed", function.__name__)
    return False


class Scheduler:
    """One thread that runs `tasks` in sequence. A task that fails runs again after its interval."""

    def __init__(self, thread_name: str, tasks: Sequence[PeriodicTask]) -> None:
        self._tasks = tasks
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_tasks, name=thread_name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Stop the thread, waiting for the tasks that are already due."""
        self._stop_requested.set()
        self._thread.join()

    def _run_tasks(self) -> None:
        started_at = time.monotonic()
        due_times = [
            started_at + min(task.interval_seconds, _MAX_INITIAL_DELAY_SECONDS)
            for task in self._tasks
        ]
        while not self._stop_requested.wait(min(due_times) - time.monotonic()):
            for index, task in enumerate(self._tasks):
                if due_times[index] <= time.monotonic():
                    delay_seconds = 0 if run_task(task.function) else task.interval_seconds
                    due_times[index] = time.monotonic() + delay_seconds
