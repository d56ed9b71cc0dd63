"""Times the stages of a request."""

import time
from contextvars import ContextVar

# The monitoring middleware sets a list per request. Each Stopwatch appends its `seconds` to it.
stage_reports: ContextVar[list[dict[str, float]] | None] = ContextVar("stages", default=None)


class Stopwatch:
    def __init__(self) -> None:
        self._started_at = self._last_stage_end = time.perf_counter()
        self.seconds: dict[str, float] = {}
        if (reports := stage_reports.get()) is not None:
            reports.append(self.seconds)

    def record_stage(self, stage: str) -> None:
        """Add the time since the previous call, or since construction, to `stage`."""
        now = time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._last_stage_end
        self._last_stage_end = now

    def to_milliseconds(self) -> dict[str, float]:
        stages = self.seconds | {"total": self._last_stage_end - self._started_at}
        return {stage: round(seconds * 1000, 3) for stage, seconds in stages.items()}
