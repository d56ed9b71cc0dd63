"""Redacts an erased person from the stored photos that show other people too."""

import hashlib
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from facesearch.errors import InvalidInputError, NotFoundError, UnavailableError
from facesearch.services.collections.registry import ConcurrentModificationError
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.name_filter import NameFilter
from facesearch.services.deletion.erasure.plan import StalePlanError
from facesearch.services.rebuild.feature_extraction import to_detected_face
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.services.search.ranking import compute_similarity
from facesearch.store.blobs.base import BlobStore, generate_blob_key
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import erasure_targets, faces, images, reencoding, sources
from facesearch.store.repositories.erasure_targets import BlobKind
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.reencoding import FaceSource
from facesearch.vision.decoding import get_media_type, open_image
from facesearch.vision.redaction import Redaction, is_same_crop

log = logging.getLogger(__name__)


class BlobReplacement(NamedTuple):
    kind: BlobKind
    owner_id: int
    old_key: str
    new_key: str | None  # None deletes the blob


@dataclass
class RedactedPhoto:
    image_id: int
    old_digest: str
    old_blob_keys: tuple[str | None, str | None]  # of the original and the preview
    name_filter: NameFilter
    new_digest: str | None = None  # None if no file is kept
    new_media_type: str | None = None  # differs from the old one for a RAW file
    has_preview: bool = False
    replacements: list[BlobReplacement] = field(default_factory=list)


class PhotoRedactor:
    """Writes redacted blobs under new keys. `apply_replacements` then updates the rows."""

    def __init__(
        self,
        database: Database,
        state: CollectionState,
        blobs: BlobStore,
        decoder: PhotoDecoder,
        remaining_examples: Sequence[Example],
    ) -> None:
        self._database = database
        self._state = state
        self._blobs = blobs
        self._decoder = decoder
        self._cropped_examples = [example for example in remaining_examples if example.crop_key]
        self._photos: list[RedactedPhoto] = []

    def prepare_photo(
        self, image_id: int, erased_ids: Collection[int], name_filter: NameFilter, keep_file: bool
    ) -> None:
        """Cover `erased_ids` in the photo's file and in the crops of its other faces."""
        with self._database.connect() as connection:
            image = images.find_image(connection, image_id)
            image_faces = faces.list_faces_by_image(connection, [image_id])[image_id]
            face_sources = reencoding.list_face_sources(
                connection, [face.id for face in image_faces]
            )
        if image is None:
            raise StalePlanError(f"photo {image_id} was deleted")
        neighbors = [source for source in face_sources if source.id not in erased_ids]
        redaction = Redaction(
            image.width,
            image.height,
            covered_boxes=[
                to_detected_face(source).box for source in face_sources if source.id in erased_ids
            ],
            kept_boxes=[to_detected_face(source).box for source in neighbors],
        )
        blob_keys = (image.original_key, image.preview_key)
        photo = RedactedPhoto(image_id, image.sha256, blob_keys, name_filter)
        self._photos.append(photo)
        if image.original_key and keep_file:
            redact_file = partial(redaction.redact_file, filter_text=name_filter.filter_text)
            if data := self._redact_blob(photo, "photo", image_id, image.original_key, redact_file):
                photo.new_digest = hashlib.sha256(data).hexdigest()
                photo.new_media_type = get_media_type(open_image(data))
        elif image.original_key:
            photo.replacements.append(BlobReplacement("photo", image_id, image.original_key, None))
        if image.preview_key and keep_file:
            photo.has_preview = bool(
                self._redact_blob(
                    photo, "preview", image_id, image.preview_key, redaction.redact_preview
                )
            )
        elif image.preview_key:
            photo.replacements.append(BlobReplacement("preview", image_id, image.preview_key, None))
        for neighbor in neighbors:
            self._redact_crops(photo, redaction, neighbor)

    def apply_replacements(self, connection: Connection) -> list[int]:
        """Point the rows at the new blobs. Return the ids of the photos with a redacted file."""
        for photo in self._photos:
            image = images.find_image(connection, photo.image_id)
            expected = (photo.old_digest, *photo.old_blob_keys)
            if image is None or (image.sha256, image.original_key, image.preview_key) != expected:
                raise ConcurrentModificationError
            for replacement in photo.replacements:
                if not erasure_targets.replace_blob(connection, *replacement):
                    raise ConcurrentModificationError
            digest = photo.new_digest
            # Digests are unique, and the old one must no longer identify this photo.
            if digest is None or images.get_images_by_digest(
                connection, image.collection_id, [digest]
            ):
                digest = hashlib.sha256(f"{image.id}/{image.sha256}".encode()).hexdigest()
            text_columns = {
                name: photo.name_filter.filter_json(getattr(image, name))
                for name in ("filename", "external_id", "metadata")
            }
            file_columns = {
                "sha256": digest,
                "original_erased": photo.new_digest is None,
                "media_type": photo.new_media_type or image.media_type,
            }
            images.update_image(connection, image, text_columns | file_columns)
            sources.update_provenance(
                connection, [image.id], pixel_digest=None, file_value_digests=None
            )
        return [photo.image_id for photo in self._photos if photo.new_digest or photo.has_preview]

    def delete_new_blobs(self) -> None:
        """Delete the new blobs, after a transaction that did not commit."""
        new_keys = [blob.new_key for photo in self._photos for blob in photo.replacements]
        self._blobs.delete([key for key in new_keys if key])

    def _redact_crops(
        self, photo: RedactedPhoto, redaction: Redaction, neighbor: FaceSource
    ) -> None:
        if neighbor.thumbnail_key is None:
            return
        redact_crop = partial(redaction.redact_crop, face=to_detected_face(neighbor))
        replacement_count = len(photo.replacements)
        self._redact_blob(photo, "face", neighbor.id, neighbor.thumbnail_key, redact_crop)
        if len(photo.replacements) > replacement_count:
            for example in self._pop_examples_of_face(neighbor):
                self._redact_blob(photo, "example", example.id, str(example.crop_key), redact_crop)

    def _pop_examples_of_face(self, face: FaceSource) -> list[Example]:
        """Remove and return the uploaded examples whose crop has the same pixels as `face`.

        An uploaded example has no reference to its photo.
        """
        features = self._state.features.load_faces(np.array([face.id])).features
        if not self._cropped_examples or not len(features):
            return []
        scores = compute_similarity(
            np.stack([example.features for example in self._cropped_examples]), features
        )
        matches = [
            example
            for example, score in zip(self._cropped_examples, scores, strict=True)
            if score >= self._state.generation.match_threshold
            and self._is_same_crop(str(face.thumbnail_key), str(example.crop_key))
        ]
        match_ids = {example.id for example in matches}
        self._cropped_examples = [
            example for example in self._cropped_examples if example.id not in match_ids
        ]
        return matches

    def _is_same_crop(self, first_key: str, second_key: str) -> bool:
        try:
            return is_same_crop(self._blobs.get(first_key), self._blobs.get(second_key))
        except (NotFoundError, InvalidInputError):
            return False

    def _redact_blob(
        self,
        photo: RedactedPhoto,
        kind: BlobKind,
        owner_id: int,
        key: str,
        redact: Callable[[bytes], bytes | None],
    ) -> bytes | None:
        """Store and return the redacted blob. A blob that cannot be redacted is deleted."""
        try:
            data = self._decoder.run_task(redact, self._blobs.get(key))
        except (UnavailableError, MemoryError):
            raise
        except Exception as error:  # Pillow's codecs share no exception type.
            log.warning("Deleting the file of %s %d: redaction failed: %s", kind, owner_id, error)
            photo.replacements.append(BlobReplacement(kind, owner_id, key, None))
            return None
        if data is not None:
            redacted_key = generate_blob_key(self._state.collection.id)
            photo.replacements.append(BlobReplacement(kind, owner_id, key, redacted_key))
            self._blobs.put({redacted_key: data})
        return data
