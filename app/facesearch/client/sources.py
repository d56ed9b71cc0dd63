"""Client methods for a source: a directory tree whose files a collection keeps track of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

from facesearch.api import replies
from facesearch.client.connection import Connection
from facesearch.client.files import Photo
from facesearch.client.images import iter_upload_batches, read_upload, send_uploads

_RECORDS_PER_REQUEST = 250  # Keeps a request with long paths below the limit for a JSON body.


class SourceFile(NamedTuple):
    key: str
    stamp: str
    image_id: int | None
    status: str
    detail: str | None = None


class SourcePhoto(NamedTuple):
    key: str
    stamp: str
    photo: Photo


class PhotoSource:
    def __init__(self, connection: Connection, collection_path: str, source_id: str) -> None:
        self._connection = connection
        self._path = f"{collection_path}/sources/{quote(source_id, safe='')}"

    def list_files(self) -> Iterator[SourceFile]:
        pages = self._connection.iter_pages(replies.SourceFiles, f"{self._path}/files", limit=None)
        for page in pages:
            columns = (page.keys, page.stamps, page.image_ids, page.statuses, page.details)
            yield from map(SourceFile._make, zip(*columns, strict=True))

    def record_files(self, files: Iterable[SourceFile]) -> list[str]:
        """Record `files` without their content. Return the keys of those that need an upload."""
        from more_itertools import chunked

        upload_keys = []
        for batch in chunked(files, _RECORDS_PER_REQUEST):
            upload_keys += self._connection.fetch_reply(
                replies.RecordedSourceFiles,
                "POST",
                f"{self._path}/files",
                json={"files": [file._asdict() for file in batch]},
                idempotent=True,
            ).upload_keys
        return upload_keys

    def add_photos(self, photos: Iterable[SourcePhoto]) -> list[replies.Image]:
        """Upload and record `photos`, and return an Image for each, in order."""
        uploads = (read_upload(photo, {}, key=key, stamp=stamp) for key, stamp, photo in photos)
        return [
            image
            for batch in iter_upload_batches(uploads, lambda upload: upload.byte_count)
            for image in send_uploads(self._connection, f"{self._path}/images", batch, [])
        ]

    def sync_images(
        self, paths_by_image: Mapping[int, Sequence[str]], *, dry_run: bool
    ) -> replies.SourceSync:
        """Rename or delete the photos that have a missing file, given their remaining paths."""
        from more_itertools import chunked

        result = replies.SourceSync(deleted={}, moved={}, kept={})
        for batch in chunked(paths_by_image.items(), _RECORDS_PER_REQUEST):
            images = [{"id": image_id, "paths": paths} for image_id, paths in batch]
            reply = self._connection.fetch_reply(
                replies.SourceSync,
                "POST",
                f"{self._path}/sync",
                json={"images": images, "dry_run": dry_run},
                idempotent=dry_run,
            )
            for name, filenames in reply:
                getattr(result, name).update(filenames)
        return result
