"""Selects the blob store for a storage URL."""

from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from facesearch.errors import SetupError
from facesearch.store.blobs.base import StorageBackend
from facesearch.store.blobs.directory import DirectoryBlobStore


def open_blob_store(url: str) -> StorageBackend:
    parts = urlsplit(url)
    if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path:
        return DirectoryBlobStore(Path(url2pathname(parts.path)))
    if parts.scheme == "s3" and parts.hostname and "@" not in parts.netloc and not parts.query:
        # Imported here so that only S3 deployments load obstore.
        from facesearch.store.blobs.s3 import S3BlobStore

        return S3BlobStore(parts.netloc, parts.path.strip("/"))
    # The message omits `url`, which may contain credentials.
    detail = "FACESEARCH_STORAGE_URL must be file:///DIRECTORY, s3://BUCKET or s3://BUCKET/PREFIX."
    raise SetupError("bad_storage_url", detail)
