"""The queries and repairs of `facesearch check`."""

from typing import Any

import sqlalchemy as sa

from facesearch.store import schema
from facesearch.store.db.database import Connection
from facesearch.store.schema import (
    classifiers,
    collections,
    example_features,
    examples,
    face_features,
    faces,
    generations,
    images,
    pending_blobs,
)

PENDING_OWNER = "unnamed"


def find_corruption(connection: Connection) -> list[str]:
    """Return the errors from SQLite's integrity checks. PostgreSQL is not checked."""
    if connection.dialect.name != "sqlite":
        return []
    messages = connection.exec_driver_sql("PRAGMA integrity_check(5)").scalars().all()
    if messages != ["ok"]:
        return [" ".join(line.split()) for line in messages]
    tables = set(connection.exec_driver_sql("PRAGMA foreign_key_check").scalars())
    return [f"rows of {table} reference a missing row" for table in sorted(tables)]


def find_lagging_counters(connection: Connection) -> dict[str, int]:
    """Return the max_id id, by table name, of each table whose counter is below that id."""
    max_ids = {}
    for name, last_id in connection.execute(schema.counters.select()).all():
        columns = schema.metadata.tables[name].c
        ids = columns.id if "id" in columns else columns.group_id
        max_id = connection.scalar(sa.select(sa.func.max(ids)))
        if max_id and max_id > last_id:
            max_ids[name] = max_id
    return max_ids


def get_last_collection_id(connection: Connection) -> int:
    counter = sa.select(schema.counters.c.last_id).filter_by(name=collections.name)
    last_id: int = connection.execute(counter).scalar_one()
    return last_id


def advance_counter(connection: Connection, name: str, last_id: int) -> None:
    statement = schema.counters.update().filter_by(name=name)
    is_lagging = schema.counters.c.last_id < last_id
    connection.execute(statement.where(is_lagging).values(last_id=last_id))


def count_collection_rows(connection: Connection, collection_id: int) -> dict[str, int]:
    def count_rows(table: sa.Table) -> int:
        rows = sa.select(sa.func.count()).where(table.c.collection_id == collection_id)
        return connection.execute(rows).scalar_one()

    return {"image_count": count_rows(images), "face_count": count_rows(faces)}


def list_face_ids(connection: Connection, collection_id: int) -> list[int]:
    return list(connection.scalars(sa.select(faces.c.id).filter_by(collection_id=collection_id)))


def find_rows_without_features(connection: Connection, collection_id: int) -> dict[str, list[int]]:
    """Return the ids of faces and uploaded examples with missing or wrongly sized features."""
    encoding = connection.execute(
        sa.select(schema.encodings.c.id, schema.encodings.c.dimension)
        .join(generations)
        .join(collections, collections.c.generation_id == generations.c.id)
        .where(collections.c.id == collection_id)
    ).one()

    def find_invalid_ids(owners: sa.Select[int], owner_id: sa.Column[int]) -> list[int]:
        columns = owner_id.table.c
        has_features = sa.exists().where(
            owner_id == owners.selected_columns.id,
            columns.encoding_id == encoding.id,
            sa.func.length(columns.features) == 4 * encoding.dimension,
        )
        return list(connection.scalars(owners.where(~has_features)))

    face_ids = sa.select(faces.c.id).filter_by(collection_id=collection_id)
    uploaded_ids = sa.select(examples.c.id).filter_by(face_id=None).join(classifiers)
    example_ids = uploaded_ids.where(classifiers.c.collection_id == collection_id)
    return {
        "face": find_invalid_ids(face_ids, face_features.c.face_id),
        "example": find_invalid_ids(example_ids, example_features.c.example_id),
    }


def get_blob_owners(connection: Connection) -> dict[str, tuple[str, int]]:
    """Return the kind and id of the row that references each blob, by blob key."""
    owners: dict[str, tuple[str, int]] = {}
    pending_columns: dict[str, Any] = {PENDING_OWNER: (pending_blobs.c.key, sa.literal_column("0"))}
    for kind, (key, owner_id) in (schema.BLOB_OWNERS | pending_columns).items():
        for row in connection.execute(sa.select(key, owner_id).where(key.is_not(None))):
            owners.setdefault(row[0], (kind, row[1]))
    return owners
