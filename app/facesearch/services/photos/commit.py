"""The second stage of an upload: inserts the new photos' rows and updates the duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from facesearch.errors import FaceSearchError
from facesearch.services.collections.registry import ConcurrentModificationError
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.upload_screen import ErasedPhotoError
from facesearch.services.people import labels
from facesearch.services.photos.labelling.assignment import list_unapplied_fields
from facesearch.services.photos.labelling.batch import NamedPhoto, apply_names
from facesearch.services.photos.preparation import PreparedPhoto
from facesearch.store.db.database import Connection
from facesearch.store.repositories import collections, faces, features, images, suggestions
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.images import StoredImage


@dataclass
class IngestResult:
    filename: str
    status: Literal["added", "duplicate", "rejected", "erased"]
    image: StoredImage | None = None
    faces: list[StoredFace] = field(default_factory=list)
    error: FaceSearchError | None = None
    not_applied: list[str] = field(default_factory=list)  # the attributes that were not stored
    uses_blobs: bool = False  # True if the rows reference the blobs that this upload wrote
    # For the photos of any upload whose deferred label this batch examined: whether it is applied.
    revised_labels: dict[int, bool] = field(default_factory=dict)


def commit_photos(
    connection: Connection, state: CollectionState, batch: list[PreparedPhoto]
) -> list[IngestResult]:
    """Write `batch` in the caller's transaction, and return a result for each photo."""
    # Look for duplicates again: the batch may repeat a file, or another upload may have added it.
    digests = {photo.sha256 for photo in batch if not photo.error}
    existing_images = images.get_images_by_digest(connection, state.collection.id, digests)
    new_photos: dict[str, PreparedPhoto] = {}
    for photo in batch:
        if photo.image and photo.sha256 not in existing_images:
            new_photos.setdefault(photo.sha256, photo)
    if digests != existing_images.keys() | new_photos.keys():
        raise ConcurrentModificationError  # A duplicate's image was deleted after preparation.
    added_ids = _insert_photos(connection, state, list(new_photos.values()))

    image_by_digest = images.get_images_by_digest(connection, state.collection.id, digests)
    image_ids = [image.id for image in image_by_digest.values()]
    faces_by_image = faces.list_faces_by_image(connection, image_ids)
    # A duplicate may fill in the attributes of its photo.
    updated_ids = [
        face.id for image in existing_images.values() for face in faces_by_image[image.id]
    ]
    collections.log_change(
        connection, state.collection.id, added_ids, (), len(new_photos), updated_ids
    )
    results = []
    for photo in batch:
        if photo.error:
            result = IngestResult(photo.filename, "rejected", error=photo.error)
            if isinstance(photo.error, ErasedPhotoError):
                result.status = "erased"
            results.append(result)
            continue
        image = image_by_digest[photo.sha256]
        result = IngestResult(photo.filename, "added", image, faces_by_image[image.id])
        if new_photos.get(photo.sha256) is photo:
            result.uses_blobs = True
        else:
            result.status = "duplicate"
            if updated_image := _attach_missing_blob(connection, image, photo):
                image, result.uses_blobs = updated_image, True
            result.image, result.not_applied = _fill_missing_attributes(connection, image, photo)
            result.faces = suggestions.attach_suggestions(connection, result.faces)
            # A later copy in the batch must see this update.
            image_by_digest[photo.sha256] = result.image
        if photo.metadata.has_unreadable_sidecar:
            result.not_applied.append("sidecar")
        results.append(result)
    _label_faces(connection, state, batch, results)
    return results


def _label_faces(
    connection: Connection,
    state: CollectionState,
    batch: list[PreparedPhoto],
    results: list[IngestResult],
) -> None:
    """Apply the batch's labels and names, and update `results`."""
    named_photos = [
        (NamedPhoto(result.image, photo.attributes.label, photo.metadata), result)
        for photo, result in zip(batch, results, strict=True)
        if result.image and (photo.attributes.label or photo.metadata.names)
    ]
    if not named_photos:
        return
    faces_by_image = {photo.image.id: result.faces for photo, result in named_photos}
    photos = [photo for photo, _ in named_photos]
    revised_labels = apply_names(connection, state, photos, faces_by_image)
    image_ids = {result.image.id for result in results if result.image}
    faces_by_image = faces.list_faces_by_image(connection, image_ids)
    for result in results:
        result.faces = faces_by_image[result.image.id] if result.image else []
        result.revised_labels = revised_labels
    for photo, result in named_photos:
        result.not_applied[:0] = list_unapplied_fields(result.faces, photo.label, photo.metadata)


def _insert_photos(
    connection: Connection, state: CollectionState, batch: list[PreparedPhoto]
) -> Sequence[int]:
    collection_id = state.collection.id
    new_images = [photo.image for photo in batch if photo.image]
    image_ids = images.insert_images(connection, collection_id, new_images)
    new_faces = [
        face._replace(image_id=image_id)
        for image_id, photo in zip(image_ids, batch, strict=True)
        for face in photo.faces
    ]
    face_ids = labels.insert_faces(connection, collection_id, new_faces)
    vectors = [vector for photo in batch for vector in photo.features]
    features.insert_features(connection, state.generation.encoding_id, face_ids, vectors)
    return face_ids


def _attach_missing_blob(
    connection: Connection, image: StoredImage, photo: PreparedPhoto
) -> StoredImage | None:
    """Return `image` with the duplicate's original or preview, or None if it takes neither."""
    if photo.missing_original_key and image.accepts_original:
        return images.attach_original(connection, image, photo.missing_original_key)
    if photo.missing_preview_key and image.accepts_preview:
        return images.attach_preview(connection, image, photo.missing_preview_key)
    return None


def _fill_missing_attributes(
    connection: Connection, image: StoredImage, photo: PreparedPhoto
) -> tuple[StoredImage, list[str]]:
    """Return the updated image, and the sent attributes that conflict with stored values."""
    attributes, file_metadata = photo.attributes.model_copy(update={"label": None}), photo.metadata
    update, conflicts = attributes.diff_attributes(image, [])
    if attributes.taken_at is None and file_metadata.improves_taken_at(image.taken_at):
        update["taken_at"] = file_metadata.taken_at
    metadata = file_metadata.extend_metadata(update.get("metadata", image.metadata))
    if metadata != image.metadata:
        update["metadata"] = metadata
    if file_metadata.orientation != image.orientation:
        update["orientation"] = file_metadata.orientation
    return images.update_image(connection, image, update), conflicts
