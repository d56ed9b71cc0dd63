"""A blob store in an S3 bucket. The AWS_ environment variables set the endpoint and credentials."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta

from more_itertools import chunked
from obstore.exceptions import (
    BaseError,
    InvalidPathError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from obstore.store import S3Store

from facesearch.errors import SetupError
from facesearch.runtime.circuit_breaker import CircuitBreaker
from facesearch.store.blobs.base import (
    ListingDeniedError,
    make_missing_blob_error,
    make_storage_unavailable_error,
)

log = logging.getLogger(__name__)

_PUT_CONCURRENCY = 16
_DELETE_BATCH_SIZE = 250  # S3 accepts 1,000 keys, but such a request can exceed the read timeout.
_CONNECT_TIMEOUT_SECONDS = 2
_REQUEST_TIMEOUT = timedelta(minutes=2)
# The read timeout also runs while the request body is sent, so large blobs get a longer one.
_LARGE_BLOB_BYTES = 1 << 20
_LARGE_BLOB_READ_TIMEOUT_SECONDS = 60
_MAX_RETRIES = 3
# Below the read timeout, so that a slow 500 response is retried and a timeout is not.
_RETRY_TIMEOUT = timedelta(seconds=10)
_MISSING_BUCKET_CODE = "NoSuchBucket"
_ACCESS_DENIED_CODE = "AccessDenied"
_PROBE_KEY = "probe"
_MISSING_KEY = "probe-missing"
_BLOB_DIRECTORY_PATTERN = re.compile("[0-9]+(/[0-9a-f]{2})?")


class S3BlobStore:
    def __init__(self, bucket: str, prefix: str, read_timeout_seconds: int = 15) -> None:
        self._client = _create_client(bucket, prefix, read_timeout_seconds)
        self._large_blob_client = _create_client(bucket, prefix, _LARGE_BLOB_READ_TIMEOUT_SECONDS)
        self._probe_client = _create_client(bucket, prefix, _CONNECT_TIMEOUT_SECONDS, max_retries=0)
        self._breaker = CircuitBreaker((BaseError, OSError), self._check_health)

    def put(self, blobs: Mapping[str, bytes]) -> None:
        if blobs:
            with self._translate_errors(), ThreadPoolExecutor(_PUT_CONCURRENCY, "s3") as executor:
                # At the first failure, `map` cancels the uploads that have not started.
                list(executor.map(self._put_blob, blobs, blobs.values()))

    def get(self, key: str) -> bytes:
        with self._translate_errors():
            try:
                return bytes(self._client.get(key).bytes())
            except FileNotFoundError as error:
                if _MISSING_BUCKET_CODE in str(error):
                    raise
                raise make_missing_blob_error(key) from None
            except PermissionDeniedError:
                if not self._is_missing_key_forbidden():
                    raise
                raise make_missing_blob_error(key) from None

    def delete(self, keys: Iterable[str]) -> None:
        for batch in chunked(keys, _DELETE_BATCH_SIZE):
            with self._translate_errors():
                self._client.delete(batch)

    def list(self) -> Iterator[str]:
        with self._translate_errors(), _translate_listing_errors():
            paths = self._list_paths("")
        yield from (path for path in paths if path.count("/") == 2)  # Others are not blob keys.

    def list_directory(self, directory: str) -> Iterator[str]:
        with self._translate_errors(), _translate_listing_errors():
            for entry in self._client.list_with_delimiter(directory)["objects"]:
                yield entry["path"].rpartition("/")[2]

    def _list_paths(self, prefix: str) -> Sequence[str]:
        """Return paths under `prefix`, including every blob key.

        obstore fails a whole page if one key has an empty segment, as another program's may. The
        listing is then split by directory, and skips the directories that cannot contain blobs.
        """
        with suppress(InvalidPathError):
            return self._list_recursively(prefix)
        try:
            listing = self._client.list_with_delimiter(prefix)
        except InvalidPathError:
            # A key has "//" right after `prefix`, so it sorts before every blob key.
            return self._list_recursively(prefix, offset=f"{prefix}0")
        paths = [entry["path"] for entry in listing["objects"]]
        for directory in listing["common_prefixes"]:
            if _BLOB_DIRECTORY_PATTERN.fullmatch(directory):
                paths += self._list_paths(f"{directory}/")
        return paths

    def _list_recursively(self, prefix: str, offset: str | None = None) -> Sequence[str]:
        pages = self._client.list(prefix, offset=offset, chunk_size=1000)
        return [entry["path"] for page in pages for entry in page]

    def _is_missing_key_forbidden(self) -> bool:
        """Return whether a missing key gets 403, as it does on AWS without s3:ListBucket.

        Raise if an existing key cannot be read either.
        """
        with suppress(FileNotFoundError):
            try:
                self._client.head(_MISSING_KEY)
            except PermissionDeniedError:
                self._client.put(_PROBE_KEY, b"")
                self._client.head(_PROBE_KEY)
                return True
        return False

    def _put_blob(self, key: str, data: bytes) -> None:
        client = self._large_blob_client if len(data) > _LARGE_BLOB_BYTES else self._client
        # An interrupted multipart upload would leave parts that `delete` cannot remove.
        client.put(key, data, use_multipart=False)

    def _check_health(self) -> None:
        """Send a request with a short timeout, so that a continuing outage fails quickly."""
        with suppress(FileNotFoundError, PermissionDeniedError):  # Either is a response.
            self._probe_client.head(_PROBE_KEY)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with self._breaker.guard_call():
                yield
        except self._breaker.failure_types as error:
            log.warning("S3 is unavailable: %s", str(error).partition("\n")[0])
            raise make_storage_unavailable_error(_describe_error(error)) from error


@contextmanager
def _translate_listing_errors() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        if _ACCESS_DENIED_CODE not in str(error):
            raise
        detail = "The file storage cannot be listed. Grant s3:ListBucket to its credentials."
        raise ListingDeniedError("storage_unavailable", detail) from error


def _describe_error(error: Exception) -> str:
    """Describe `error` for API clients, without revealing the endpoint or the bucket."""
    if isinstance(error, PermissionDeniedError | UnauthenticatedError):
        return "S3 rejected the credentials"
    return (
        "the bucket does not exist" if _MISSING_BUCKET_CODE in str(error) else "see the server log"
    )


def _create_client(
    bucket: str, prefix: str, read_timeout_seconds: int, max_retries: int = _MAX_RETRIES
) -> S3Store:
    try:
        return S3Store(
            bucket,
            prefix=prefix or None,
            client_options={
                "allow_http": True,  # Applies only if the operator configures an HTTP endpoint.
                "connect_timeout": timedelta(seconds=_CONNECT_TIMEOUT_SECONDS),
                "read_timeout": timedelta(seconds=read_timeout_seconds),
                "timeout": _REQUEST_TIMEOUT,
            },
            retry_config={"max_retries": max_retries, "retry_timeout": _RETRY_TIMEOUT},
        )
    except (BaseError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        detail = f"The S3 configuration is invalid ({cause}). Check the AWS_ environment variables."
        raise SetupError("bad_storage_url", detail) from error
