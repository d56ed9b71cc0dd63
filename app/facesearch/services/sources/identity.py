"""Decides whether a file has the same pixels as a stored photo, in any orientation."""

from contextlib import suppress
from operator import attrgetter

from facesearch.errors import InvalidInputError, NotFoundError, TooLargeError
from facesearch.services.rebuild.feature_extraction import to_detected_face
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.services.sources.reorientation import (
    get_thumbnail_orientation,
    list_face_sources,
    transform_jpeg,
)
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Database
from facesearch.store.repositories.images import StoredImage
from facesearch.store.repositories.sources import ImageProvenance, save_pixel_digest
from facesearch.vision.face import Face
from facesearch.vision.orientation import ORIENTATION_BY_EXIF_TAG, Orientation
from facesearch.vision.photo import open_photo
from facesearch.vision.pixel_digest import PixelDigest, compute_pixel_digest
from facesearch.vision.redaction import is_same_crop


def find_pixel_transform(
    database: Database,
    blobs: BlobStore,
    decoder: PhotoDecoder,
    image: StoredImage,
    provenance: ImageProvenance,
    data: bytes,
    pixel_digest: PixelDigest,
) -> Orientation | None:
    """Return the transform of `image` into the photo in `data`, or None if their pixels differ.

    `pixel_digest` is the digest of the file content `data`.
    """
    if provenance.pixel_digest and (
        transform := PixelDigest.from_text(provenance.pixel_digest).find_transform_to(pixel_digest)
    ):
        return transform
    with suppress(NotFoundError, InvalidInputError, TooLargeError):
        # A digest may be absent, or may come from another version of the decoder.
        if image.original_key:
            stored_digest = decoder.run_task(compute_pixel_digest, blobs.get(image.original_key))
            if provenance.pixel_digest is None:  # The next file is then compared without decoding.
                with database.begin_write() as connection:
                    save_pixel_digest(connection, image, stored_digest.to_text())
            return stored_digest.find_transform_to(pixel_digest)
        if provenance.origin is None:
            return _compare_thumbnails(database, blobs, decoder, image, data)
    return None


def _compare_thumbnails(
    database: Database, blobs: BlobStore, decoder: PhotoDecoder, image: StoredImage, data: bytes
) -> Orientation | None:
    """The thumbnails are the only stored pixels of a photo without an original."""
    with database.connect() as connection:
        face_sources = list_face_sources(connection, image.id)
    thumbnails = [
        (to_detected_face(face), blobs.get(face.thumbnail_key))
        for face in face_sources
        if face.thumbnail_key
    ]
    size = image.width, image.height
    return decoder.run_task(_match_thumbnails, data, size, thumbnails) if thumbnails else None


def _match_thumbnails(
    data: bytes, size: tuple[int, int], thumbnails: list[tuple[Face, bytes]]
) -> Orientation | None:
    photo = open_photo(data)
    # A face resembles its mirror image, so the rotations come first.
    for transform in sorted(ORIENTATION_BY_EXIF_TAG.values(), key=attrgetter("is_mirrored")):
        if (photo.width, photo.height) == transform.get_upright_size(*size) and all(
            is_same_crop(
                transform_jpeg(thumbnail, get_thumbnail_orientation(transform)),
                photo.render_thumbnail(transform.transform_face(face, *size)),
            )
            for face, thumbnail in thumbnails
        ):
            return transform
    return None
