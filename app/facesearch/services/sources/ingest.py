"""Adds the files of a source. A file with the path and pixels of a stored photo updates it."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from facesearch.errors import InvalidInputError, TooLargeError
from facesearch.formats.attributes import PhotoAttributes
from facesearch.formats.upload import Upload
from facesearch.services.collections.registry import (
    CollectionRegistry,
    ConcurrentModificationError,
    retry_on_conflict,
)
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.delete import DeletionService
from facesearch.services.deletion.erasure.upload_screen import (
    ErasedPhotoError,
    ScreenedPhoto,
    UploadScreen,
)
from facesearch.services.photos.commit import IngestResult
from facesearch.services.photos.ingest import IngestService
from facesearch.services.recognition.packs import PackRegistry
from facesearch.services.sources.file_values import (
    FileValues,
    digest_file_values,
    get_file_values,
    merge_file_values,
)
from facesearch.services.sources.identity import find_pixel_transform
from facesearch.services.sources.reorientation import Reorientation, list_face_sources
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.blobs.blob_gc import TrackedBlobStore
from facesearch.store.db.database import Connection, Database
from facesearch.store.db.secure_delete import request_secure_delete
from facesearch.store.repositories import collections, erasure_targets, images, sources
from facesearch.store.repositories.images import StoredImage
from facesearch.store.repositories.sources import ImageProvenance, MovedFile, Source, SourceFile
from facesearch.vision.orientation import UPRIGHT, Orientation
from facesearch.vision.pixel_digest import JPEG_SIGNATURE, PixelDigest, compute_pixel_digest

# How long a request may decode the originals of missing files, to find one that was renamed and
# edited. Each is decoded once. It must stay well below the client's timeout.
_MOVE_SEARCH_SECONDS = 120


class SourceUpload(NamedTuple):
    key: str
    stamp: str
    upload: Upload
    attributes: PhotoAttributes


class _PhotoMatch(NamedTuple):
    image: StoredImage
    provenance: ImageProvenance
    transform: Orientation  # from the stored photo to the file's


@dataclass
class _FileState:
    """What is known about a file before it is added."""

    file: SourceUpload
    move_search_deadline: float  # in `time.monotonic` seconds
    sha256: str | None = None
    pixel_digest: PixelDigest | None = None
    values: FileValues | None = None
    image_id: int | None = None  # of the stored photo with the same path and pixels
    is_updated: bool = False
    error: ErasedPhotoError | None = None


class SourceIngestService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        packs: PackRegistry,
        blobs: TrackedBlobStore,
        ingest: IngestService,
        deletion: DeletionService,
    ) -> None:
        self._database = database
        self._registry = registry
        self._packs = packs
        self._blobs = blobs
        self._ingest = ingest
        self._deletion = deletion
        self._decoder = packs.background_decoder

    def add_files(
        self, collection_name: str, source_id: str, files: Sequence[SourceUpload]
    ) -> list[tuple[IngestResult, bool]]:
        """Return the result of each file, and whether it updated a stored photo."""
        state = self._registry.get_state(collection_name)
        self._ingest.require_photo_support(state)
        source = Source(state.collection.id, source_id)
        deadline = time.monotonic() + _MOVE_SEARCH_SECONDS
        file_states = [_FileState(file, deadline) for file in files]
        with self._database.connect() as connection:
            id_by_key = sources.get_image_ids(connection, source, [file.key for file in files])
            filenames = [file.upload.filename for file in files]
            unlinked = sources.list_images_without_origin(
                connection, state.collection.id, filenames
            )
            may_have_moved = sources.has_missing_files(connection, source)
        for file_state in file_states:
            key, _, upload, _ = file_state.file
            same_path_ids = [id_by_key[key]] if key in id_by_key else []
            same_path_ids += [image.id for image in unlinked if image.filename == upload.filename]
            with suppress(InvalidInputError, TooLargeError):  # add_photos reports the same error.
                self._match_file(collection_name, source, file_state, same_path_ids, may_have_moved)

        # An updated photo is now a duplicate, which receives the labels and blobs that it lacks.
        photos = [
            (file_state.file.upload, file_state.file.attributes)
            for file_state in file_states
            if not file_state.error
        ]
        record_results = partial(_record_results, source, file_states)
        results = self._ingest.add_photos(collection_name, photos, record_results, from_source=True)
        if any(file_state.is_updated for file_state in file_states):
            self._deletion.finish_deletion(state, ())  # Deletes the replaced originals.
        return [(result, item.is_updated) for item, result in _pair_results(file_states, results)]

    @retry_on_conflict
    def _match_file(
        self,
        collection_name: str,
        source: Source,
        file_state: _FileState,
        same_path_ids: list[int],
        may_have_moved: bool,
    ) -> None:
        """Fill in `file_state`, and update the stored photo with the same pixels, if any."""
        state = self._registry.get_state(collection_name)
        upload = file_state.file.upload
        file = ScreenedPhoto(upload.read_bytes(), upload.filename, file_state.file.attributes)
        screen = UploadScreen(self._database)
        metadata = self._decoder.read_metadata(file.data, upload.sidecars)
        if same_path_ids or may_have_moved:
            screen.load(state)
            file = screen.screen_photo(state, self._packs, self._decoder, file)
        file_state.values = get_file_values(screen.remove_erased_names(state, metadata))
        file_state.sha256 = hashlib.sha256(file.data).hexdigest()
        # Only a JPEG's digest needs no decoding. Others are computed from the original on demand.
        is_deferred = state.collection.keep_originals and not file.data.startswith(JPEG_SIGNATURE)
        if is_deferred and not same_path_ids and not may_have_moved:
            return
        pixel_digest = self._decoder.run_task(compute_pixel_digest, file.data)
        file_state.pixel_digest = pixel_digest
        match = self._find_same_photo(
            source, file_state, file, pixel_digest, same_path_ids, may_have_moved
        )
        if match is None:
            return
        file_state.image_id = match.image.id
        if match.image.original_erased:
            file_state.error = ErasedPhotoError("erased", "The photo's file was erased.")
        else:
            self._update_photo(state, screen, file_state, file, match)

    def _find_same_photo(
        self,
        source: Source,
        file_state: _FileState,
        file: ScreenedPhoto,
        pixel_digest: PixelDigest,
        same_path_ids: list[int],
        may_have_moved: bool,
    ) -> _PhotoMatch | None:
        candidate_ids = list(same_path_ids)
        with self._database.connect() as connection:
            if may_have_moved:
                moved_file = MovedFile(
                    pixel_digest.sha256,
                    basename=file.filename.rpartition("/")[2],
                    taken_at=(file_state.values or {}).get("taken_at"),
                    is_jpeg=file.data.startswith(JPEG_SIGNATURE),
                )
                candidate_ids += sources.list_moved_image_ids(connection, source, moved_file)
            if not candidate_ids:
                return None
            candidates = sources.get_images(connection, source.collection_id, candidate_ids)
        for index, candidate in enumerate(filter(None, map(candidates.get, candidate_ids))):
            if index > len(same_path_ids) and time.monotonic() > file_state.move_search_deadline:
                break
            if transform := find_pixel_transform(
                self._database, self._blobs, self._decoder, *candidate, file.data, pixel_digest
            ):
                return _PhotoMatch(*candidate, transform)
        return None

    def _update_photo(
        self,
        state: CollectionState,
        screen: UploadScreen,
        file_state: _FileState,
        file: ScreenedPhoto,
        match: _PhotoMatch,
    ) -> None:
        """Give the photo the file's content and orientation, and the values edited in the file."""
        image, provenance, transform = match
        sha256, values = str(file_state.sha256), file_state.values or {}
        old_key, new_key = image.original_key, generate_blob_key(state.collection.id)
        old_digests = provenance.file_value_digests
        if old_digests is None:
            old_values = (
                get_file_values(self._decoder.read_metadata(self._blobs.get(old_key)))
                if old_key
                else {}
            )
            old_digests = digest_file_values(old_values)
        if (
            old_key and sha256 != image.sha256
        ):  # Garbage collection deletes it unless it is claimed.
            self._blobs.put({new_key: file.data})
        reorientation = None
        if transform != UPRIGHT:
            with self._database.connect() as connection:
                face_sources = list_face_sources(connection, image.id)
            reorientation = Reorientation(image, face_sources, transform)
            reorientation.write_blobs(self._blobs)
        with self._registry.begin_write(state) as connection:
            screen.check_unchanged(connection, state)
            current = images.find_image(connection, image.id)
            if current is None or (current.sha256, current.original_key) != (image.sha256, old_key):
                raise ConcurrentModificationError
            update = merge_file_values(current, old_digests, values, file.details)
            # Digests are unique, so the photo keeps its file if another one has the new content.
            if not images.get_images_by_digest(connection, image.collection_id, [sha256]):
                update["sha256"] = sha256
                if reorientation:
                    current = reorientation.update_rows(connection, current)
                if old_key:
                    erasure_targets.replace_blob(connection, "photo", image.id, old_key, new_key)
            elif reorientation:  # The recorded digest must describe the orientation that is kept.
                stored_text = provenance.pixel_digest
                file_state.pixel_digest = (
                    PixelDigest.from_text(stored_text) if stored_text else None
                )
            if update:
                images.update_image(connection, current, update)
                collections.log_change(connection, image.collection_id)
                request_secure_delete(connection)
            _save_digests(connection, image.id, file_state)
        file_state.is_updated = bool(update)


def _pair_results(
    file_states: list[_FileState], results: list[IngestResult]
) -> list[tuple[_FileState, IngestResult]]:
    """`results` omits the files that already have an error."""
    remaining = iter(results)
    return [
        (item, IngestResult(item.file.upload.filename, "erased", error=item.error))
        if item.error
        else (item, next(remaining))
        for item in file_states
    ]


def _record_results(
    source: Source,
    file_states: list[_FileState],
    connection: Connection,
    results: list[IngestResult],
) -> None:
    """Link each file to its photo, in the transaction that adds the photos."""
    pairs = _pair_results(file_states, results)
    image_ids = [item.image_id or _get_image_id(result) for item, result in pairs]
    stored = sources.get_images(connection, source.collection_id, filter(None, image_ids))
    rows, owned_ids = [], []
    for (item, result), image_id in zip(pairs, image_ids, strict=True):
        key, stamp, upload, _ = item.file
        if result.status == "rejected" and result.error:
            detail = f"{result.error.detail} ({result.error.code})"
            rows.append(SourceFile(key, stamp, None, "rejected", detail))
        elif result.status == "erased":
            rows.append(SourceFile(key, stamp, image_id if image_id in stored else None, "erased"))
        elif image_id in stored:
            rows.append(SourceFile(key, stamp, image_id, "stored", ", ".join(result.not_applied)))
            image, provenance = stored[image_id]
            # A photo with no recorded origin came from this source if it has the same path.
            is_adopted = provenance.origin is None and image.filename == upload.filename
            if result.status == "added" or is_adopted:
                owned_ids.append(image.id)
            # The digests differ if an upload block redacted the file.
            if image.sha256 == item.sha256 and provenance.file_value_digests is None:
                _save_digests(connection, image.id, item)
    sources.update_provenance(connection, owned_ids, origin="source")
    sources.save_files(connection, source, rows)


def _get_image_id(result: IngestResult) -> int | None:
    """Return the id of the file's photo, which may be the redacted version of an erased file."""
    if result.image:
        return result.image.id
    return result.error.extra.get("image_id") if result.error else None


def _save_digests(connection: Connection, image_id: int, file_state: _FileState) -> None:
    sources.update_provenance(
        connection,
        [image_id],
        pixel_digest=file_state.pixel_digest and file_state.pixel_digest.to_text(),
        file_value_digests=digest_file_values(file_state.values or {}),
    )
