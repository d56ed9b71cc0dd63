"""Applies the labels and names of a batch of uploads, in the upload's transaction."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.formats.names import compute_name_digest
from facesearch.services.collections.state import CollectionState
from facesearch.services.people import labels
from facesearch.services.photos.labelling.assignment import assign_names
from facesearch.services.photos.labelling.matching import NameMatcher
from facesearch.store.db.database import Connection
from facesearch.store.repositories import deferred_labels
from facesearch.store.repositories.deferred_labels import DeferredLabel
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.images import StoredImage


class NamedPhoto(NamedTuple):
    image: StoredImage
    label: str | None
    metadata: PhotoMetadata


def apply_names(
    connection: Connection,
    state: CollectionState,
    photos: Sequence[NamedPhoto],
    faces_by_image: Mapping[int, Sequence[StoredFace]],
) -> dict[int, bool]:
    """Label the faces of `photos`, and of the earlier photos that waited for the same names.

    Return whether its label is now applied, by image id, for each photo whose label was deferred.
    """
    collection_id = state.collection.id
    group_ids = [image_id for image_id, faces in faces_by_image.items() if len(faces) > 1]
    provisional_ids = deferred_labels.list_provisional_face_ids(connection, group_ids)
    name_by_face: dict[int, str] = {}
    name_by_digest: dict[str, str] = {}
    new_rows: dict[str, dict[DeferredLabel, int | None]] = defaultdict(dict)
    for image, label, metadata in photos:
        faces = faces_by_image[image.id]
        assignment = assign_names(image, faces, label, metadata, provisional_ids)
        name_by_face = assignment.name_by_face | name_by_face  # The first copy of a file decides.
        for name in filter(None, (label, *metadata.names)):
            name_by_digest.setdefault(compute_name_digest(collection_id, name), name)
        for name, is_label, fallback_face_id in assignment.unassigned_names:
            digest = compute_name_digest(collection_id, name)
            new_rows[digest][DeferredLabel(image.id, digest, is_label)] = fallback_face_id
    if name_by_face:
        labels.set_labels(connection, collection_id, name_by_face, override_rejections=False)

    stored_digests = deferred_labels.list_stored_digests(connection, name_by_digest)
    is_applied_by_image: dict[int, bool] = {}
    for digest, name in name_by_digest.items():
        if digest in stored_digests or digest in new_rows:
            outcomes = NameMatcher(connection, state, name).resolve_rows(digest, new_rows[digest])
            is_applied_by_image |= {row.image_id: value for row, value in outcomes if row.is_label}
    return is_applied_by_image
