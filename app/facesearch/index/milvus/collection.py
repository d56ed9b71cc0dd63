"""The client of one Milvus collection of vectors keyed by face id. All writes are idempotent."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids
from facesearch.errors import SetupError, UnavailableError
from facesearch.runtime.circuit_breaker import CircuitBreaker, CircuitOpenError

# Standard deviation of a coordinate's 8-bit rounding error, as a fraction of its range.
QUANTIZATION_ERROR_STD = 1 / 255 / 12**0.5

_MAX_VALUES_PER_MESSAGE = 1_000_000  # far below Milvus's 64 MB message limit
_CONNECT_TIMEOUT_SECONDS = 3
_READ_TIMEOUT_SECONDS = 10
_WRITE_TIMEOUT_SECONDS = 120
_GRPC_OPTIONS = {"grpc.max_reconnect_backoff_ms": 1000}  # the default is two minutes
# Both nlist and nprobe, so a search reads every list. Graph indexes and partial probes miss many
# of these evenly distributed vectors, and their recall cannot be calibrated on a user's cluster.
_IVF_LIST_COUNT = 128


@dataclass(frozen=True)
class MilvusTarget:
    uri: str
    token: str | None = field(repr=False)
    name: str  # unique to the database, collection and generation; shared by replicas
    max_results: int = 16_384  # Milvus's limit for one search or query


class MilvusCollection:
    def __init__(self, target: MilvusTarget, dimensions: int) -> None:
        self._target = target
        self._dimensions = dimensions
        self._is_loaded = False
        self.max_results = target.max_results
        self.rows_per_message = min(self.max_results, _MAX_VALUES_PER_MESSAGE // dimensions)
        # Milvus allows only letters, digits and underscores; the digest prevents collisions.
        sanitized_name = re.sub(r"\W", "_", target.name, flags=re.ASCII)[:100]
        digest = hashlib.sha256(target.name.encode()).hexdigest()[:8]
        self.name = f"facesearch_{sanitized_name}_{digest}_{dimensions}"

    @cached_property
    def client(self) -> Any:
        return _import_pymilvus().MilvusClient(
            self._target.uri,
            token=self._target.token or "",
            timeout=_CONNECT_TIMEOUT_SECONDS,
            grpc_options=_GRPC_OPTIONS,
        )

    def exists(self) -> bool:
        return bool(self._call_read("has_collection"))

    def create_if_missing(self) -> None:
        """Create the collection and its vector index unless they exist, and load them."""
        with self._translate_errors():
            if not self.exists():
                data_type = _import_pymilvus().DataType
                schema = self.client.create_schema(auto_id=False)
                schema.add_field("id", data_type.INT64, is_primary=True)
                schema.add_field("vector", data_type.FLOAT_VECTOR, dim=self._dimensions)
                self._call_write("create_collection", schema=schema, consistency_level="Strong")
            if not self._call_read("list_indexes"):
                index_params = self.client.prepare_index_params()
                index_params.add_index(
                    "vector", "IVF_SQ8", metric_type="IP", params={"nlist": _IVF_LIST_COUNT}
                )
                self._call_write("create_index", index_params=index_params)
        self._call_write("load_collection")

    def drop(self) -> None:
        if self.exists():
            self._call_write("drop_collection")

    def upsert_vectors(self, ids: Ids, vectors: Floats) -> None:
        """Write at most `rows_per_message` vectors."""
        pairs = zip(ids.tolist(), vectors.tolist(), strict=True)
        self._call_write("upsert", data=[{"id": id_, "vector": vector} for id_, vector in pairs])

    def delete_vectors(self, ids: Ids) -> None:
        for batch in sliced(ids, self.max_results):
            self._call_write("delete", ids=batch.tolist())

    def iter_id_pages(self) -> Iterator[Ids]:
        with self._translate_errors():
            pages = self._call_read(
                "query_iterator", batch_size=self.max_results, output_fields=["id"]
            )
            try:
                while page := pages.next():
                    yield np.array([row["id"] for row in page])
            finally:
                pages.close()

    def search(self, query: Floats, k: int, allowed_ids: Ids | None = None) -> tuple[Ids, Floats]:
        """Return the ids and inner products of the top `k` vectors, highest first."""
        if not self._is_loaded:  # Milvus searches only loaded collections; a restart may unload it
            self._call_read("load_collection")
            self._is_loaded = True
        (hits,) = self._call_read(
            "search",
            data=[query.tolist()],
            limit=k,
            filter="" if allowed_ids is None else f"id in {allowed_ids.tolist()}",
            search_params={"metric_type": "IP", "params": {"nprobe": _IVF_LIST_COUNT}},
        )
        ids = np.array([hit["id"] for hit in hits], np.int64)
        return ids, np.array([hit["distance"] for hit in hits])

    def _call_read(self, method: str, **arguments: Any) -> Any:
        with self._translate_errors():
            call = getattr(self.client, method)
            return call(self.name, timeout=_READ_TIMEOUT_SECONDS, **arguments)

    def _call_write(self, method: str, **arguments: Any) -> None:
        with self._translate_errors():
            getattr(self.client, method)(self.name, timeout=_WRITE_TIMEOUT_SECONDS, **arguments)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Run Milvus calls through the circuit breaker, and raise `UnavailableError` on failure."""
        breaker = _get_circuit_breaker(self._target.uri)
        error_types: tuple[type[Exception], ...] = (CircuitOpenError, *breaker.failure_types)
        try:
            with breaker.guard_call():
                yield
        except error_types as error:
            self._is_loaded = False
            detail = (
                "The Milvus server at FACESEARCH_MILVUS_URI is unreachable or rejected the "
                "request. Check that it is running."
            )
            raise UnavailableError("milvus_unavailable", detail) from error


@cache
def _get_circuit_breaker(_uri: str) -> CircuitBreaker:
    """Return one breaker per server: pymilvus reconnects under a lock, where calls would queue."""
    return CircuitBreaker((_import_pymilvus().MilvusException, import_module("grpc").RpcError))


def _import_pymilvus() -> Any:
    try:
        return import_module("pymilvus")
    except ImportError as error:
        detail = "Index kind 'milvus' requires pymilvus: pip install '.[milvus]' in the checkout."
        raise SetupError("milvus_not_installed", detail) from error
