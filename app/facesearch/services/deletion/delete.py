"""Permanently deletes rows and their blobs, and refits the classifiers that depended on them."""

import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from facesearch.errors import FaceSearchError, UnavailableError, make_not_found_error
from facesearch.services.access import audit
from facesearch.services.access.keys import KeyService
from facesearch.services.collections.registry import (
    CollectionRegistry,
    ConcurrentModificationError,
    retry_on_conflict,
)
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.classifiers import ClassifierService, get_classifier_in_collection
from facesearch.services.photos.service import get_face_in_collection, get_image_in_collection
from facesearch.store.blobs import blob_gc
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Connection, Database
from facesearch.store.db.secure_delete import request_secure_delete
from facesearch.store.repositories import (
    classifiers,
    collection_purge,
    collections,
    examples,
    faces,
    images,
    labels,
    redetection,
    sources,
)
from facesearch.store.repositories.keys import ApiKey

log = logging.getLogger(__name__)

# Expired photos, and expired vectors, per transaction. It bounds how long other writers wait.
_EXPIRATION_BATCH_SIZE = 1000
# The pause between two batches of a purge, in which a waiting writer takes the lock.
_PURGE_PAUSE_SECONDS = 0.005
# The audit log names these in place of an API key.
_RETENTION_ACTOR = ApiKey(None, "retention period", "admin")
_EXPIRATION_ACTOR = ApiKey(None, "expires_at", "admin")


@dataclass
class DeletionPlan:
    """The ids to delete. Deleting an image deletes its faces, and a classifier its examples."""

    face_ids: list[int] = field(default_factory=list)
    image_ids: list[int] = field(default_factory=list)
    # Images that stay, and whose files an erasure redacts or deletes.
    original_image_ids: list[int] = field(default_factory=list)
    classifier_ids: list[int] = field(default_factory=list)
    example_ids: list[int] = field(default_factory=list)


class DeletionService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        classifier_service: ClassifierService,
        blobs: BlobStore,
        key_service: KeyService,
    ) -> None:
        self._database = database
        self._registry = registry
        self._classifiers = classifier_service
        self._blobs = blobs
        self._keys = key_service

    @retry_on_conflict
    def delete_image(self, collection_name: str, key: ApiKey, image_id: int) -> None:
        state = self._registry.get_state(collection_name)
        with self._registry.begin_write(state) as connection:
            image = get_image_in_collection(connection, state, image_id)
            plan = DeletionPlan(image_ids=[image.id])
            refit_ids = delete_rows(connection, state, key, "delete_image", plan)
        self.finish_deletion(state, refit_ids)

    @retry_on_conflict
    def delete_face(self, collection_name: str, key: ApiKey, face_id: int) -> None:
        state = self._registry.get_state(collection_name)
        with self._registry.begin_write(state) as connection:
            face = get_face_in_collection(connection, state, face_id)
            plan = DeletionPlan(face_ids=[face.id])
            refit_ids = delete_rows(connection, state, key, "delete_face", plan)
        self.finish_deletion(state, refit_ids)

    @retry_on_conflict
    def delete_classifier(self, collection_name: str, key: ApiKey, classifier_id: int) -> None:
        state = self._registry.get_state(collection_name)
        with self._registry.begin_write(state) as connection:
            classifier = get_classifier_in_collection(connection, state, classifier_id)
            plan = DeletionPlan(classifier_ids=[classifier.id])
            refit_ids = delete_rows(connection, state, key, "delete_classifier", plan)
        self.finish_deletion(state, refit_ids)

    @retry_on_conflict
    def delete_example(
        self, collection_name: str, key: ApiKey, classifier_id: int, example_id: int
    ) -> None:
        state = self._registry.get_state(collection_name)
        with self._registry.begin_write(state) as connection:
            classifier = get_classifier_in_collection(connection, state, classifier_id)
            if examples.find_classifier_id(connection, example_id) != classifier.id:
                raise make_not_found_error(collection_name, "example", example_id)
            plan = DeletionPlan(example_ids=[example_id])
            refit_ids = delete_rows(connection, state, key, "delete_example", plan)
        self.finish_deletion(state, refit_ids)

    @retry_on_conflict
    def delete_collection(self, collection_name: str, key: ApiKey) -> None:
        state = self._registry.get_state_without_index(collection_name)
        has_limited_keys = self._keys.is_any_limited_to(collection_name)
        with self._registry.begin_write(state) as connection:
            _delete_collection_rows(connection, state, key)
        self._finish_collection_deletion(state, key)
        if has_limited_keys:  # A cached key must not open a new collection of the same name.
            self._keys.wait_for_cache_expiry()

    def delete_expired_collection(self, state: CollectionState, current_time: datetime) -> None:
        with self._registry.begin_write(state) as connection:
            collection = collections.lock_collection(connection, state.collection)
            if not collection.is_expired(current_time):
                return  # expires_at was changed after `state` was read.
            _delete_collection_rows(connection, state, _EXPIRATION_ACTOR)
        self._finish_collection_deletion(state, _EXPIRATION_ACTOR)

    def delete_expired_photos(self, state: CollectionState, current_time: datetime) -> bool:
        """Delete one batch of photos and vectors past `retention_days`. Return False if none."""
        retention_days = state.collection.retention_days
        if retention_days is None:
            return False
        cutoff = current_time - timedelta(days=retention_days)
        selection = (state.collection.id, cutoff, _EXPIRATION_BATCH_SIZE)
        with self._database.connect() as connection:
            face_ids = faces.list_expired_vector_ids(connection, *selection)
            image_ids = images.list_expired_image_ids(connection, *selection)
        if not face_ids and not image_ids:
            return False
        with self._registry.begin_write(state) as connection:
            collection = collections.lock_collection(connection, state.collection)
            if collection.retention_days != retention_days:
                raise ConcurrentModificationError
            plan = DeletionPlan(face_ids, image_ids)
            refit_ids = delete_rows(connection, state, _RETENTION_ACTOR, "expire", plan)
        self.finish_deletion(state, refit_ids)
        log.info(
            "Deleted %d photos and %d vectors from collection %s (retention_days=%g)",
            len(image_ids),
            len(face_ids),
            state.name,
            retention_days,
        )
        return True

    def finish_deletion(self, state: CollectionState, refit_ids: Collection[int]) -> None:
        """Delete the blobs and refit the classifiers, after `delete_rows` has committed."""
        self._delete_scheduled_blobs()
        if refit_ids:
            with suppress(FaceSearchError):  # The next use of a classifier refits it instead.
                new_state = self._registry.get_state(state.name)
                if new_state.collection.id == state.collection.id:
                    self._classifiers.refit_classifiers(new_state, refit_ids)

    def resume_purges(self) -> bool:
        """Delete a batch of each hidden collection, whose request may have been interrupted."""
        with self._database.connect() as connection:
            collection_ids = collection_purge.list_hidden_ids(connection)
        for collection_id in collection_ids:
            self._purge_batch(collection_id)
        return bool(collection_ids)

    def _purge_batch(self, collection_id: int) -> bool:
        time.sleep(_PURGE_PAUSE_SECONDS)
        with self._database.begin_write() as connection:
            return collection_purge.purge_batch(connection, collection_id)

    def _finish_collection_deletion(self, state: CollectionState, key: ApiKey) -> None:
        log.info("Deleted collection %s (actor: %s)", state.name, key.id or key.name)
        try:
            self._registry.drop_index(state)
        except UnavailableError as error:  # The deletion has committed, so the request succeeds.
            log.error("Drop the index of collection %d by hand: %s", state.collection.id, error)
        with suppress(UnavailableError):  # `resume_purges` continues after an outage.
            while _needs_purge(state) and self._purge_batch(state.collection.id):
                pass
        self._delete_scheduled_blobs()

    def _delete_scheduled_blobs(self) -> None:
        with suppress(UnavailableError):  # The blobs stay scheduled, and a periodic task retries.
            blob_gc.delete_scheduled_blobs(self._database, self._blobs)


def delete_rows(
    connection: Connection, state: CollectionState, key: ApiKey, action: str, plan: DeletionPlan
) -> set[int]:
    """Delete the rows of `plan`, schedule their blobs for deletion, and audit it as `action`.

    Return the ids of the classifiers whose weights were invalidated, for `finish_deletion`.
    """
    collection_id = state.collection.id
    faces_by_image = faces.list_faces_by_image(connection, plan.image_ids)
    face_ids = plan.face_ids + [
        face.id for image_faces in faces_by_image.values() for face in image_faces
    ]
    if plan.classifier_ids:
        for person in classifiers.get_classifiers(connection, plan.classifier_ids):
            labels.replace_label(connection, collection_id, person.name, None)
        classifiers.delete_classifiers(connection, collection_id, plan.classifier_ids)
    face_owner_ids = classifiers.list_classifier_ids_using_faces(connection, face_ids)
    labels.clear_example_labels(connection, collection_id, plan.example_ids)
    changed_ids = face_owner_ids + examples.delete_examples(connection, plan.example_ids)
    refit_ids = classifiers.invalidate_weights(connection, collection_id, changed_ids)
    sources.clear_stamps_of_faces(connection, plan.face_ids)
    images.mark_main_faces_deleted(connection, plan.face_ids)
    redetection.mark_images_of_deleted_faces(connection, plan.face_ids)
    deleted_face_ids = faces.delete_faces(connection, face_ids)
    classifiers.recount_photos(connection, changed_ids)
    classifiers.delete_empty_label_classifiers(connection, collection_id, face_owner_ids)
    image_count = images.delete_images(connection, plan.image_ids)
    # An erasure also removes names from the attributes of any number of other photos.
    updated_ids = None if action == "erase" else ()
    collections.log_change(
        connection, collection_id, (), deleted_face_ids, -image_count, updated_ids
    )
    audited_ids = {name: ids for name, ids in vars(plan).items() if ids}
    audit.record_action(connection, key, action, state.name, **audited_ids)
    request_secure_delete(connection)
    return refit_ids


def _delete_collection_rows(connection: Connection, state: CollectionState, key: ApiKey) -> None:
    collection_purge.hide_collection(connection, state.collection)
    if not _needs_purge(state):
        collection_purge.delete_remaining_rows(connection, state.collection.id)
    audit.record_action(connection, key, "delete_collection", state.name)


def _needs_purge(state: CollectionState) -> bool:
    """Return whether deleting the collection in one transaction would block other writers."""
    return state.collection.face_count + state.collection.image_count > collection_purge.BATCH_SIZE
