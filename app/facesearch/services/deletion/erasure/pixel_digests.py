"""Collects the pixel digests of erased photos, so that a metadata edit does not readmit them."""

from collections.abc import Iterable
from contextlib import suppress

from facesearch.errors import FaceSearchError
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Database
from facesearch.store.repositories import sources
from facesearch.vision.pixel_digest import PixelDigest, compute_pixel_digest


def load_pixel_digests(
    database: Database,
    blobs: BlobStore,
    decoder: PhotoDecoder,
    collection_id: int,
    image_ids: Iterable[int],
) -> dict[int, str]:
    """Return the SHA-256 of the pixels of each image that has a recorded digest or an original."""
    with database.connect() as connection:
        stored = sources.get_images(connection, collection_id, image_ids)
    digests = {}
    for image, provenance in stored.values():
        if provenance.pixel_digest:
            digests[image.id] = PixelDigest.from_text(provenance.pixel_digest).sha256
        elif image.original_key:
            with suppress(FaceSearchError):  # An unreadable original must not prevent an erasure.
                data = blobs.get(image.original_key)
                digests[image.id] = decoder.run_task(compute_pixel_digest, data).sha256
    return digests
