"""Parses a search's `filter` and selects the faces that satisfy it."""

import hashlib
import json
import math
import reprlib
from typing import Any

import numpy as np

from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import normalize_iso_time, validate_text
from facesearch.index.selection import Selection
from facesearch.services.collections.cache import CachedFilter
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.labels import resolve_names
from facesearch.services.search.ranking import FilterResult
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import collections
from facesearch.store.repositories.filters import (
    Condition,
    Scalar,
    ValueRange,
    list_matching_face_ids,
)

# These limits bound the size of the SQL statement.
_MAX_FIELDS = 32
_MAX_VALUES = 10_000
_MAX_TIMESTAMPS = 200  # Each `taken_at` value adds a range predicate.
# Above this share of changed faces, it is quicker to evaluate a filter on the whole collection.
_MAX_CHANGED_RATIO = 0.2
_TEXT_FIELDS = ("label", "external_id", "filename")


def apply_filter(
    database: Database, state: CollectionState, filter_spec: dict[str, Any] | None
) -> FilterResult | None:
    """Return the faces that satisfy every condition of `filter_spec`, or None if it is empty."""
    if not filter_spec:
        return None
    conditions = parse_filter(filter_spec)
    key, version = (
        hashlib.sha256(json.dumps(filter_spec).encode()).digest(),
        state.collection.version,
    )
    entry = state.cache.filters.get_entry(key)
    if not (
        entry and entry.version >= version and entry.selection.is_valid_for(state.index.segments)
    ):
        with database.connect() as connection:
            conditions = resolve_label_values(connection, state, conditions)
            entry = CachedFilter(_select_faces(connection, state, conditions, entry), version)
        state.cache.filters.put_entry(key, entry)
    return FilterResult(entry.selection, "label" in filter_spec)


def _select_faces(
    connection: Connection,
    state: CollectionState,
    conditions: list[Condition],
    cached: CachedFilter | None,
) -> Selection:
    """Evaluate `conditions`, if possible only on the faces that changed since `cached`."""
    collection = state.collection
    if cached is not None:
        version = min(cached.version, collection.version)
        change = collections.get_change_since(connection, collection, version)
        if change is not None and change.updated is not None:
            changed_ids = np.union1d(change.added, change.updated)
            if len(changed_ids) <= _MAX_CHANGED_RATIO * collection.face_count:
                ids = list_matching_face_ids(connection, collection.id, conditions, changed_ids)
                return cached.selection.apply_changes(state.index.segments, changed_ids, ids)
    return state.index.select_faces(list_matching_face_ids(connection, collection.id, conditions))


def resolve_label_values(
    connection: Connection, state: CollectionState, conditions: list[Condition]
) -> list[Condition]:
    """Return `conditions` with each name in the spelling that its person's labels have."""
    resolved = []
    for field, operand in conditions:
        if field == "label" and isinstance(operand, list):
            values = [value for value in operand if isinstance(value, str)]
            names = resolve_names(connection, state.collection.id, values)
            operand = [names[value] if isinstance(value, str) else value for value in operand]
        resolved.append(Condition(field, operand))
    return resolved


def parse_filter(filter_spec: dict[str, Any]) -> list[Condition]:
    conditions = []
    for field, operand in filter_spec.items():
        try:
            conditions.append(_parse_condition(validate_text(field), operand))
        except ValueError as error:
            detail = f"`filter` has an invalid condition on {field[:100]!r}: {error}."
            raise InvalidInputError("bad_filter", detail) from error
    value_count = sum(len(condition.operand) for condition in conditions)
    if len(conditions) > _MAX_FIELDS or value_count > _MAX_VALUES:
        detail = (
            f"`filter` has {len(conditions):,} fields and {value_count:,} values. "
            f"The maximum is {_MAX_FIELDS} fields and {_MAX_VALUES:,} values."
        )
        raise InvalidInputError("bad_filter", detail)
    return conditions


def _parse_condition(field: str, operand: Any) -> Condition:
    if isinstance(operand, dict):
        return Condition(field, _parse_range(field, operand))
    values = operand if isinstance(operand, list) else [operand]
    if field == "taken_at" and len(values) > _MAX_TIMESTAMPS:
        raise ValueError(f"got {len(values)} dates; send a range, or at most {_MAX_TIMESTAMPS}")
    return Condition(field, [_parse_value(field, value) for value in values])


def _parse_range(field: str, operand: dict[str, Any]) -> ValueRange:
    if field == "metadata":
        raise ValueError('put the key in the field name, as in {"metadata.event": "launch"}')
    if not operand or not operand.keys() <= {"gte", "lte"}:
        raise ValueError(f"a range needs `gte`, `lte` or both, not {reprlib.repr(list(operand))}")
    bounds = ValueRange._make(_parse_value(field, operand.get(key)) for key in ("gte", "lte"))
    has_number = any(isinstance(bound, int | float) for bound in bounds)
    if has_number and any(isinstance(bound, str) for bound in bounds):
        raise ValueError(f"the bounds {reprlib.repr(operand)} must be both numbers or both text")
    if has_number and field in _TEXT_FIELDS:
        raise ValueError(
            f"the bounds {reprlib.repr(operand)} are numbers, but this field is text, in which "
            "10 sorts before 9. Store numbers in the metadata"
        )
    return bounds


def _parse_value(field: str, value: Any) -> Scalar | None:
    if value is None:
        return None
    if field == "taken_at":
        # Timestamps are compared in the photo's local time, so the UTC offset is dropped.
        return normalize_iso_time(str(value))[: len("2024-05-31T14:30:00")]
    if isinstance(value, str):
        return validate_text(value)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError(f"{reprlib.repr(value)} is not text, a finite number, true, false or null")
