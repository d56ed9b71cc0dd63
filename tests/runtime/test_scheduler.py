import threading

from facesearch.errors import UnavailableError
from facesearch.runtime.scheduler import PeriodicTask, Scheduler
from harness.serving import wait_until

NEVER_AGAIN_SECONDS = 3600


def run_scheduler_until(condition, *tasks):
    scheduler = Scheduler("test", tasks)
    scheduler.start()
    try:
        wait_until(condition)
    finally:
        scheduler.stop()


def test_task_with_remaining_work_repeats_without_waiting_for_its_interval():
    results, ticks = [True, True, False, False], []
    run_scheduler_until(
        lambda: len(ticks) > 3,
        PeriodicTask(lambda: results.pop(0), NEVER_AGAIN_SECONDS),
        PeriodicTask(lambda: ticks.append(1) if len(results) < 2 else None, 0.01),
    )
    assert results == [False]


def test_failed_task_is_logged_and_runs_again(caplog):
    errors, succeeded = [UnavailableError("down", "Unreachable."), ValueError()], threading.Event()

    def fail_twice():
        if errors:
            raise errors.pop(0)
        succeeded.set()

    run_scheduler_until(succeeded.is_set, PeriodicTask(fail_twice, 0.01))
    assert caplog.messages == [
        "Task fail_twice was deferred: Unreachable.",
        "Task fail_twice failed",
    ]
