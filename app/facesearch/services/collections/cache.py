"""The values that are derived from a collection's state and reused between requests."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from facesearch.index.index import Index
from facesearch.index.selection import Selection

Value = TypeVar("Value")

_MAX_CACHED_QUERIES = 512
_MAX_FILTER_BYTES = 16 << 20  # 60 filters on a million faces
_MIN_CACHED_FILTERS = 12  # however large the collection
_MAX_CACHED_FILTERS = 256  # however small


class SharedCache:
    """A thread-safe LRU cache. Two threads that miss together both compute the value."""

    def __init__(self, max_size: int) -> None:
        self._values: LRUCache[Hashable, Any] = LRUCache(max_size)
        self._lock = threading.Lock()

    def find_value(self, key: Hashable) -> Any:
        with self._lock:
            return self._values.get(key)

    def get_or_compute(self, key: Hashable, compute_value: Callable[[], Value]) -> Value:
        value: Value | None = self.find_value(key)
        if value is None:
            value = compute_value()
            with self._lock:
                self._values[key] = value
        return value


class CachedFilter(NamedTuple):
    selection: Selection
    version: int  # `selection` reflects every change up to this collection version


class FilterCache:
    """A thread-safe LRU cache that is bounded by bytes. Its entries can be of any version."""

    def __init__(self) -> None:
        self._entries: LRUCache[bytes, CachedFilter] = LRUCache(_MAX_FILTER_BYTES, _get_entry_size)
        self._lock = threading.Lock()

    def get_entry(self, key: bytes) -> CachedFilter | None:
        with self._lock:
            return self._entries.get(key)

    def put_entry(self, key: bytes, entry: CachedFilter) -> None:
        with self._lock:
            if self._entries.get(key, entry).version <= entry.version:
                self._entries[key] = entry

    def evict_older_indexes(self, index: Index) -> None:
        """Evict the entries that hold the ids of a main segment from before that of `index`."""
        with self._lock:
            for key, entry in list(self._entries.items()):
                if entry.selection.row_ids[0] is not index.main_segment.row_ids:
                    del self._entries[key]


def _get_entry_size(entry: CachedFilter) -> int:
    size = max(entry.selection.nbytes, _MAX_FILTER_BYTES // _MAX_CACHED_FILTERS)
    return min(size, _MAX_FILTER_BYTES // _MIN_CACHED_FILTERS)


@dataclass(frozen=True, eq=False)
class StateCache:
    impostor_model: SharedCache = field(default_factory=lambda: SharedCache(1))
    queries: SharedCache = field(default_factory=lambda: SharedCache(_MAX_CACHED_QUERIES))
    # The queries are keyed by these revisions, so a change to one person keeps the others' queries.
    classifier_revisions: SharedCache = field(
        default_factory=lambda: SharedCache(_MAX_CACHED_QUERIES)
    )
    filters: FilterCache = field(default_factory=FilterCache)
    # The latest impostor model by its sample, which most removals leave unchanged.
    latest_calibration: SharedCache = field(default_factory=lambda: SharedCache(1))

    def copy_valid_entries(
        self, keep_impostor_model: bool = True, keep_revisions: bool = True
    ) -> "StateCache":
        """Return the cache of the next state. Filters are updated when they are next used."""
        empty = StateCache()
        return StateCache(
            self.impostor_model if keep_impostor_model else empty.impostor_model,
            self.queries if keep_impostor_model else empty.queries,
            self.classifier_revisions if keep_revisions else empty.classifier_revisions,
            self.filters,
            self.latest_calibration,
        )
