"""Queries on which metadata fields a collection's photos have."""

import sqlalchemy as sa

from facesearch.store.db.database import Connection
from facesearch.store.repositories.filters import to_index_key
from facesearch.store.schema import image_values

_MAX_FIELD_NAMES = 1000
_MAX_EXAMINED_VALUES = 10_000


def has_field(connection: Connection, collection_id: int, name: str) -> bool:
    return connection.scalar(_select_values(collection_id, name).limit(1)) is not None


def find_text_value(connection: Connection, collection_id: int, name: str) -> str | None:
    """Return a value of the field that is not a number, from a bounded sample."""
    values = _select_values(collection_id, name).limit(_MAX_EXAMINED_VALUES).subquery()
    statement = sa.select(values.c.text).where(values.c.number.is_(None))
    text: str | None = connection.scalar(statement.limit(1))
    return text


def list_field_names(connection: Connection, collection_id: int) -> list[str]:
    """Take one index lookup per name, where DISTINCT would read every value."""
    column = image_values.c.name
    select_first = sa.select(sa.func.min(column)).where(
        image_values.c.collection_id == collection_id
    )
    names: list[str] = []
    name = connection.scalar(select_first)
    while name is not None and len(names) < _MAX_FIELD_NAMES:
        names.append(name)
        name = connection.scalar(select_first.where(column > name))
    return names


def _select_values(collection_id: int, name: str) -> sa.Select[str, float]:
    statement = sa.select(image_values.c.text, image_values.c.number)
    return statement.filter_by(collection_id=collection_id, name=to_index_key(name))
