"""Binds the blob storage to one database, so that no other database treats its files as orphans.

The installation id is the database's epoch. Each database that has used the storage has a marker,
`installations/<id>`. Writing one is idempotent, so replicas that start together need no lock.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from facesearch.errors import SetupError
from facesearch.store.blobs.base import (
    ListingDeniedError,
    StorageBackend,
    make_storage_unavailable_error,
)
from facesearch.store.db.database import Database, read_installation
from facesearch.store.repositories import consistency

log = logging.getLogger(__name__)

# Other files in the directory or the bucket are never deleted.
BLOB_KEY_PATTERN = re.compile("[0-9]+/[0-9a-f]{2}/.+")
_MARKER_DIRECTORY = "installations"
_INSTALLATION_ID_PATTERN = re.compile("[0-9a-f]{16}")


class StorageBinding:
    def __init__(self, database: Database, storage: StorageBackend) -> None:
        self._database = database
        self._storage = storage
        with database.connect() as connection:
            self._installation_id, _ = read_installation(connection)

    def is_sole_owner(self) -> bool:
        return self._list_installation_ids() == {self._installation_id}

    def verify(self) -> bool:
        """Raise if the storage is another database's. Return whether it can be marked as ours."""
        installation_ids = self._list_installation_ids()
        if installation_ids == {self._installation_id}:
            return True
        stored_keys, known_keys = self._load_keys()
        if installation_ids and self._installation_id not in installation_ids:
            is_foreign = bool(stored_keys or known_keys)
        else:
            is_foreign = bool(stored_keys) and stored_keys.isdisjoint(known_keys)
        # Another replica may have marked the storage and written to it during the listing.
        if self._installation_id in self._list_installation_ids() - installation_ids:
            return self.verify()
        if is_foreign:
            raise self._make_mismatch_error(installation_ids, stored_keys & known_keys)
        return self._installation_id in installation_ids or stored_keys <= known_keys

    def bind(self) -> None:
        if not self.verify():
            log.warning(
                "The file storage has files that this database does not reference, so it was not "
                "bound to this database. Run `facesearch check`."
            )
        elif self._installation_id not in self._list_installation_ids():
            self.write_marker()

    def write_marker(self) -> None:
        self._storage.put({f"{_MARKER_DIRECTORY}/{self._installation_id}": b""})

    def claim(self) -> None:
        """Become the sole owner, on the operator's request."""
        other_ids = self._list_installation_ids() - {self._installation_id}
        stored_keys, known_keys = self._load_keys()
        if stored_keys and stored_keys.isdisjoint(known_keys):
            raise self._make_mismatch_error(other_ids, set())
        self.write_marker()
        self._storage.delete(f"{_MARKER_DIRECTORY}/{other_id}" for other_id in other_ids)

    def _list_installation_ids(self) -> set[str]:
        names = self._storage.list_directory(_MARKER_DIRECTORY)
        return set(filter(_INSTALLATION_ID_PATTERN.fullmatch, names))

    def _load_keys(self) -> tuple[set[str], set[str]]:
        """Return the keys in the storage and those in the database."""
        # The storage is listed first, since a key is recorded before its blob is written.
        stored_keys = set(filter(BLOB_KEY_PATTERN.fullmatch, self._storage.list()))
        with self._database.begin_snapshot() as connection:
            return stored_keys, set(consistency.get_blob_owners(connection))

    def _make_mismatch_error(self, installation_ids: set[str], shared_keys: set[str]) -> SetupError:
        other_ids = ", ".join(sorted(installation_ids - {self._installation_id})) or "unknown"
        detail = (
            f"The file storage belongs to another database (installation id {other_ids}; this "
            f"database has {self._installation_id}). Set FACESEARCH_DATABASE_URL to that database, "
            "or give this one its own --data-dir or FACESEARCH_STORAGE_URL."
        )
        if shared_keys:
            detail += " If this database replaces it, run `facesearch check --claim-storage`."
        return SetupError("storage_mismatch", detail)


class BoundBlobStore:
    """Verifies the binding before the first write, if the storage was unavailable at start-up."""

    def __init__(self, database: Database, storage: StorageBackend) -> None:
        self._storage = storage
        self._binding = StorageBinding(database, storage)
        self._is_bound = False

    def bind(self) -> None:
        try:
            self._binding.bind()
        except ListingDeniedError as error:
            # Orphans are found only by listing, so this database cannot delete another's files.
            # The marker keeps another database from deleting this one's.
            self._binding.write_marker()
            log.warning("%s Until then, `facesearch check` and `restore` fail.", error.detail)
        self._is_bound = True

    def put(self, blobs: Mapping[str, bytes]) -> None:
        if not self._is_bound:
            with _report_mismatch_as_outage():
                self.bind()
        self._storage.put(blobs)

    def get(self, key: str) -> bytes:
        return self._storage.get(key)

    def delete(self, keys: Iterable[str]) -> None:
        if not self._is_bound:
            with _report_mismatch_as_outage(), suppress(ListingDeniedError):
                self._binding.verify()  # Writes no marker, so it also works on a full disk.
        self._storage.delete(keys)

    def list(self) -> Iterator[str]:
        return self._storage.list()


@contextmanager
def _report_mismatch_as_outage() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        log.error("%s", error.detail)
        raise make_storage_unavailable_error("it belongs to another database") from error
