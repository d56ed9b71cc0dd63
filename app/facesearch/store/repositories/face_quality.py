"""Queries on the quality of detected faces."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.database import Connection
from facesearch.store.schema import collections, faces


class UnmeasuredFace(NamedTuple):
    id: int
    generation_id: int  # the current one of its collection


def list_unmeasured_faces(
    connection: Connection, after_id: int, limit: int
) -> list[UnmeasuredFace]:
    statement = (
        sa.select(faces.c.id, collections.c.generation_id)
        .join_from(faces, collections)
        .where(faces.c.quality.is_(None), faces.c.image_id.is_not(None), faces.c.id > after_id)
    )
    rows = connection.execute(statement.order_by(faces.c.id).limit(limit))
    return [UnmeasuredFace(*row) for row in rows]


def set_qualities(connection: Connection, quality_by_face_id: Mapping[int, float]) -> None:
    if quality_by_face_id:
        connection.execute(
            faces.update().where(faces.c.id == sa.bindparam("face_id")),
            [
                {"face_id": face_id, "quality": quality}
                for face_id, quality in quality_by_face_id.items()
            ],
        )
