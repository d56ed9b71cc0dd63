"""The queries that migrate a collection to another encoding."""

from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import build_in_clause
from facesearch.store.db.database import Connection
from facesearch.store.repositories.jobs import UNFINISHED_STATES, JobKind
from facesearch.store.schema import (
    classifiers,
    collections,
    encodings,
    example_features,
    examples,
    face_features,
    faces,
    generations,
    images,
    jobs,
)


class FaceSource(NamedTuple):
    id: int
    x: int
    y: int
    width: int
    height: int
    landmarks: bytes
    thumbnail_key: str | None
    original_key: str | None
    original_erased: bool | None
    photo_width: int | None


_SELECT_SOURCES = sa.select(
    *faces.c[FaceSource._fields[:-3]], *images.c["original_key", "original_erased", "width"]
).outerjoin_from(faces, images)


def has_bare_vectors(connection: Connection, collection_id: int) -> bool:
    """Return whether the collection has a face that was added as a vector, without a photo."""
    statement = sa.select(faces.c.id).filter_by(collection_id=collection_id, image_id=None)
    return connection.scalar(statement.limit(1)) is not None


def list_images_missing_original(connection: Connection, collection_id: int) -> list[int]:
    """Return the ids of the images with faces whose original can be uploaded again."""
    statement = sa.select(images.c.id).filter_by(
        collection_id=collection_id, original_key=None, original_erased=False
    )
    has_faces = sa.exists().where(faces.c.image_id == images.c.id)
    return list(connection.scalars(statement.where(has_faces).order_by(images.c.id)))


def count_faces_without_original(connection: Connection, collection_id: int) -> int:
    statement = sa.select(sa.func.count()).select_from(faces.join(images))
    return connection.execute(
        statement.where(images.c.collection_id == collection_id, images.c.original_key.is_(None))
    ).scalar_one()


def list_face_sources(connection: Connection, face_ids: list[int]) -> list[FaceSource]:
    rows = connection.execute(
        _SELECT_SOURCES.where(build_in_clause(faces.c.id, face_ids)).order_by(faces.c.id)
    )
    return [FaceSource._make(row) for row in rows]


def list_unencoded_face_ids(
    connection: Connection, collection_id: int, encoding_id: int, after: int, limit: int
) -> list[int]:
    is_encoded = sa.exists().where(
        face_features.c.face_id == faces.c.id, face_features.c.encoding_id == encoding_id
    )
    statement = sa.select(faces.c.id).where(
        faces.c.collection_id == collection_id, faces.c.id > after
    )
    return list(connection.scalars(statement.where(~is_encoded).order_by(faces.c.id).limit(limit)))


def list_unencoded_crops(
    connection: Connection, collection_id: int, encoding_id: int
) -> dict[int, str]:
    """Return the crop key, by example id, of each example without features in `encoding_id`."""
    is_encoded = sa.exists().where(
        example_features.c.example_id == examples.c.id,
        example_features.c.encoding_id == encoding_id,
    )
    statement = sa.select(examples.c.id, examples.c.crop_key).join_from(examples, classifiers)
    in_collection = classifiers.c.collection_id == collection_id
    rows = connection.execute(
        statement.where(in_collection, examples.c.crop_key.is_not(None), ~is_encoded)
    )
    return {row.id: row.crop_key for row in rows}


def list_unused_encoding_ids(connection: Connection) -> list[int]:
    """Return the ids of superseded or abandoned encodings, except during an encoding job."""
    current_encoding_ids = sa.select(generations.c.encoding_id).join(
        collections, collections.c.generation_id == generations.c.id
    )
    active_collection_ids = sa.select(jobs.c.collection_id).where(
        jobs.c.kind == JobKind.ENCODING,
        jobs.c.state.in_(UNFINISHED_STATES),
    )
    is_unused = encodings.c.id.not_in(current_encoding_ids) & encodings.c.collection_id.not_in(
        active_collection_ids
    )
    return list(connection.scalars(sa.select(encodings.c.id).where(is_unused)))


def delete_encodings(connection: Connection, ids: list[int]) -> None:
    connection.execute(encodings.delete().where(build_in_clause(encodings.c.id, ids)))
