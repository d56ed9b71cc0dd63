"""Deletes the rows of a large collection in many short transactions, once it is hidden."""

import sqlalchemy as sa

from facesearch.store.blobs.blob_gc import schedule_blob_deletion, schedule_collection_blob_deletion
from facesearch.store.db.database import Connection
from facesearch.store.db.secure_delete import request_secure_delete
from facesearch.store.repositories import keys
from facesearch.store.repositories.collections import DELETED_NAME_PREFIX, IS_DELETED, Collection
from facesearch.store.repositories.faces import delete_faces
from facesearch.store.repositories.images import delete_images
from facesearch.store.schema import (
    classifiers,
    collections,
    examples,
    faces,
    images,
    job_blobs,
    jobs,
)

BATCH_SIZE = 4000  # rows per transaction, which bounds how long other writers wait


def hide_collection(connection: Connection, collection: Collection) -> None:
    """Make the collection unreachable and free its name. Only `purge_batch` finds it afterwards."""
    job_ids = sa.select(jobs.c.id).filter_by(collection_id=collection.id)
    schedule_blob_deletion(connection, job_blobs.c.key, job_blobs.c.job_id.in_(job_ids))
    connection.execute(jobs.delete().filter_by(collection_id=collection.id))
    classifier_ids = sa.select(classifiers.c.id).filter_by(collection_id=collection.id)
    is_uploaded = examples.c.classifier_id.in_(classifier_ids) & examples.c.crop_key.is_not(None)
    schedule_blob_deletion(connection, examples.c.crop_key, is_uploaded)
    connection.execute(examples.delete().where(is_uploaded))
    # These values leave no work for the periodic tasks that select collections by their columns.
    idle_values = {"retention_days": None, "expires_at": None, "classifiers_version": 0}
    statement = collections.update().filter_by(id=collection.id).values(idle_values)
    name = f"{DELETED_NAME_PREFIX}{collection.id}"
    connection.execute(statement.values(name=name, face_count=0, image_count=0))
    # A new collection of the same name would inherit the grants.
    keys.remove_collection(connection, collection.name)


def list_hidden_ids(connection: Connection) -> list[int]:
    return list(connection.scalars(sa.select(collections.c.id).where(IS_DELETED)))


def is_hidden(connection: Connection, collection_id: int) -> bool:
    statement = sa.select(collections.c.id).where(collections.c.id == collection_id, IS_DELETED)
    return connection.scalar(statement) is not None


def purge_batch(connection: Connection, collection_id: int) -> bool:
    """Delete some rows of a hidden collection, or at last the collection. Return False then."""
    # The row lock keeps two processes from scheduling the same blobs.
    connection.execute(sa.select(collections.c.id).filter_by(id=collection_id).with_for_update())
    for table, delete_rows in (
        (faces, delete_faces),
        (images, delete_images),
        (classifiers, _delete_classifiers),
    ):
        statement = sa.select(table.c.id).filter_by(collection_id=collection_id)
        if ids := list(connection.scalars(statement.order_by(table.c.id).limit(BATCH_SIZE))):
            delete_rows(connection, ids)
            return True
    delete_remaining_rows(connection, collection_id)
    return False


def delete_remaining_rows(connection: Connection, collection_id: int) -> None:
    schedule_collection_blob_deletion(connection, collection_id)
    connection.execute(collections.delete().filter_by(id=collection_id))
    request_secure_delete(connection)


def _delete_classifiers(connection: Connection, ids: list[int]) -> None:
    connection.execute(classifiers.delete().where(classifiers.c.id.in_(ids)))
