"""Queries on uploaded photos."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from facesearch.store.blobs.blob_gc import claim_blobs, schedule_blob_deletion
from facesearch.store.db.columns import build_in_clause, get_record_columns
from facesearch.store.db.database import Connection, insert_rows, insert_with_new_ids
from facesearch.store.repositories.filters import build_value_rows
from facesearch.store.schema import faces, image_values, images
from facesearch.store.search_text import build_search_text


class NewImage(NamedTuple):
    sha256: str
    filename: str
    media_type: str
    width: int
    height: int
    external_id: str | None
    taken_at: str | None
    metadata: dict[str, Any]
    original_key: str | None
    main_face_deleted: bool = False
    preview_key: str | None = None
    orientation: int | None = None


class StoredImage(NamedTuple):
    id: int
    collection_id: int
    sha256: str
    filename: str
    media_type: str
    width: int
    height: int
    external_id: str | None
    taken_at: str | None
    metadata: dict[str, Any]
    original_key: str | None
    preview_key: str | None
    orientation: int | None
    original_erased: bool
    main_face_deleted: bool
    created_at: datetime

    @property
    def accepts_original(self) -> bool:
        """Whether the photo was added while `keep_originals` was false."""
        return self.original_key is None and not self.original_erased

    @property
    def accepts_preview(self) -> bool:
        """Whether the photo was added while `keep_originals` and `keep_previews` were false."""
        return self.accepts_original and self.preview_key is None


_SELECT_IMAGES = sa.select(*get_record_columns(images, StoredImage))
_SELECT_BY_DIGESTS = _SELECT_IMAGES.where(
    images.c.collection_id == sa.bindparam("collection_id"),
    images.c.sha256.in_(sa.bindparam("digests", expanding=True)),
)


def insert_images(
    connection: Connection, collection_id: int, new_images: Sequence[NewImage]
) -> range:
    rows = [
        image._asdict() | {"collection_id": collection_id} | _get_derived_values(image)
        for image in new_images
    ]
    ids = insert_with_new_ids(connection, images, rows)
    claim_blobs(
        connection, [key for image in new_images for key in (image.original_key, image.preview_key)]
    )
    values = [
        row
        for image_id, image in zip(ids, new_images, strict=True)
        for row in build_value_rows(collection_id, image_id, image.metadata)
    ]
    insert_rows(connection, image_values, values)
    return ids


def find_image(connection: Connection, image_id: int) -> StoredImage | None:
    row = connection.execute(_SELECT_IMAGES.filter_by(id=image_id)).first()
    return StoredImage._make(row) if row else None


def get_original_keys(connection: Connection, ids: Iterable[int]) -> dict[int, str | None]:
    """Return the `original_key` of each existing image in `ids`, by image id."""
    statement = sa.select(images.c.id, images.c.original_key)
    rows = connection.execute(statement.where(build_in_clause(images.c.id, ids)))
    return {row.id: row.original_key for row in rows}


def get_images_by_digest(
    connection: Connection, collection_id: int, digests: Iterable[str]
) -> dict[str, StoredImage]:
    values = {"collection_id": collection_id, "digests": list(digests)}
    return {
        row.sha256: StoredImage._make(row) for row in connection.execute(_SELECT_BY_DIGESTS, values)
    }


def list_expired_image_ids(
    connection: Connection, collection_id: int, created_before: datetime, limit: int
) -> list[int]:
    statement = sa.select(images.c.id).filter_by(collection_id=collection_id)
    return list(
        connection.scalars(statement.where(images.c.created_at < created_before).limit(limit))
    )


def update_image(connection: Connection, image: StoredImage, values: dict[str, Any]) -> StoredImage:
    updated_image = image._replace(**values)
    if values:
        row = values | _get_derived_values(updated_image)
        connection.execute(images.update().filter_by(id=image.id).values(row))
    if "metadata" in values:
        connection.execute(image_values.delete().filter_by(image_id=image.id))
        rows = build_value_rows(image.collection_id, image.id, values["metadata"])
        insert_rows(connection, image_values, rows)
    return updated_image


def mark_main_faces_deleted(connection: Connection, face_ids: Iterable[int]) -> None:
    """Flag the images whose main face is in `face_ids`. Call it before deleting those faces."""
    other_faces = faces.alias()
    has_earlier_face = sa.exists().where(
        other_faces.c.image_id == faces.c.image_id, other_faces.c.id < faces.c.id
    )
    image_ids = sa.select(faces.c.image_id).where(
        build_in_clause(faces.c.id, face_ids), ~has_earlier_face
    )
    connection.execute(
        images.update().where(images.c.id.in_(image_ids)).values(main_face_deleted=True)
    )


def attach_original(connection: Connection, image: StoredImage, key: str) -> StoredImage:
    claim_blobs(connection, [key])
    return update_image(connection, image, {"original_key": key})


def attach_preview(connection: Connection, image: StoredImage, key: str) -> StoredImage:
    claim_blobs(connection, [key])
    return update_image(connection, image, {"preview_key": key})


def delete_images(connection: Connection, ids: Iterable[int]) -> int:
    """Delete the images `ids`, and return how many existed. Delete their faces first."""
    condition = build_in_clause(images.c.id, ids)
    schedule_blob_deletion(connection, images.c.original_key, condition)
    schedule_blob_deletion(connection, images.c.preview_key, condition)
    return connection.execute(images.delete().where(condition)).rowcount


def _get_derived_values(image: NewImage | StoredImage) -> dict[str, str]:
    return {"search_text": build_search_text(image.filename, image.external_id, image.metadata)}
