"""A closed-loop HTTP load generator on raw sockets, to leave most of the CPU to the server."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import uvloop

from harness.serving import ADMIN_KEY

_CONTENT_LENGTH_PATTERN = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class LoadResult:
    seconds: float
    latencies: list[float]  # seconds

    @property
    def requests_per_second(self) -> float:
        return len(self.latencies) / self.seconds

    def get_latency_ms(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))


def generate_load(
    seconds: float, url: str, bodies: Sequence[Any], client_count: int = 1
) -> LoadResult:
    """POST the JSON `bodies` in rotation for `seconds`, with one request in flight per client."""
    port, path = re.fullmatch(r"http://127\.0\.0\.1:(\d+)(/.*)", url).groups()
    requests = itertools.cycle([_build_request(path, json.dumps(body).encode()) for body in bodies])
    latencies: list[float] = []

    async def run_client(deadline: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", int(port))
        while (sent_at := time.perf_counter()) < deadline:
            writer.write(next(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(_CONTENT_LENGTH_PATTERN.search(head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(body.decode())
            latencies.append(time.perf_counter() - sent_at)
        writer.close()

    async def run_all_clients() -> float:
        start = time.perf_counter()
        await asyncio.gather(*(run_client(start + seconds) for _ in range(client_count)))
        return time.perf_counter() - start

    return LoadResult(uvloop.run(run_all_clients()), latencies)


def _build_request(path: str, body: bytes) -> bytes:
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body
