"""Queries on encodings (how features are extracted) and generations (an encoding with a pool)."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.core.pool import Pool
from facesearch.store.db.columns import get_record_columns, get_utc_now
from facesearch.store.db.database import Connection, allocate_ids, insert_rows, insert_with_new_ids
from facesearch.store.repositories.collections import IS_DELETED
from facesearch.store.schema import collections, encodings, generations


class Encoding(NamedTuple):
    """A feature extraction method. Only `dimension` is set for a vector collection."""

    dimension: int
    pack: str | None = None
    pack_source: str | None = None
    pack_fingerprint: str | None = None
    recipe: str | None = None
    recipe_state: bytes | None = None


class Generation(NamedTuple):
    id: int
    encoding_id: int
    match_threshold: float
    learned: bool
    created_at: datetime
    pool: Pool
    encoding: Encoding


def insert_first_generation(
    connection: Connection, collection_id: int, encoding: Encoding, pool: Pool, threshold: float
) -> Generation:
    """Insert an encoding with its first generation."""
    row = encoding._asdict() | {"collection_id": collection_id}
    (encoding_id,) = insert_with_new_ids(connection, encodings, [row])
    generation = reserve_generation_id(
        connection, Generation(0, encoding_id, threshold, False, get_utc_now(), pool, encoding)
    )
    insert_generation(connection, generation)
    return generation


def reserve_generation_id(connection: Connection, draft: Generation) -> Generation:
    """Return `draft` with a new id, so that its index can be built before it is inserted."""
    return draft._replace(id=allocate_ids(connection, generations).start, created_at=get_utc_now())


def insert_generation(connection: Connection, generation: Generation) -> None:
    row = {name: getattr(generation, name) for name in Generation._fields if name in generations.c}
    insert_rows(connection, generations, [row | {"pool": generation.pool.to_bytes()}])


def find_generation(connection: Connection, generation_id: int) -> Generation | None:
    return next(iter(_query_generations(connection, generations.c.id == generation_id)), None)


def list_generations(connection: Connection, encoding_id: int) -> list[Generation]:
    return _query_generations(connection, generations.c.encoding_id == encoding_id)


def get_encodings_by_collection_name(connection: Connection) -> dict[str, Encoding]:
    """Return the current encoding, without its recipe, of each collection that has a pack."""
    statement = (
        sa.select(
            collections.c.name,
            encodings.c.dimension,
            encodings.c.pack,
            encodings.c.pack_source,
            encodings.c.pack_fingerprint,
        )
        .join(generations, generations.c.id == collections.c.generation_id)
        .join(encodings, encodings.c.id == generations.c.encoding_id)
        .where(encodings.c.recipe.is_not(None), ~IS_DELETED)
    )
    return {name: Encoding(*fields) for name, *fields in connection.execute(statement)}


def delete_generation(connection: Connection, generation_id: int) -> None:
    connection.execute(generations.delete().filter_by(id=generation_id))


def _query_generations(
    connection: Connection, condition: sa.ColumnElement[bool]
) -> list[Generation]:
    statement = sa.select(generations, *get_record_columns(encodings, Encoding)).join(encodings)
    return [
        Generation(
            row.id,
            row.encoding_id,
            row.match_threshold,
            row.learned,
            row.created_at,
            Pool.from_bytes(row.pool),
            Encoding(*row[len(generations.c) :]),
        )
        for row in connection.execute(statement.where(condition).order_by(generations.c.id))
    ]
