"""The results of recent vector uploads, by the `Idempotency-Key` that each was sent with."""

from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import get_record_columns, get_utc_now
from facesearch.store.db.database import Connection, insert_rows
from facesearch.store.schema import idempotency_records

RECORD_LIFETIME = timedelta(hours=24)


class IdempotencyRecord(NamedTuple):
    file_sha256: str
    first_face_id: int
    face_count: int

    @property
    def face_ids(self) -> range:
        return range(self.first_face_id, self.first_face_id + self.face_count)


def find_record(connection: Connection, collection_id: int, key: str) -> IdempotencyRecord | None:
    statement = sa.select(*get_record_columns(idempotency_records, IdempotencyRecord))
    row = connection.execute(statement.filter_by(collection_id=collection_id, key=key)).first()
    return IdempotencyRecord._make(row) if row else None


def insert_record(
    connection: Connection, collection_id: int, key: str, record: IdempotencyRecord
) -> None:
    row = {"collection_id": collection_id, "key": key, **record._asdict()}
    insert_rows(connection, idempotency_records, [row])


def delete_expired_records(connection: Connection) -> None:
    is_expired = idempotency_records.c.created_at < get_utc_now() - RECORD_LIFETIME
    connection.execute(idempotency_records.delete().where(is_expired))
