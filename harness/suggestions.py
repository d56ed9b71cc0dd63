"""Helpers for the tests and benchmarks of suggestions."""

import uuid

from facesearch.services.people.labels import insert_faces
from facesearch.store.repositories.collections import log_change
from facesearch.store.repositories.faces import NewFace
from facesearch.store.repositories.features import insert_features
from facesearch.store.repositories.images import NewImage, insert_images
from facesearch.store.repositories.person_matches import list_due_collection_names
from harness.serving import list_all_items, wait_until


def wait_for_matching(api, timeout_seconds=30):
    def is_complete():
        with api.container.database.connect() as connection:
            return not list_due_collection_names(connection)

    wait_until(is_complete, timeout_seconds)


def get_suggested_names(collection):
    """Return the suggested person's name by face id, for the faces that have a suggestion."""
    wait_for_matching(collection.client)
    faces = list_all_items(collection.client, f"{collection.url}/faces")
    return {face["id"]: face["suggestion"]["name"] for face in faces if face["suggestion"]}


def insert_photos(collection, features, faces_per_photo, labels=None):
    """Store `features` as the faces of photos that have no file. Return the face ids."""
    registry = collection.client.container.registry
    state = registry.get_state(collection.name)
    names = [uuid.uuid4().hex for _ in range(len(features) // faces_per_photo)]
    new_images = [NewImage(name, name, "image/png", 99, 99, None, None, {}, None) for name in names]
    with registry.begin_write(state) as connection:
        image_ids = insert_images(connection, state.collection.id, new_images)
        new_faces = [
            NewFace(image_ids[row // faces_per_photo], 0, 0, 50, 50, label=label)
            for row, label in enumerate(labels or [None] * len(features))
        ]
        face_ids = insert_faces(connection, state.collection.id, new_faces)
        insert_features(connection, state.generation.encoding_id, face_ids, features)
        log_change(connection, state.collection.id, face_ids, image_count_delta=len(image_ids))
    return list(face_ids)
