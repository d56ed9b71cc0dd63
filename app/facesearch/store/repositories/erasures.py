"""Queries on erasures, their plans, their tombstones and their upload blocks."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import build_in_clause, get_record_columns, get_utc_now
from facesearch.store.db.database import Connection, insert_rows, insert_with_new_ids
from facesearch.store.db.secure_delete import request_secure_delete
from facesearch.store.repositories.generations import Encoding
from facesearch.store.schema import erasure_plans, erasures, tombstones, upload_blocks


class StoredPlan(NamedTuple):
    id: str
    collection_id: int
    expires_at: datetime
    contents: dict[str, Any]
    matcher: bytes


class StoredErasure(NamedTuple):
    id: int
    created_at: datetime
    face_count: int
    file_count: int
    blocked_names: list[str] | None  # None without a permanent upload block


class UploadBlock(NamedTuple):
    erasure_id: int
    expires_at: datetime | None  # Set if the block applies only to uploads that were in flight.
    names: list[str]
    matcher: bytes
    encoding: Encoding  # The encoding of the features that `matcher` scores.


_SELECT_PLANS = sa.select(*get_record_columns(erasure_plans, StoredPlan))
_SELECT_LAST_ID = sa.select(sa.func.max(erasures.c.id)).where(
    erasures.c.collection_id == sa.bindparam("collection_id")
)


def insert_plan(connection: Connection, plan: StoredPlan) -> None:
    insert_rows(connection, erasure_plans, [plan._asdict()])


def find_plan(connection: Connection, collection_id: int, plan_id: str) -> StoredPlan | None:
    statement = _SELECT_PLANS.filter_by(collection_id=collection_id, id=plan_id)
    row = connection.execute(statement.where(erasure_plans.c.expires_at > get_utc_now())).first()
    return StoredPlan._make(row) if row else None


def list_plans(connection: Connection, collection_id: int) -> list[StoredPlan]:
    rows = connection.execute(_SELECT_PLANS.filter_by(collection_id=collection_id))
    return [StoredPlan._make(row) for row in rows]


def delete_plan(connection: Connection, plan_id: str) -> None:
    connection.execute(erasure_plans.delete().filter_by(id=plan_id))


def has_expired_rows(connection: Connection) -> bool:
    plans, blocks = (
        sa.exists().where(table.c.expires_at <= get_utc_now())
        for table in (erasure_plans, upload_blocks)
    )
    return bool(connection.scalar(sa.select(plans | blocks)))


def delete_expired_rows(connection: Connection) -> None:
    for table in (erasure_plans, upload_blocks):
        connection.execute(table.delete().where(table.c.expires_at <= get_utc_now()))
    request_secure_delete(connection)


def insert_erasure(
    connection: Connection,
    collection_id: int,
    face_count: int,
    digests: Mapping[int, str],
    pixel_digests: Mapping[int, str],
) -> int:
    """Record an erasure with a tombstone for each file digest and pixel digest, by image id."""
    row = {"collection_id": collection_id, "face_count": face_count, "file_count": len(digests)}
    (erasure_id,) = insert_with_new_ids(connection, erasures, [row])
    # A photo that was redacted before has earlier versions, which show this person too.
    earlier_tombstones = sa.select(*tombstones.c["fingerprint", "image_id"])
    fingerprints = {
        row.fingerprint: row.image_id
        for row in connection.execute(
            earlier_tombstones.where(build_in_clause(tombstones.c.image_id, digests))
        )
    }
    for image_id, digest in (*digests.items(), *pixel_digests.items()):
        fingerprints[_compute_fingerprint(collection_id, digest)] = image_id
    rows = [
        {"erasure_id": erasure_id, "fingerprint": fingerprint, "image_id": image_id}
        for fingerprint, image_id in fingerprints.items()
    ]
    insert_rows(connection, tombstones, rows)
    return erasure_id


def get_last_id(connection: Connection, collection_id: int) -> int:
    """Return the id of the collection's latest erasure, or 0."""
    return connection.scalar(_SELECT_LAST_ID, {"collection_id": collection_id}) or 0


def list_erasures(
    connection: Connection, collection_id: int, after: int, limit: int
) -> list[StoredErasure]:
    is_permanent_block = sa.and_(
        upload_blocks.c.erasure_id == erasures.c.id, upload_blocks.c.expires_at.is_(None)
    )
    statement = (
        sa.select(*erasures.c[StoredErasure._fields[:-1]], upload_blocks.c.names)
        .outerjoin_from(erasures, upload_blocks, is_permanent_block)
        .where(erasures.c.collection_id == collection_id, erasures.c.id > after)
    )
    rows = connection.execute(statement.order_by(erasures.c.id).limit(limit))
    return [StoredErasure._make(row) for row in rows]


def list_ids(connection: Connection, collection_id: int, after: int) -> list[int]:
    statement = sa.select(erasures.c.id).filter_by(collection_id=collection_id)
    return list(connection.scalars(statement.where(erasures.c.id > after)))


def has_erasure(connection: Connection, collection_id: int, erasure_id: int) -> bool:
    statement = sa.select(erasures.c.id).filter_by(collection_id=collection_id, id=erasure_id)
    return connection.scalar(statement) is not None


def delete_erasure(connection: Connection, erasure_id: int) -> None:
    connection.execute(erasures.delete().filter_by(id=erasure_id))


def find_erased_image_id(connection: Connection, collection_id: int, digest: str) -> int | None:
    """Return the id of the image whose tombstone has `digest`. The image may no longer exist."""
    fingerprint = _compute_fingerprint(collection_id, digest)
    statement = sa.select(tombstones.c.image_id).filter_by(fingerprint=fingerprint)
    image_id: int | None = connection.scalar(statement.limit(1))
    return image_id


def insert_block(connection: Connection, block: UploadBlock) -> None:
    encoding = block.encoding._asdict()
    row = block._asdict() | {"recipe_state": encoding.pop("recipe_state"), "encoding": encoding}
    insert_rows(connection, upload_blocks, [row])


def list_blocks(connection: Connection, collection_id: int) -> list[UploadBlock]:
    statement = sa.select(upload_blocks).join(erasures).filter_by(collection_id=collection_id)
    return [
        UploadBlock(
            row.erasure_id,
            row.expires_at,
            row.names,
            row.matcher,
            Encoding(**row.encoding, recipe_state=row.recipe_state),
        )
        for row in connection.execute(statement.order_by(upload_blocks.c.erasure_id))
    ]


def delete_block(connection: Connection, erasure_id: int) -> None:
    connection.execute(upload_blocks.delete().filter_by(erasure_id=erasure_id))


def _compute_fingerprint(collection_id: int, digest: str) -> str:
    """Hash the file's digest again, so that a tombstone cannot be looked up elsewhere."""
    return hashlib.sha256(f"{collection_id}/{digest}".encode()).hexdigest()
