"""The HTTP search baselines: a FastAPI route over a FAISS flat index, or over pgvector.

They do less work: no authentication or match decision, and they return only ids and scores. Each
has a process per core and one OpenMP thread per request, and avoids the thread pool.
"""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import faiss
import numpy as np
import psycopg
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from facesearch.core.arrays import Floats
from facesearch.runtime.cpu import get_cpu_count
from harness.serving import find_free_port
from scripts.benchmarks.peer_pgvector import SEARCH_SQL

_CONNECTIONS_PER_PROCESS = 4
# (query row, k) -> (face id, score) pairs
SearchFunction = Callable[[int, int], Awaitable[Iterable[tuple[int, float]]]]


class SearchRequest(BaseModel):
    classifier_id: int
    k: int = 20


class SearchResult(BaseModel):
    face_id: int
    score: float


def build_flat_index(faces: Floats) -> faiss.Index:
    index = faiss.IndexFlatIP(faces.shape[1])
    index.add(faces)
    return index


@contextmanager
def run_flat_peer(faces: Floats, queries: Floats, temp_directory: Path) -> Iterator[str]:
    """Start the server and yield the route's URL. `classifier_id` n selects `queries[n - 1]`."""
    path = temp_directory / "flat.npz"
    np.savez(path, faces=faces, queries=queries)
    with run_peer(str(path)) as url:
        yield url
    path.unlink()


@contextmanager
def run_peer(source: str) -> Iterator[str]:
    """Serve `source`, an .npz file or a PostgreSQL URL, and yield the route's URL."""
    port = find_free_port()
    command = [sys.executable, "-m", __name__, source, str(port)]
    with ExitStack() as stack:
        processes = []
        for _ in range(get_cpu_count()):
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(processes[-1].kill)
        if not all(process.stdout.readline() for process in processes):
            raise RuntimeError(f"The peer server of {source} did not start.")
        yield f"http://127.0.0.1:{port}/search/by-model"


def _create_flat_search(path: str) -> SearchFunction:
    with np.load(path) as arrays:
        index, queries = build_flat_index(arrays["faces"]), arrays["queries"]
    faiss.omp_set_num_threads(1)

    async def search_flat_index(row: int, k: int) -> Iterable[tuple[int, float]]:
        scores, ids = index.search(queries[row, None], k)
        return zip(ids[0].tolist(), scores[0].tolist(), strict=True)

    return search_flat_index


def _create_pgvector_search(url: str) -> SearchFunction:
    connections = asyncio.Queue[psycopg.AsyncConnection | None]()
    for _ in range(_CONNECTIONS_PER_PROCESS):
        connections.put_nowait(None)

    async def search_pgvector(row: int, k: int) -> Iterable[tuple[int, float]]:
        connection = await connections.get()
        connection = connection or await psycopg.AsyncConnection.connect(url, autocommit=True)
        rows = await (await connection.execute(SEARCH_SQL, (row, k), prepare=True)).fetchall()
        connections.put_nowait(connection)
        return rows

    return search_pgvector


def main() -> None:
    source, port = sys.argv[1:]
    is_flat = source.endswith(".npz")
    search = _create_flat_search(source) if is_flat else _create_pgvector_search(source)
    app = FastAPI()

    @app.post("/search/by-model")
    async def search_by_model(body: SearchRequest) -> list[SearchResult]:
        rows = await search(body.classifier_id - 1, body.k)
        return [SearchResult(face_id=face_id, score=score) for face_id, score in rows]

    # With SO_REUSEPORT the kernel spreads the connections over the processes.
    listener = socket.create_server(("127.0.0.1", int(port)), reuse_port=True)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    print("listening", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
