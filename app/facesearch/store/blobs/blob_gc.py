"""Garbage collection of blobs, through the `pending_blobs` table.

A key is inserted before its blob is written, removed by the transaction that references the blob,
and inserted again by the transaction that deletes the reference. A crash therefore leaks no blob.
Only keys in the table are deleted, so a server started with the wrong database deletes nothing.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from datetime import datetime

import sqlalchemy as sa
from more_itertools import chunked

from facesearch.errors import UnavailableError
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Connection, Database, insert_rows
from facesearch.store.schema import (
    classifiers,
    examples,
    faces,
    images,
    job_blobs,
    jobs,
    pending_blobs,
)

_KEY_BATCH_SIZE = 1000
_IS_UNCOMMITTED = pending_blobs.c.written_at.is_not(None)


class TrackedBlobStore:
    """A blob store whose new blobs are garbage collected unless `claim_blobs` commits them."""

    def __init__(self, database: Database, blobs: BlobStore) -> None:
        self._database = database
        self._blobs = blobs

    def register_keys(self, keys: Iterable[str]) -> None:
        """Record `keys` as uncommitted in advance, so that many `put` calls share one commit."""
        if rows := [{"key": key, "written_at": get_utc_now()} for key in keys]:
            with self._database.begin_write() as connection:
                insert_rows(connection, pending_blobs, rows)

    def put(self, blobs: Mapping[str, bytes], registered_keys: Container[str] = ()) -> None:
        self.register_keys(key for key in blobs if key not in registered_keys)
        self._blobs.put(blobs)

    def get(self, key: str) -> bytes:
        return self._blobs.get(key)

    def delete(self, keys: Iterable[str]) -> None:
        self._blobs.delete(keys)

    def list(self) -> Iterator[str]:
        return self._blobs.list()


def claim_blobs(connection: Connection, keys: Iterable[str | None]) -> None:
    """Commit the blobs at `keys`, skipping None. Call it in the transaction that uses them."""
    for batch in chunked(filter(None, keys), _KEY_BATCH_SIZE):
        statement = pending_blobs.delete().where(pending_blobs.c.key.in_(batch), _IS_UNCOMMITTED)
        if connection.execute(statement).rowcount < len(batch):
            detail = "The upload was not committed in time, so its files were deleted. Retry it."
            raise UnavailableError("upload_expired", detail)


def expire_uncommitted_blobs(database: Database, written_before: datetime) -> int:
    """Schedule the deletion of uncommitted blobs older than `written_before`, and count them."""
    with database.begin_write() as connection:
        statement = pending_blobs.update().where(pending_blobs.c.written_at < written_before)
        return connection.execute(statement.values(written_at=None)).rowcount


def schedule_blob_deletion(
    connection: Connection, key_column: sa.ColumnElement[str], condition: sa.ColumnElement[bool]
) -> None:
    """Schedule the deletion of the blobs in `key_column` of the rows that meet `condition`."""
    keys = sa.select(key_column).where(condition, key_column.is_not(None))
    connection.execute(pending_blobs.insert().from_select(["key"], keys))


def schedule_collection_blob_deletion(connection: Connection, collection_id: int) -> None:
    classifier_ids = sa.select(classifiers.c.id).filter_by(collection_id=collection_id)
    job_ids = sa.select(jobs.c.id).filter_by(collection_id=collection_id)
    for key_column, condition in [
        (examples.c.crop_key, examples.c.classifier_id.in_(classifier_ids)),
        (job_blobs.c.key, job_blobs.c.job_id.in_(job_ids)),
        (faces.c.thumbnail_key, faces.c.collection_id == collection_id),
        (images.c.original_key, images.c.collection_id == collection_id),
        (images.c.preview_key, images.c.collection_id == collection_id),
    ]:
        schedule_blob_deletion(connection, key_column, condition)


def delete_scheduled_blobs(database: Database, blobs: BlobStore) -> bool:
    """Delete one batch of scheduled blobs, and return whether more may remain."""
    with database.connect() as connection:
        statement = sa.select(pending_blobs.c.key).where(~_IS_UNCOMMITTED)
        keys = list(connection.scalars(statement.limit(_KEY_BATCH_SIZE)))
    # Check for a backup after reading the keys: one that starts later cannot reference them.
    if not keys or database.is_backup_running():
        return False
    blobs.delete(keys)
    with database.begin_write() as connection:
        connection.execute(pending_blobs.delete().where(pending_blobs.c.key.in_(keys)))
    return len(keys) == _KEY_BATCH_SIZE
