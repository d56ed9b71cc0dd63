"""Reads and updates a collection's photos and faces."""

from typing import Any, NamedTuple

from facesearch.errors import ConflictError, InvalidInputError, make_not_found_error
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.collections.state import CollectionState
from facesearch.services.people import labels
from facesearch.services.people.classifiers import get_classifier_in_collection
from facesearch.services.photos.labelling.assignment import select_clear_main_face
from facesearch.services.photos.labelling.matching import NameMatcher
from facesearch.services.photos.listing import ImageQuery, fetch_image_rows
from facesearch.services.photos.pictures import Picture, PictureService
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import collections, faces, images, suggestions
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.images import StoredImage
from facesearch.store.repositories.keys import ApiKey


class ImageWithFaces(NamedTuple):
    image: StoredImage
    faces: list[StoredFace]


class ImagePage(NamedTuple):
    photos: list[ImageWithFaces]
    total: int
    next_cursor: str | None


class PhotoService:
    def __init__(
        self, database: Database, registry: CollectionRegistry, pictures: PictureService
    ) -> None:
        self._database = database
        self._registry = registry
        self._pictures = pictures

    def get_image(self, collection_name: str, image_id: int) -> ImageWithFaces:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            image = get_image_in_collection(connection, state, image_id)
            return _load_faces(connection, [image])[0]

    def get_image_file(self, collection_name: str, key: ApiKey, image_id: int) -> Picture:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            image = get_image_in_collection(connection, state, image_id)
        return self._pictures.download_original(key, collection_name, image.id)

    def list_images(self, collection_name: str, query: ImageQuery) -> ImagePage:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            rows = fetch_image_rows(connection, state, query)
            return ImagePage(_load_faces(connection, rows.images), rows.total, rows.next_cursor)

    def find_images_by_digest(
        self, collection_name: str, digests: list[str]
    ) -> list[ImageWithFaces]:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            image_by_digest = images.get_images_by_digest(connection, state.collection.id, digests)
            return _load_faces(connection, list(image_by_digest.values()))

    @retry_on_conflict
    def update_image(
        self, collection_name: str, image_id: int, attributes: dict[str, Any]
    ) -> tuple[ImageWithFaces, list[str]]:
        """Replace the given `attributes`. Return the photo, and the attributes not applied."""
        state = self._registry.get_state(collection_name)
        with self._registry.begin_write(state) as connection:
            image = get_image_in_collection(connection, state, image_id)
            image_faces = faces.list_faces_by_image(connection, [image_id])[image_id]
            not_applied = []
            if "label" in attributes and not _replace_label(
                connection, state, image, image_faces, attributes["label"]
            ):
                not_applied.append("label")
            image_values = {name: value for name, value in attributes.items() if name != "label"}
            image = images.update_image(connection, image, image_values)
            face_ids = [face.id for face in image_faces]
            collections.log_change(connection, state.collection.id, updated=face_ids)
            return _load_faces(connection, [image])[0], not_applied

    def get_face(self, collection_name: str, face_id: int) -> StoredFace:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            face = get_face_in_collection(connection, state, face_id)
            return suggestions.attach_suggestions(connection, [face])[0]

    def get_thumbnail(self, collection_name: str, face_id: int) -> Picture:
        face = self.get_face(collection_name, face_id)
        return self._pictures.get_picture("faces", face.id)

    def list_faces(
        self,
        collection_name: str,
        label: str | None,
        suggested_classifier_id: int | None,
        after_id: int,
        limit: int,
    ) -> list[StoredFace]:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            if suggested_classifier_id is not None:
                if label is not None:
                    detail = (
                        "Send `label` or `suggested`, not both: a labelled face has no suggestion."
                    )
                    raise InvalidInputError("invalid_request", detail)
                person = get_classifier_in_collection(connection, state, suggested_classifier_id)
                return suggestions.list_suggested_faces(connection, person.id, after_id, limit)
            if label is not None:
                label = labels.resolve_names(connection, state.collection.id, [label])[label]
            page = faces.list_faces(connection, state.collection.id, label, after_id, limit)
            return suggestions.attach_suggestions(connection, page)

    @retry_on_conflict
    def label_face(self, collection_name: str, face_id: int, label: str | None) -> StoredFace:
        state = self._registry.get_state(collection_name)
        with self._registry.begin_write(state) as connection:
            face = get_face_in_collection(connection, state, face_id)
            stored_labels = labels.set_labels(connection, state.collection.id, {face.id: label})
            face = face._replace(label=stored_labels[face.id])
            return suggestions.attach_suggestions(connection, [face])[0]


def get_image_in_collection(
    connection: Connection, state: CollectionState, image_id: int
) -> StoredImage:
    """Return the image, or raise NotFoundError if it is missing or in another collection."""
    image = images.find_image(connection, image_id)
    if image is None or image.collection_id != state.collection.id:
        raise make_not_found_error(state.name, "image", image_id)
    return image


def get_face_in_collection(
    connection: Connection, state: CollectionState, face_id: int
) -> StoredFace:
    """Return the face, or raise NotFoundError if it is missing or in another collection."""
    face = faces.get_faces_by_id(connection, [face_id]).get(face_id)
    if face is None or face.collection_id != state.collection.id:
        raise make_not_found_error(state.name, "face", face_id)
    return face


def _replace_label(
    connection: Connection,
    state: CollectionState,
    image: StoredImage,
    image_faces: list[StoredFace],
    label: str | None,
) -> bool:
    """Return whether `label` was applied. None clears the label of the main face."""
    if not image_faces or image.main_face_deleted:
        detail = (
            f"Image {image.id} has no main face, so `label` cannot be set. "
            "Label a face by its id instead."
        )
        raise ConflictError("no_face", detail)
    if label is None or len(image_faces) == 1:
        labels.set_labels(connection, state.collection.id, {image_faces[0].id: label})
        return True
    main_face_id = select_clear_main_face(image, image_faces)
    return NameMatcher(connection, state, label).replace_label(image.id, main_face_id)


def _load_faces(connection: Connection, image_rows: list[StoredImage]) -> list[ImageWithFaces]:
    faces_by_image = suggestions.list_faces_by_image(connection, [image.id for image in image_rows])
    return [ImageWithFaces(image, faces_by_image[image.id]) for image in image_rows]
