"""Reads and writes face features, which are stored as little-endian float32."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from facesearch.core.arrays import Floats, Ids
from facesearch.core.candidates import FaceBatch
from facesearch.store.db.bulk import insert_columns
from facesearch.store.db.columns import build_bound_in_clause
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories.generations import Generation
from facesearch.store.schema import face_features, faces

BATCH_ROWS = 16_384

_SELECT_FEATURES = (
    sa.select(faces.c.id, face_features.c.features, sa.func.coalesce(faces.c.image_id, -1))
    .join_from(faces, face_features)
    .where(face_features.c.encoding_id == sa.bindparam("encoding_id"))
    .order_by(faces.c.id)
)
_SELECT_BY_IDS = _SELECT_FEATURES.where(build_bound_in_clause(faces.c.id))


def to_bytes(features: Floats) -> bytes:
    return np.asarray(features, "<f4").tobytes()


def from_bytes(rows: Iterable[bytes], dimension: int) -> Floats:
    """Decode `rows` into an array of shape (row count, `dimension`)."""
    return np.frombuffer(b"".join(rows), "<f4").reshape(-1, dimension)


def insert_features(
    connection: Connection, encoding_id: int, face_ids: Sequence[int], features: Iterable[Floats]
) -> None:
    columns: dict[str, Iterable[Any]] = {"face_id": face_ids, "features": map(to_bytes, features)}
    insert_columns(connection, face_features, columns, encoding_id=encoding_id)


def load_features(database: Database, generation: Generation, ids: Ids) -> FaceBatch:
    """Return the faces in `ids` that have features in `generation`, in ascending id order."""
    with database.connect() as connection:
        values = {"ids": ids.tolist(), "encoding_id": generation.encoding_id}
        return _to_face_batch(connection.execute(_SELECT_BY_IDS, values).all(), generation)


def iter_features(
    database: Database, collection_id: int, generation: Generation, after_id: int = 0
) -> Iterator[FaceBatch]:
    """Yield the faces by ascending id. No transaction stays open between batches."""
    statement = _SELECT_FEATURES.where(faces.c.collection_id == collection_id).limit(BATCH_ROWS)
    last_id = after_id
    while True:
        with database.connect() as connection:
            batch = statement.where(faces.c.id > last_id)
            rows = connection.execute(batch, {"encoding_id": generation.encoding_id}).all()
        if not rows:
            return
        last_id = rows[-1].id
        yield _to_face_batch(rows, generation)


def _to_face_batch(rows: Sequence[Any], generation: Generation) -> FaceBatch:
    ids, features, photo_ids = zip(*rows, strict=True) if rows else ((), (), ())
    return FaceBatch(
        np.array(ids, np.int64),
        from_bytes(features, generation.encoding.dimension),
        np.array(photo_ids, np.int64),
    )
