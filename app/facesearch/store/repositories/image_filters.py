"""Translates filters to conditions on photos, which include the photos without a face."""

import sqlalchemy as sa

from facesearch.store.db.database import Connection
from facesearch.store.repositories.filters import (
    METADATA_PREFIX,
    Condition,
    Operand,
    ValueRange,
    build_metadata_clause,
    build_text_clause,
    build_time_clause,
    to_index_key,
)
from facesearch.store.schema import faces, image_values, images

_ANY_VALUE = ValueRange(None, None)


def build_image_clause(collection_id: int, condition: Condition) -> sa.ColumnElement[bool]:
    """Return the clause on `images`. A photo has a label if any of its faces has it."""
    field, operand = condition
    clauses = [] if operand == [None] else [_build_value_clause(collection_id, field, operand)]
    if condition.matches_unset:
        clauses.append(_build_unset_clause(field))
    return sa.or_(*clauses)


def is_field_in_use(connection: Connection, collection_id: int, field: str) -> bool:
    """Return whether any photo of the collection has a value for `field`."""
    has_value = _build_value_clause(collection_id, field, _ANY_VALUE)
    statement = sa.select(sa.exists().where(images.c.collection_id == collection_id, has_value))
    return bool(connection.scalar(statement))


def _build_value_clause(collection_id: int, field: str, operand: Operand) -> sa.ColumnElement[bool]:
    if field == "taken_at":
        return build_time_clause(operand)
    if field in ("filename", "external_id"):
        return build_text_clause(images.c[field], operand)
    return images.c.id.in_(_select_image_ids(collection_id, field, operand))


def _build_unset_clause(field: str) -> sa.ColumnElement[bool]:
    if field in ("taken_at", "filename", "external_id"):
        return images.c[field].is_(None)
    # Without a condition on the collection, the only usable index is the one on `image_id`.
    if field == "label":
        return ~sa.exists().where(faces.c.image_id == images.c.id, faces.c.label.is_not(None))
    name = _get_value_name(field)
    return ~sa.exists().where(image_values.c.image_id == images.c.id, image_values.c.name == name)


def _select_image_ids(collection_id: int, field: str, operand: Operand) -> sa.Select[int]:
    if field == "label":
        statement = sa.select(faces.c.image_id).filter_by(collection_id=collection_id)
        return statement.where(build_text_clause(faces.c.label, operand))
    name = _get_value_name(field)
    statement = sa.select(image_values.c.image_id).filter_by(collection_id=collection_id, name=name)
    return statement.where(build_metadata_clause(operand))


def _get_value_name(field: str) -> str:
    return to_index_key(field.removeprefix(METADATA_PREFIX))
