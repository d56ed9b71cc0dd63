"""The first stage of an upload: screens each photo, detects its faces and writes its blobs."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.errors import FaceSearchError, InvalidInputError, TooLargeError, UnavailableError
from facesearch.formats.attributes import PhotoAttributes
from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.formats.upload import Upload
from facesearch.runtime.cpu import get_cpu_count, lower_thread_priority
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.upload_screen import ScreenedPhoto, UploadScreen
from facesearch.services.recognition.packs import PackRegistry
from facesearch.services.recognition.photo_analysis import analyze_photo, create_stored_preview
from facesearch.store.blobs.blob_gc import TrackedBlobStore
from facesearch.store.db.database import Database
from facesearch.store.repositories import images
from facesearch.store.repositories.faces import NewFace
from facesearch.store.repositories.images import NewImage, StoredImage

PhotoBatch = Sequence[tuple[Upload, PhotoAttributes]]


@dataclass
class PreparedPhoto:
    """A photo whose blobs are written and whose rows are not yet inserted."""

    filename: str
    attributes: PhotoAttributes
    sha256: str = ""
    metadata: PhotoMetadata = field(default_factory=PhotoMetadata)  # of the file and its sidecars
    error: FaceSearchError | None = None
    image: NewImage | None = None  # None for a duplicate or a rejected file
    faces: list[NewFace] = field(default_factory=list)
    features: list[Floats] = field(default_factory=list)  # a (dimension,) array for each face
    written_keys: list[str] = field(default_factory=list)
    missing_original_key: str | None = None  # for a duplicate that was stored without its original
    missing_preview_key: str | None = None  # likewise, without an original or a preview


class PhotoPreparer:
    def __init__(self, database: Database, packs: PackRegistry, blobs: TrackedBlobStore) -> None:
        self._database = database
        self._packs = packs
        self._blobs = blobs
        self._decoder = packs.background_decoder
        # Two threads per core, so that a thread blocked on storage leaves no core idle.
        self._executor = ThreadPoolExecutor(2 * get_cpu_count(), "ingest", lower_thread_priority)

    def prepare_photos(
        self, state: CollectionState, screen: UploadScreen, blob_keys: list[str], photos: PhotoBatch
    ) -> list[PreparedPhoto]:
        """Prepare `photos` in parallel. `blob_keys` has the key of each photo's original.

        An invalid file sets its own `error`. Any other exception fails the whole batch.
        """
        futures = [
            self._executor.submit(self._prepare_photo, state, screen, blob_key, upload, attributes)
            for blob_key, (upload, attributes) in zip(blob_keys, photos, strict=True)
        ]
        wait(futures, return_when=FIRST_EXCEPTION)
        # After a storage failure, each queued photo would wait for the same timeout.
        for future in reversed(futures):
            future.cancel()
        started_futures = [future for future in futures if not future.cancelled()]
        batch = [future.result() for future in started_futures if not future.exception()]
        for future in started_futures:
            if error := future.exception():
                self.delete_blobs(batch)
                raise error
        return batch

    def delete_blobs(self, batch: Iterable[PreparedPhoto]) -> None:
        if keys := [key for photo in batch for key in photo.written_keys]:
            with suppress(UnavailableError):  # Blob garbage collection deletes them later.
                self._blobs.delete(keys)

    def close(self) -> None:
        self._executor.shutdown()

    def _prepare_photo(
        self,
        state: CollectionState,
        screen: UploadScreen,
        blob_key: str,
        upload: Upload,
        attributes: PhotoAttributes,
    ) -> PreparedPhoto:
        try:
            file = ScreenedPhoto(upload.read_bytes(), upload.filename, attributes)
            sha256, duplicate = self._look_up_digest(state, screen, file.data)
            metadata = self._decoder.read_metadata(file.data, upload.sidecars)
            metadata = screen.remove_erased_names(state, metadata)
            if not duplicate or duplicate.original_key is None:  # The bytes may get stored.
                redacted_file = screen.screen_photo(state, self._packs, self._decoder, file)
                if name_filter := redacted_file.name_filter:
                    file = redacted_file
                    metadata.caption = name_filter.filter_text(metadata.caption)
                    metadata.keywords = name_filter.filter_json(metadata.keywords)
                    metadata.people = []  # One of these names may be that of a redacted face.
                    sha256, duplicate = self._look_up_digest(state, screen, file.data)
            photo = PreparedPhoto(upload.filename, file.details, sha256, metadata)
            if not duplicate:
                blobs = self._build_rows_and_blobs(state, blob_key, file, photo)
            elif state.collection.keep_originals and duplicate.accepts_original:
                blobs, photo.missing_original_key = {blob_key: file.data}, blob_key
            elif state.collection.keep_previews and duplicate.accepts_preview:
                blobs = {blob_key: self._decoder.run_task(create_stored_preview, file.data)}
                photo.missing_preview_key = blob_key
            else:
                blobs = {}
        except (InvalidInputError, TooLargeError) as error:
            # Copy the error, because its traceback would keep the decoded pixels in memory.
            rejection = type(error)(error.code, error.detail, **error.extra)
            return PreparedPhoto(upload.filename, attributes, error=rejection)
        photo.written_keys = list(blobs)
        try:
            self._blobs.put(blobs, registered_keys=list_expected_keys(state, blob_key))
        except UnavailableError:
            self.delete_blobs([photo])
            raise
        return photo

    def _look_up_digest(
        self, state: CollectionState, screen: UploadScreen, data: bytes
    ) -> tuple[str, StoredImage | None]:
        """Return the SHA-256 of `data` and the image that has it. Raise if it was erased."""
        sha256 = hashlib.sha256(data).hexdigest()
        with self._database.connect() as connection:
            screen.check_digest(connection, state, sha256)
            duplicates = images.get_images_by_digest(connection, state.collection.id, [sha256])
        return sha256, duplicates.get(sha256)

    def _build_rows_and_blobs(
        self, state: CollectionState, blob_key: str, file: ScreenedPhoto, photo: PreparedPhoto
    ) -> dict[str, bytes]:
        """Set `image`, `faces` and `features` of `photo`, and return its blobs by key."""
        pack, recipe = self._packs.get_pack_and_recipe(state.generation)
        attributes = photo.attributes
        blobs = {blob_key: file.data} if state.collection.keep_originals else {}
        preview_key = _make_preview_key(blob_key) if state.collection.keep_previews else None
        analysis = self._decoder.run_task(
            analyze_photo,
            file.data,
            pack,
            recipe,
            with_thumbnails=True,
            with_preview=bool(preview_key),
        )
        if preview_key and analysis.preview:
            blobs[preview_key] = analysis.preview
        # The commit assigns the label of any other photo.
        is_single_face = len(analysis.faces) == 1 and not file.main_face_deleted
        features = analysis.features
        photo.features, qualities = list(features), recipe.measure_quality(features)
        for face_index, face in enumerate(analysis.faces):
            thumbnail_key = _make_thumbnail_key(blob_key, face_index)
            blobs[thumbnail_key] = analysis.thumbnails[face_index]
            photo.faces.append(
                NewFace(
                    **asdict(face.box),
                    confidence=face.confidence,
                    quality=qualities[face_index],
                    landmarks=np.asarray(face.landmarks, "<f4").tobytes(),
                    label=attributes.label if is_single_face else None,
                    thumbnail_key=thumbnail_key,
                )
            )
        photo.image = NewImage(
            sha256=photo.sha256,
            filename=file.filename or photo.filename,
            media_type=analysis.media_type,
            width=analysis.width,
            height=analysis.height,
            external_id=attributes.external_id,
            taken_at=attributes.taken_at or photo.metadata.taken_at,
            metadata=photo.metadata.extend_metadata(attributes.metadata),
            orientation=photo.metadata.orientation,
            original_key=blob_key if blob_key in blobs else None,
            main_face_deleted=file.main_face_deleted,
            preview_key=preview_key,
        )
        return blobs


def list_expected_keys(state: CollectionState, blob_key: str) -> list[str]:
    """Return the blob keys of a photo with one face, which a batch registers in one commit."""
    preview_keys = [_make_preview_key(blob_key)] if state.collection.keep_previews else []
    return [blob_key, _make_thumbnail_key(blob_key, 0), *preview_keys]


def _make_preview_key(blob_key: str) -> str:
    return f"{blob_key}-preview"


def _make_thumbnail_key(blob_key: str, face_index: int) -> str:
    return f"{blob_key}-{face_index}"
