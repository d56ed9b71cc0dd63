"""Creates, authenticates and revokes API keys."""

import hashlib
import math
import os
import re
import secrets
import time
from datetime import datetime
from pathlib import Path

from facesearch.errors import NotFoundError, UnauthorizedError
from facesearch.scopes import Scope
from facesearch.services.access import audit
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Connection, Database
from facesearch.store.journal import Journal
from facesearch.store.repositories import keys
from facesearch.store.repositories.keys import ApiKey

# How long a server accepts a key without querying the database. A revocation waits this long.
KEY_CACHE_TTL_SECONDS = 0.5
SECRET_PATTERN = re.compile(r"fs_[\w-]{43}")  # matches what `_generate_secret` returns
CONFIGURED_KEY = ApiKey(None, "FACESEARCH_API_KEY", "admin")


class KeyService:
    def __init__(
        self, database: Database, journal: Journal, configured_secret: str | None = None
    ) -> None:
        """`configured_secret` is FACESEARCH_API_KEY, an admin key that is never stored."""
        self._database = database
        self._journal = journal
        # Both caches hold deadlines in `time.monotonic` seconds, and one entry per valid key.
        self._cache_by_digest: dict[str, tuple[ApiKey, float]] = {}
        self._active_until_by_id: dict[int, float] = {}
        # Link signatures include the digest, so changing FACESEARCH_API_KEY invalidates its links.
        self.configured_digest = _hash_secret(configured_secret) if configured_secret else ""
        if configured_secret:
            self._cache_by_digest[self.configured_digest] = CONFIGURED_KEY, math.inf

    def find_cached_key(self, secret: str) -> ApiKey | None:
        """Return the key if it is in the cache. This does no I/O, so the event loop may call it."""
        key, deadline = self._cache_by_digest.get(_hash_secret(secret), (None, 0.0))
        return key if time.monotonic() < deadline else None

    def authenticate(self, secret: str) -> ApiKey:
        """Read the key from the database and cache it, or raise UnauthorizedError."""
        read_time = time.monotonic()
        digest = _hash_secret(secret)
        with self._database.connect() as connection:
            key = keys.find_active_key(connection, digest)
        hint = "Create a new one with `facesearch keys create`."
        if key is None:
            raise UnauthorizedError("invalid_key", f"The key is unknown or revoked. {hint}")
        if _has_expired(key):
            detail = f"The key expired at {key.expires_at:%Y-%m-%dT%H:%M:%SZ}. {hint}"
            raise UnauthorizedError("invalid_key", detail)
        self._cache_by_digest[digest] = key, read_time + _get_cache_seconds(key)
        return key

    def is_active(self, key_id: int) -> bool:
        """Return whether the key is unrevoked, unexpired and has at least one collection left."""
        read_time = time.monotonic()
        if read_time < self._active_until_by_id.get(key_id, 0.0):
            return True
        with self._database.connect() as connection:
            key = keys.find_unrevoked_by_id(connection, key_id)
        if key is None or _has_expired(key) or key.collections == []:
            return False
        self._active_until_by_id[key_id] = read_time + _get_cache_seconds(key)
        return True

    def is_any_limited_to(self, collection_name: str) -> bool:
        """Return whether any key lists `collection_name` in its `collections`."""
        return any(collection_name in (key.collections or ()) for key in self.list_keys())

    def wait_for_cache_expiry(self) -> None:
        """Return once every server has dropped the keys that it cached before this call."""
        time.sleep(KEY_CACHE_TTL_SECONDS)

    def create_key(
        self,
        actor: ApiKey,
        name: str,
        scope: Scope,
        collections: list[str] | None,
        expires_at: datetime | None = None,
    ) -> tuple[ApiKey, str]:
        """Return the new key and its secret. Only the secret's digest is stored."""
        secret = _generate_secret()
        key = ApiKey(None, name, scope, collections, expires_at=expires_at)
        with self._database.begin_write() as connection:
            key = keys.insert_key(connection, key, _hash_secret(secret))
            audit.record_action(connection, actor, "create_key", None, key_id=key.id)
        return key, secret

    def create_first_key(self, key_file: Path) -> str | None:
        """Create an admin key and save it in `key_file`, unless the database ever had a key."""
        with self._database.begin_write() as connection:
            if not keys.has_no_keys(connection):
                return None
            secret = _generate_secret()
            keys.insert_key(connection, ApiKey(None, "first key", "admin"), _hash_secret(secret))
            # Written before the commit, so that a crash cannot leave a key whose secret is lost.
            write_key_file(key_file, secret)
        return secret

    def list_keys(self, after_id: int = 0, limit: int | None = None) -> list[ApiKey]:
        with self._database.connect() as connection:
            return keys.list_keys(connection, after_id, limit)

    def revoke_key(self, actor: ApiKey, key_id: int) -> None:
        """Revoke the key, and return once no server accepts it."""
        with self._database.begin_write() as connection:
            _revoke_key(connection, actor, key_id)
        self.update_journal()
        self.wait_for_cache_expiry()

    def update_journal(self) -> None:
        """Record every revoked key, including those revoked on another host."""
        with self._database.connect() as connection:
            ids_by_digest = keys.get_ids_by_digest(connection, is_revoked=True)
        self._journal.record_revoked_keys(ids_by_digest)


def repeat_revocations(connection: Connection, actor: ApiKey, journal: Journal) -> list[int]:
    """Revoke the keys that `journal` lists as revoked, and return their ids."""
    ids_by_digest = keys.get_ids_by_digest(connection, is_revoked=False)
    digests = journal.list_revoked_keys() & ids_by_digest.keys()
    key_ids = sorted(ids_by_digest[digest] for digest in digests)
    for key_id in key_ids:
        _revoke_key(connection, actor, key_id)
    return key_ids


def _revoke_key(connection: Connection, actor: ApiKey, key_id: int) -> None:
    if not keys.revoke_key(connection, key_id):
        raise NotFoundError("key_not_found", f"There is no key with id {key_id}.")
    audit.record_action(connection, actor, "revoke_key", None, key_id=key_id)


def write_key_file(key_file: Path, secret: str) -> None:
    """Replace `key_file` with a file that holds `secret` and that only its owner can read."""
    key_file.unlink(missing_ok=True)
    with open(key_file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(secret + "\n")
        file.flush()
        os.fsync(file.fileno())


def _has_expired(key: ApiKey) -> bool:
    return key.expires_at is not None and key.expires_at <= get_utc_now()


def _get_cache_seconds(key: ApiKey) -> float:
    if key.expires_at is None:
        return KEY_CACHE_TTL_SECONDS
    return min(KEY_CACHE_TTL_SECONDS, (key.expires_at - get_utc_now()).total_seconds())


def _generate_secret() -> str:
    return f"fs_{secrets.token_urlsafe(32)}"


def _hash_secret(secret: str) -> str:
    # A fast hash suffices: a generated secret has 256 random bits, and no other is stored.
    return hashlib.sha256(secret.encode()).hexdigest()
