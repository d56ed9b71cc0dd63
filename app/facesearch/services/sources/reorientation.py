"""Transforms the faces and derived pictures of a stored photo whose orientation changed."""

import io
from contextlib import suppress
from dataclasses import asdict

from PIL import JpegImagePlugin

from facesearch.errors import NotFoundError
from facesearch.services.collections.registry import ConcurrentModificationError
from facesearch.services.deletion.erasure.redaction import BlobReplacement
from facesearch.services.rebuild.feature_extraction import to_detected_face
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.blobs.blob_gc import TrackedBlobStore
from facesearch.store.db.database import Connection
from facesearch.store.repositories import erasure_targets, faces, images, reencoding
from facesearch.store.repositories.erasure_targets import BlobKind
from facesearch.store.repositories.images import StoredImage
from facesearch.store.repositories.reencoding import FaceSource
from facesearch.vision.orientation import UPRIGHT, Orientation


def list_face_sources(connection: Connection, image_id: int) -> list[FaceSource]:
    image_faces = faces.list_faces_by_image(connection, [image_id])[image_id]
    return reencoding.list_face_sources(connection, [face.id for face in image_faces])


def get_thumbnail_orientation(transform: Orientation) -> Orientation:
    """A thumbnail is rotated so that its face is upright, so only mirroring changes it."""
    return Orientation(flip_x=transform.is_mirrored)


def transform_jpeg(data: bytes, transform: Orientation) -> bytes:
    """Transform a stored preview or thumbnail, at its own JPEG quality."""
    if transform == UPRIGHT:
        return data
    source, buffer = JpegImagePlugin.JpegImageFile(io.BytesIO(data)), io.BytesIO()
    transform.copy_upright(source).save(buffer, "JPEG", qtables=source.quantization, optimize=True)
    return buffer.getvalue()


class Reorientation:
    """Writes transformed blobs under new keys. `update_rows` then refers to them.

    Features stay valid, since the encoder aligns each face.
    """

    def __init__(
        self, image: StoredImage, face_sources: list[FaceSource], transform: Orientation
    ) -> None:
        self._image = image
        self._face_sources = face_sources
        self._transform = transform
        self._replacements: list[BlobReplacement] = []

    def write_blobs(self, blobs: TrackedBlobStore) -> None:
        """Garbage collection deletes the new blobs unless `update_rows` claims them."""
        data_by_key = {}

        def transform_blob(
            kind: BlobKind, owner_id: int, key: str | None, transform: Orientation
        ) -> None:
            if key and transform != UPRIGHT:
                new_key = generate_blob_key(self._image.collection_id)
                with suppress(NotFoundError):  # A missing picture must not prevent the update.
                    data_by_key[new_key] = transform_jpeg(blobs.get(key), transform)
                    self._replacements.append(BlobReplacement(kind, owner_id, key, new_key))

        transform_blob("preview", self._image.id, self._image.preview_key, self._transform)
        thumbnail_transform = get_thumbnail_orientation(self._transform)
        for face in self._face_sources:
            transform_blob("face", face.id, face.thumbnail_key, thumbnail_transform)
        blobs.put(data_by_key)

    def update_rows(self, connection: Connection, current: StoredImage) -> StoredImage:
        """Return the updated image. `current` is its row in the caller's transaction."""
        if (
            current.preview_key != self._image.preview_key
            or list_face_sources(connection, current.id) != self._face_sources
        ):
            raise ConcurrentModificationError
        for replacement in self._replacements:
            erasure_targets.replace_blob(connection, *replacement)
        for source in self._face_sources:
            face = self._transform.transform_face(
                to_detected_face(source), current.width, current.height
            )
            landmarks = face.landmarks.astype("<f4").tobytes()
            faces.update_geometry(connection, source.id, landmarks, **asdict(face.box))
        width, height = self._transform.get_upright_size(current.width, current.height)
        return images.update_image(connection, current, {"width": width, "height": height})
