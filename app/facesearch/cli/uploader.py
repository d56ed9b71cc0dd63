"""Uploads a tree's changed files in batches, skipping the content that the server stores."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from facesearch.api.replies import Image
from facesearch.cli.changes import ChangedFile
from facesearch.cli.photo_files import read_photo
from facesearch.cli.summary import IngestSummary
from facesearch.cli.tree import to_filename
from facesearch.client import Collection, Photo
from facesearch.client.images import iter_upload_batches
from facesearch.client.sources import PhotoSource, SourceFile, SourcePhoto
from facesearch.errors import InvalidInputError, TooLargeError
from facesearch.formats.attributes import MAX_TEXT_CHARACTERS
from facesearch.formats.manifest import Manifest

# Two, so that the server processes one batch while it commits the other.
_UPLOAD_CONCURRENCY = 2


class _LoadedPhoto(NamedTuple):
    file: ChangedFile
    content: bytes
    sidecars: list[bytes]

    @property
    def byte_count(self) -> int:
        return len(self.content) + sum(map(len, self.sidecars))


_Batch = Sequence[_LoadedPhoto]
_BatchResults = list[tuple[ChangedFile, Image]]


class Uploader:
    def __init__(
        self,
        collection: Collection,
        source: PhotoSource,
        manifest: Manifest,
        summary: IngestSummary,
    ) -> None:
        self._images = collection.images
        self._settings = collection.info()
        self._source = source
        self._manifest = manifest
        self._summary = summary
        self._unusable_files: list[SourceFile] = []  # not yet recorded on the server
        self._labelled_group_photos: _BatchResults = []

    def upload_files(self, root: Path, files: Iterable[ChangedFile]) -> None:
        """Upload the photos among `files`, record the other files, and update the summary."""
        in_flight: deque[Future[_BatchResults]] = deque()
        photos = self._read_photos(root, files)
        with ThreadPoolExecutor(_UPLOAD_CONCURRENCY) as executor:
            try:
                for batch in iter_upload_batches(photos, lambda photo: photo.byte_count):
                    if new_photos := self._link_duplicates(batch):
                        if len(in_flight) == _UPLOAD_CONCURRENCY:
                            self._record_results(in_flight[0].result())
                            in_flight.popleft()
                        in_flight.append(executor.submit(self._upload_batch, new_photos))
            finally:  # Record completed uploads even after an error or Ctrl-C.
                for future in in_flight:
                    self._record_results([] if future.exception() else future.result())
        for future in in_flight:
            if error := future.exception():
                raise error
        self._source.record_files([*self._unusable_files, *self._recheck_labels()])

    def _read_photos(self, root: Path, files: Iterable[ChangedFile]) -> Iterator[_LoadedPhoto]:
        for file in files:
            try:
                if content := read_photo(root / file.path):
                    sidecars = [(root / path).read_bytes() for path in file.sidecar_paths]
                    yield _LoadedPhoto(file, content, sidecars)
                    continue
                record = SourceFile(file.key, file.stamp, None, "skipped")
            except OSError as error:  # Not recorded, because the next run may succeed.
                is_sidecar = error.filename not in (None, str(root / file.path))
                reason = f"{'Its sidecar' if is_sidecar else 'The file'} cannot be read"
                self._summary.record_rejection(file.path, f"{reason}: {error.strerror}.")
                continue
            except (InvalidInputError, TooLargeError) as error:
                detail = f"{error.detail} ({error.code})"
                record = SourceFile(file.key, file.stamp, None, "rejected", detail)
            self._summary.record_file(file.path, record)
            self._unusable_files.append(record)

    def _record_results(self, results: _BatchResults) -> None:
        for file, image in results:
            self._summary.record_result(file.path, image)
            if len(image.faces) > 1 and self._manifest.get_attributes(file.path).label:
                self._labelled_group_photos.append((file, image))

    def _link_duplicates(self, batch: _Batch) -> _Batch:
        """Record the files that the server stores and has no new use for, and return the others."""
        digests = [hashlib.sha256(photo.content).hexdigest() for photo in batch]
        image_by_digest = {image.sha256: image for image in self._images.look_up(digests)}
        records = {}
        for digest, (file, _, _) in zip(digests, batch, strict=True):
            if (image := image_by_digest.get(digest)) and not self._needs_content(file, image):
                attributes = self._manifest.get_attributes(file.path)
                missing, conflicting = attributes.diff_attributes(image, image.faces)
                if "label" in missing:  # An upload selects the face, and respects rejections.
                    continue
                if missing and image.id:
                    image_by_digest[digest] = self._images.update(image.id, **missing)
                    self._summary.updated_count += 1
                records[file.key] = _make_stored_record(file, image, conflicting)
        for key in self._source.record_files([*records.values(), *self._unusable_files]):
            del records[key]
        self._unusable_files.clear()
        for file, _, _ in batch:
            if file.key in records:
                self._summary.record_file(file.path, records[file.key])
        return [photo for photo in batch if photo.file.key not in records]

    def _needs_content(self, file: ChangedFile, image: Image) -> bool:
        """Return whether to upload `file`, although `image` has the same content."""
        return (
            file.has_changed_sidecars
            # The server compares the pixels with those of the photo that had this path.
            or (file.record is not None and file.record.image_id not in (None, image.id))
            or (self._settings.keep_originals and not image.image_url)
            or (self._settings.keep_previews and not image.preview_url)
        )

    def _upload_batch(self, batch: _Batch) -> _BatchResults:
        photos = []
        for file, content, sidecars in batch:
            attributes = self._manifest.get_attributes(file.path).model_dump()
            photo = Photo(content, filename=to_filename(file.path), sidecars=sidecars, **attributes)
            photos.append(SourcePhoto(file.key, file.stamp, photo))
        results = self._source.add_photos(photos)
        return [(photo.file, result) for photo, result in zip(batch, results, strict=True)]

    def _recheck_labels(self) -> Iterator[SourceFile]:
        """A later upload may have applied or withdrawn a group photo's label. Yield the changes."""
        digests = [str(image.sha256) for _, image in self._labelled_group_photos]
        current_by_id = {image.id: image for image in self._images.look_up(digests)}
        for file, image in self._labelled_group_photos:
            if current := current_by_id.get(image.id):
                attributes = self._manifest.get_attributes(file.path)
                missing, conflicting = attributes.diff_attributes(current, current.faces)
                not_applied = [name for name in image.not_applied if name != "label"]
                not_applied += ["label"] * ("label" in (*missing, *conflicting))
                if set(not_applied) != set(image.not_applied):
                    self._summary.record_unapplied(file.path, ", ".join(not_applied))
                    yield _make_stored_record(file, image, not_applied)


def _make_stored_record(file: ChangedFile, image: Image, not_applied: list[str]) -> SourceFile:
    detail = ", ".join(not_applied)[:MAX_TEXT_CHARACTERS] or None
    return SourceFile(file.key, file.stamp, image.id, "stored", detail)
