"""The interface of a blob store, which holds immutable bytes under unique keys."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from facesearch.errors import NotFoundError, UnavailableError

# Release 0.1.0 used 16 bytes. `is_tracked_key` tells its keys from these by their length.
_TOKEN_BYTES = 18
_TRACKED_KEY_PATTERN = re.compile(f"[0-9]+/[0-9a-f]{{2}}/[0-9a-f]{{{2 * _TOKEN_BYTES}}}")


class ListingDeniedError(UnavailableError):
    """The storage's credentials do not allow listing."""


class BlobStore(Protocol):
    def put(self, blobs: Mapping[str, bytes]) -> None:
        """Write `blobs`, a mapping from key to content, and return once they are durable."""

    def get(self, key: str) -> bytes:
        """Return the content of the blob at `key`, or raise `NotFoundError`."""

    def delete(self, keys: Iterable[str]) -> None:
        """Delete the blobs at `keys`, ignoring keys that do not exist."""

    def list(self) -> Iterator[str]:
        """Yield the key of every blob."""


class StorageBackend(BlobStore, Protocol):
    def list_directory(self, directory: str) -> Iterator[str]:
        """Yield the names of the files in a top-level directory, which may not exist."""


def generate_blob_key(collection_id: int) -> str:
    """Return a random key. With content hashes, a delete could remove another upload's blob."""
    token = secrets.token_hex(_TOKEN_BYTES)
    return f"{collection_id}/{token[:2]}/{token}"


def is_tracked_key(key: str) -> bool:
    """Return whether `key` is from `generate_blob_key`.

    The database that writes such a blob has a row for it until the blob is deleted.
    """
    return _TRACKED_KEY_PATTERN.fullmatch(key) is not None


def make_missing_blob_error(key: str) -> NotFoundError:
    detail = f"The stored file {key} is missing. Run `facesearch check`, and restore a backup."
    return NotFoundError("blob_missing", detail)


def make_storage_unavailable_error(reason: object) -> UnavailableError:
    detail = f"The file storage is unavailable ({reason}). Retry later."
    return UnavailableError("storage_unavailable", detail)
