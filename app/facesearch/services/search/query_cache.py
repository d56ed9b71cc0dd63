"""Reuses a stored classifier's query until a change to the collection can affect its matches."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from facesearch.services.collections.state import CollectionState
from facesearch.services.search.ranking import Query


@dataclass
class _CacheSlot:
    # The query, and the latest collection version for which it is known to be current. They are
    # one value, so that threads replace them together.
    entry: tuple[Query, int] | None = None


def get_cached_query(
    state: CollectionState, key: Hashable, build_query: Callable[[], Query]
) -> Query:
    slot = state.cache.queries.get_or_compute((key, state.impostor_model), _CacheSlot)
    version = state.collection.version
    if entry := slot.entry:
        query, query_version = entry
        if query_version >= version:
            return query
        if _is_current(state, query, query_version):
            slot.entry = query, version
            return query
    query = build_query()
    slot.entry = query, version
    return query


def find_cached_query(state: CollectionState, key: Hashable) -> Query | None:
    """Return what `get_cached_query` would, or None if that needs any computation."""
    impostor_model = state.cache.impostor_model.find_value(None)
    slot: _CacheSlot | None = state.cache.queries.find_value((key, impostor_model))
    entry = slot.entry if slot else None
    return entry[0] if entry and entry[1] >= state.collection.version else None


def _is_current(state: CollectionState, query: Query, query_version: int) -> bool:
    additions = state.recent_faces.list_additions(query_version)
    if additions is None:
        return False
    decision = query.match_rule.decision
    return not (additions and decision and decision.is_affected_by(np.concatenate(additions)))
