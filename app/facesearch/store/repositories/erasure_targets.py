"""The queries and updates that an erasure runs on faces, photos and example crops."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from more_itertools import chunked

from facesearch.core.arrays import Floats
from facesearch.store.blobs.blob_gc import claim_blobs, schedule_blob_deletion
from facesearch.store.db.database import Connection
from facesearch.store.repositories import features
from facesearch.store.repositories.generations import Generation
from facesearch.store.schema import (
    BLOB_OWNERS,
    classifiers,
    examples,
    face_features,
    faces,
    pending_blobs,
)

BlobKind = Literal["photo", "preview", "face", "example"]

_LABELS_PER_QUERY = 1000


def find_labelled_faces(
    connection: Connection, collection_id: int, labels: Iterable[str]
) -> dict[int, str]:
    """Return the label of each face that has one of `labels`, by face id."""
    statement = sa.select(faces.c.id, faces.c.label).filter_by(collection_id=collection_id)
    return {
        row.id: row.label
        for batch in chunked(labels, _LABELS_PER_QUERY)
        for row in connection.execute(statement.where(faces.c.label.in_(batch)))
    }


def list_ids_with_uploaded_examples(connection: Connection, collection_id: int) -> list[int]:
    """Return the ids of the classifiers that have an example that is not a stored face."""
    uploaded = sa.select(examples.c.classifier_id).filter_by(face_id=None)
    statement = sa.select(classifiers.c.id).where(
        classifiers.c.id.in_(uploaded), classifiers.c.collection_id + 0 == collection_id
    )
    return list(connection.scalars(statement))


def iter_features_after(
    connection: Connection, collection_id: int, generation: Generation, face_id: int
) -> Iterator[Floats]:
    """Yield, in batches, the features of the faces that were added after `face_id`."""
    statement = (
        sa.select(face_features.c.features)
        .join_from(faces, face_features)
        .where(faces.c.collection_id == collection_id, faces.c.id > face_id)
        .where(face_features.c.encoding_id == generation.encoding_id)
    )
    for rows in connection.scalars(statement).partitions(features.BATCH_ROWS):
        yield features.from_bytes(rows, generation.encoding.dimension)


def has_upload_in_flight(connection: Connection, collection_id: int, since: datetime) -> bool:
    """Return whether an upload has uncommitted blob keys that were registered after `since`."""
    is_unclaimed = sa.exists().where(
        pending_blobs.c.key.startswith(f"{collection_id}/"), pending_blobs.c.written_at > since
    )
    return bool(connection.scalar(sa.select(is_unclaimed)))


def replace_blob(
    connection: Connection, kind: BlobKind, owner_id: int, old_key: str, new_key: str | None
) -> bool:
    """Replace a row's `old_key` with `new_key`, and return whether it still had `old_key`."""
    key_column, id_column = BLOB_OWNERS[kind]
    is_unchanged = sa.and_(id_column == owner_id, key_column == old_key)
    schedule_blob_deletion(connection, key_column, is_unchanged)
    claim_blobs(connection, [new_key])
    update = sa.update(key_column.table).where(is_unchanged).values({key_column: new_key})
    return connection.execute(update).rowcount > 0
