"""Wall-clock timing of calls, in milliseconds."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

Timing = tuple[str, float]  # (row name, milliseconds)


def measure_ms(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def measure_median_ms(calls: Iterable[Callable[[], Any]]) -> float:
    return statistics.median(map(measure_ms, calls))
