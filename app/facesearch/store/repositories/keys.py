"""Queries on API keys, of which only SHA-256 digests are stored."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import get_record_columns, get_utc_now
from facesearch.store.db.database import Connection, allocate_ids, insert_with_new_ids
from facesearch.store.schema import keys


class ApiKey(NamedTuple):
    id: int | None  # None for the key in FACESEARCH_API_KEY.
    name: str
    scope: str
    collections: list[str] | None = None  # None allows every collection, and [] allows none.
    created_at: datetime | None = None
    revoked_at: datetime | None = None
    expires_at: datetime | None = None

    def can_access_collection(self, collection: str) -> bool:
        return self.collections is None or collection in self.collections


_SELECT_KEYS = sa.select(*get_record_columns(keys, ApiKey)).order_by(keys.c.id)


def insert_key(connection: Connection, key: ApiKey, sha256: str) -> ApiKey:
    key = key._replace(created_at=get_utc_now())
    (key_id,) = insert_with_new_ids(connection, keys, [key._asdict() | {"sha256": sha256}])
    return key._replace(id=key_id)


def has_no_keys(connection: Connection) -> bool:
    """Return whether no key was ever created, and block key creation until the commit."""
    return allocate_ids(connection, keys, 0).start == 1


def find_active_key(connection: Connection, sha256: str) -> ApiKey | None:
    row = connection.execute(_SELECT_KEYS.filter_by(sha256=sha256, revoked_at=None)).first()
    return ApiKey._make(row) if row else None


def find_unrevoked_by_id(connection: Connection, key_id: int) -> ApiKey | None:
    row = connection.execute(_SELECT_KEYS.filter_by(id=key_id, revoked_at=None)).first()
    return ApiKey._make(row) if row else None


def remove_collection(connection: Connection, name: str) -> None:
    """Remove `name` from every limited key. An emptied list stays a list, since None means all."""
    for key in map(ApiKey._make, connection.execute(_SELECT_KEYS.with_for_update()).all()):
        if key.collections and name in key.collections:
            remaining = [other for other in key.collections if other != name]
            connection.execute(keys.update().filter_by(id=key.id).values(collections=remaining))


def list_keys(connection: Connection, after: int, limit: int | None) -> list[ApiKey]:
    rows = connection.execute(_SELECT_KEYS.where(keys.c.id > after).limit(limit))
    return [ApiKey._make(row) for row in rows]


def get_ids_by_digest(connection: Connection, is_revoked: bool) -> dict[str, int]:
    condition = keys.c.revoked_at.is_not(None) if is_revoked else keys.c.revoked_at.is_(None)
    rows = connection.execute(sa.select(keys.c.sha256, keys.c.id).where(condition))
    return {row.sha256: row.id for row in rows}


def revoke_key(connection: Connection, key_id: int) -> bool:
    """Revoke a key, keeping any earlier revocation time, and return whether it exists."""
    revoked_at = sa.func.coalesce(
        keys.c.revoked_at, sa.literal(get_utc_now(), keys.c.revoked_at.type)
    )
    statement = keys.update().filter_by(id=key_id).values(revoked_at=revoked_at)
    return connection.execute(statement).rowcount > 0
