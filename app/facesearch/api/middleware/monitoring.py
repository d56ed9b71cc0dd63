"""Assigns each request an id, and records it in the metrics and the log when it ends."""

import asyncio
import logging
import random
import re
import select
import sys
import time
from http import HTTPMethod

from more_itertools import constrained_batches
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bind_contextvars

from facesearch.api.middleware.metrics import Metrics
from facesearch.api.problems import build_shutdown_response
from facesearch.runtime.logs import format_timestamp
from facesearch.runtime.stopwatch import stage_reports

log = logging.getLogger("facesearch.api.monitoring")  # The name is documented for log queries.

_REQUEST_ID_HEADER = b"x-request-id"
_REQUEST_ID_PATTERN = re.compile(rb"[0-9A-Za-z-]{8,64}")
_HTTP_METHODS = frozenset(method.value for method in HTTPMethod)
_PROBE_ROUTES = frozenset({"/healthz", "/readyz", "/metrics"})
_CLIENT_CLOSED_STATUS = 499  # nginx's status for a client that disconnected
_FLUSH_DELAY_SECONDS = 0.1


class RequestLog:
    """Writes request lines in batches, bypassing `logging`, whose overhead slows searches."""

    def __init__(self) -> None:
        self._buffer: list[tuple[float, str]] = []

    def append_line(self, fields: str) -> None:
        """Buffer a line. `fields` holds the members of a JSON object, without the braces."""
        if not self._buffer:
            asyncio.get_running_loop().call_later(_FLUSH_DELAY_SECONDS, self.flush)
        self._buffer.append((time.time(), fields))

    def flush(self) -> None:
        entries, self._buffer = self._buffer, []
        lines = (
            f'{{"time": "{format_timestamp(timestamp)}", "level": "info", "logger": "{log.name}", '
            f'"message": "request", {fields}}}\n'
            for timestamp, fields in entries
        )
        # A pipe keeps a write of up to PIPE_BUF bytes whole among those of the other workers.
        for batch in constrained_batches(lines, select.PIPE_BUF, strict=False):
            sys.stderr.write("".join(batch))


class MonitoringMiddleware:
    """Records the route's template and never the URL, which can contain a link's signature."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        self._request_log = RequestLog()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            self._request_log.flush()  # The lifespan has ended.
            return
        start_time = time.perf_counter()
        status = _CLIENT_CLOSED_STATUS
        request_id = _get_request_id(scope)
        stages: list[dict[str, float]] = []
        # Each request has its own context, so neither variable needs a reset.
        bind_contextvars(request_id=request_id)
        stage_reports.set(stages)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (_REQUEST_ID_HEADER, request_id.encode()),
                ]
            await send(message)

        self._metrics.group.add_to_value("requests", 1)
        try:
            await self._app(scope, receive, send_with_id)
        except asyncio.CancelledError:
            # uvicorn cancels a request at the shutdown timeout, and would send a plain-text 500.
            if status != _CLIENT_CLOSED_STATUS:  # The response has started.
                raise
            await build_shutdown_response()(scope, receive, send_with_id)
        finally:
            self._metrics.group.add_to_value("requests", -1)
            self._record_request(
                scope, request_id, status, time.perf_counter() - start_time, stages
            )

    def _record_request(
        self,
        scope: Scope,
        request_id: str,
        status: int,
        seconds: float,
        stages: list[dict[str, float]],
    ) -> None:
        method = scope["method"] if scope["method"] in _HTTP_METHODS else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.record_request(method, route, status, seconds, stages)
        if log.isEnabledFor(logging.INFO) and not (status == 200 and route in _PROBE_ROUTES):
            key_id = getattr(scope.get("key"), "id", None) or "null"
            self._request_log.append_line(
                f'"request_id": "{request_id}", "method": "{method}", "route": "{route}", '
                f'"status": {status}, "ms": {seconds * 1000:.2f}, "key_id": {key_id}'
            )


def _get_request_id(scope: Scope) -> str:
    """Return the X-Request-Id header if it is safe to log, or else a new random id."""
    for name, value in scope["headers"]:
        if name == _REQUEST_ID_HEADER and _REQUEST_ID_PATTERN.fullmatch(value):
            return str(value, "ascii")
    return f"{random.getrandbits(64):016x}"
