"""Translates search filters to SQL, and flattens image metadata into filterable rows."""

import hashlib
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from facesearch.core.arrays import Ids
from facesearch.store.db.columns import build_in_clause
from facesearch.store.db.database import Connection
from facesearch.store.schema import faces, image_values, images

Scalar = str | int | float | bool
METADATA_PREFIX = "metadata."
# PostgreSQL limits the size of index entries, so longer text is truncated and its hash appended.
_MAX_INDEXED_CHARACTERS = 200
# Sorts after any character of a timestamp, so that a date as upper bound includes that whole day.
_UPPER_BOUND_SUFFIX = "~"
_MIDNIGHT = "T00:00:00"


class ValueRange(NamedTuple):
    gte: Scalar | None
    lte: Scalar | None


Operand = ValueRange | list[Scalar | None]


class Condition(NamedTuple):
    """A field with its allowed range or values. The value None matches an unset field."""

    field: str
    operand: Operand

    @property
    def matches_unset(self) -> bool:
        return not isinstance(self.operand, ValueRange) and None in self.operand


def build_value_rows(
    collection_id: int, image_id: int, metadata: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return the `image_values` rows for `metadata`, one per scalar value."""
    owner = {"collection_id": collection_id, "image_id": image_id}
    return [
        owner
        | {"name": to_index_key(name), "text": to_index_key(value), "number": _to_number(value)}
        for key, content in metadata.items()
        for name, value in _flatten_metadata(key, content)
    ]


def list_matching_face_ids(
    connection: Connection,
    collection_id: int,
    conditions: list[Condition],
    face_ids: Ids | None = None,
) -> Ids:
    """Return the ids of the faces that meet all `conditions`, among `face_ids` if given."""
    if face_ids is not None and not len(face_ids):
        return face_ids
    scope = _Scope(collection_id, None if face_ids is None else _select_faces_by_id(face_ids))
    selects = [_select_by_condition(scope, condition) for condition in conditions]
    return np.array(connection.scalars(sa.intersect(*selects)).all(), np.int64)


class _Scope(NamedTuple):
    """The rows on which a filter is evaluated: a collection's, or only those of some faces."""

    collection_id: int
    subset: sa.CTE | None  # the faces' `id` and `image_id`

    def build_clause(self, table: sa.Table) -> sa.ColumnElement[bool]:
        if self.subset is None:
            return table.c.collection_id == self.collection_id
        # Without a condition on `collection_id`, the planner cannot choose an index of values,
        # which would read the whole collection.
        if table is faces:
            return faces.c.id.in_(sa.select(self.subset.c.id))
        return _get_image_id_column(table).in_(sa.select(self.subset.c.image_id))


def _select_faces_by_id(face_ids: Ids) -> sa.CTE:
    is_selected = build_in_clause(faces.c.id, face_ids.tolist())
    return sa.select(faces.c.id, faces.c.image_id).where(is_selected).cte()


def _get_image_id_column(table: sa.Table) -> sa.ColumnElement[int]:
    return images.c.id if table is images else table.c.image_id


def _flatten_metadata(name: str, content: Any) -> Iterator[tuple[str, Scalar]]:
    """Yield each scalar in `content` with its dotted path. List elements share a path."""
    if isinstance(content, dict):
        for key, child in content.items():
            yield from _flatten_metadata(f"{name}.{key}", child)
    elif isinstance(content, list):
        for child in content:
            yield from _flatten_metadata(name, child)
    elif content is not None:
        yield name, content


def _to_text(value: Scalar) -> str:
    """Return the same text for 2019, 2019.0 and "2019", which a CSV file cannot distinguish."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)


def to_index_key(value: Scalar) -> str:
    text = _to_text(value)
    if len(text) <= _MAX_INDEXED_CHARACTERS:
        return text
    return text[:_MAX_INDEXED_CHARACTERS] + hashlib.sha256(text.encode()).hexdigest()


def _to_number(value: Scalar) -> float | None:
    try:
        number = float(_to_text(value))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _select_by_condition(scope: _Scope, condition: Condition) -> sa.Select[int]:
    field, operand = condition
    selects = [] if operand == [None] else [_select_by_value(scope, field, operand)]
    if condition.matches_unset:
        ids_with_field = _select_by_value(scope, field, ValueRange(None, None))
        all_ids = sa.select(faces.c.id).where(scope.build_clause(faces))
        selects.append(all_ids.where(faces.c.id.not_in(ids_with_field)))
    return _build_union(selects)


def _select_by_value(scope: _Scope, field: str, operand: Operand) -> sa.Select[int]:
    """Select the ids of the faces whose `field` is set and matches `operand`."""

    def select_ids(table: sa.Table, *clauses: sa.ColumnElement[bool]) -> sa.Select[int]:
        clauses = (scope.build_clause(table), *clauses)
        if table is faces:
            return sa.select(faces.c.id).where(*clauses)
        image_id = _get_image_id_column(table)
        return sa.select(faces.c.id).where(
            faces.c.image_id.in_(sa.select(image_id).where(*clauses))
        )

    match field:
        case "label":
            return select_ids(faces, build_text_clause(faces.c.label, operand))
        case "filename":
            return select_ids(images, build_text_clause(images.c.filename, operand))
        case "external_id":
            return _build_union(
                [
                    select_ids(table, build_text_clause(table.c[field], operand))
                    for table in (faces, images)
                ]
            )
        case "taken_at":
            return select_ids(images, build_time_clause(operand))
    name = to_index_key(field.removeprefix(METADATA_PREFIX))
    return select_ids(image_values, image_values.c.name == name, build_metadata_clause(operand))


def _build_union(selects: list[sa.Select[int]]) -> sa.Select[int]:
    return selects[0] if len(selects) == 1 else sa.select(sa.union(*selects).subquery().c.id)


def _build_range_clause(
    column: sa.ColumnElement[Any], low: object, high: object
) -> sa.ColumnElement[bool]:
    clauses: list[sa.ColumnElement[bool]] = [column.is_not(None)]
    if low is not None:
        clauses.append(column >= low)
    if high is not None:
        clauses.append(column <= high)
    return sa.and_(*clauses)


def build_text_clause(column: sa.ColumnElement[str], operand: Operand) -> sa.ColumnElement[bool]:
    texts = [None if value is None else _to_text(value) for value in operand]
    if isinstance(operand, ValueRange):
        return _build_range_clause(column, *texts)
    return column.in_([text for text in texts if text is not None])


def build_time_clause(operand: Operand) -> sa.ColumnElement[bool]:
    ranges = (
        [operand]
        if isinstance(operand, ValueRange)
        else [ValueRange(value, value) for value in operand if value]
    )
    clauses = [
        _build_range_clause(
            images.c.taken_at,
            start and str(start).removesuffix(_MIDNIGHT),
            end and f"{end}{_UPPER_BOUND_SUFFIX}",
        )
        for start, end in ranges
    ]
    # A photo with a date and no time may have been taken at any hour of that day.
    days = [str(start).partition("T")[0] for start, _ in ranges if "T" in str(start)]
    return sa.or_(images.c.taken_at.in_(days), *clauses)


def build_metadata_clause(operand: Operand) -> sa.ColumnElement[bool]:
    if not isinstance(operand, ValueRange):
        return image_values.c.text.in_(
            [to_index_key(value) for value in operand if value is not None]
        )
    if any(isinstance(bound, int | float) for bound in operand):
        bounds = [None if bound is None else _to_number(bound) for bound in operand]
        return _build_range_clause(image_values.c.number, *bounds)
    return build_text_clause(image_values.c.text, operand)
