"""Queries on the digests of erased people's names, and on the metadata that may hold a name."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from facesearch.store.db.database import Connection, insert_rows
from facesearch.store.db.lookup import list_existing_values
from facesearch.store.schema import classifiers, erased_names, image_values, images


def insert_digests(connection: Connection, erasure_id: int, digests: Iterable[str]) -> None:
    rows = [{"erasure_id": erasure_id, "name_digest": digest} for digest in digests]
    insert_rows(connection, erased_names, rows)


def list_stored_digests(connection: Connection, digests: Sequence[str]) -> set[str]:
    return list_existing_values(connection, erased_names.c.name_digest, digests)


def list_names_containing(
    connection: Connection, collection_id: int, name_keys: Iterable[str]
) -> list[str]:
    """Return the names of the people whose name key contains one of `name_keys`."""
    clauses = [classifiers.c.name_key.contains(key, autoescape=True) for key in name_keys]
    statement = sa.select(classifiers.c.name).filter_by(collection_id=collection_id)
    return list(connection.scalars(statement.where(sa.or_(sa.false(), *clauses))))


def iter_metadata(
    connection: Connection, collection_id: int, keys: Sequence[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the id and the metadata of each image that has a value for one of `keys`."""
    image_ids = sa.select(image_values.c.image_id).filter_by(collection_id=collection_id)
    statement = sa.select(*images.c["id", "metadata"]).where(
        images.c.id.in_(image_ids.where(image_values.c.name.in_(keys)))
    )
    for row in connection.execute(statement.execution_options(yield_per=1000)):
        yield row.id, row.metadata
