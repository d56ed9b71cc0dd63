"""Measure the CPU time that metrics and logging to a file add to one search request."""

import asyncio
import tempfile
import time
from contextlib import redirect_stderr
from types import SimpleNamespace
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from facesearch.api.middleware.metrics import Metrics
from facesearch.api.middleware.monitoring import MonitoringMiddleware
from facesearch.runtime.logs import configure_logging
from facesearch.runtime.stopwatch import Stopwatch

_REQUEST_COUNT = 20_000
_ROUND_COUNT = 5
_STAGES = ("classifier", "filter", "scan", "rescore", "metadata")
_HEADERS = [(name, b"value") for name in (b"host", b"accept", b"authorization", b"content-type")]
_ROUTE = SimpleNamespace(path="/v1/collections/{name}/search/by-model")


async def _handle_fake_search(scope: Scope, _receive: Receive, send: Send) -> None:
    """Record the stages and send the response of a search, without searching."""
    scope["route"] = _ROUTE
    stopwatch = Stopwatch()
    for stage in _STAGES:
        stopwatch.record_stage(stage)
    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS[:2]})
    await send({"type": "http.response.body", "body": b"{}"})
    await asyncio.sleep(0)  # Yields to the event loop, which flushes the log.


async def _ignore_message(*_: Message) -> Any:
    return None


async def _measure_request_microseconds(app: ASGIApp) -> float:
    start = time.process_time()
    for _ in range(_REQUEST_COUNT):
        await app(
            {"type": "http", "method": "POST", "headers": _HEADERS},
            _ignore_message,
            _ignore_message,
        )
    return (time.process_time() - start) / _REQUEST_COUNT * 1e6


def main() -> None:
    configure_logging("info")
    no_service: Any = None  # Only GET /metrics uses the service.
    apps = (_handle_fake_search, MonitoringMiddleware(_handle_fake_search, Metrics(no_service)))

    async def measure_apps() -> list[float]:
        return [
            min([await _measure_request_microseconds(app) for _ in range(_ROUND_COUNT)])
            for app in apps
        ]

    with tempfile.TemporaryFile("w") as log, redirect_stderr(log):
        baseline, monitored = asyncio.run(measure_apps())
    print("| Without, µs | With, µs | Added, µs |\n| --- | --- | --- |")
    print(f"| {baseline:.1f} | {monitored:.1f} | {monitored - baseline:.1f} |")


if __name__ == "__main__":
    main()
