"""Identifies the faces of a photo against a collection's classifiers."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from more_itertools import chunked

from facesearch.formats.upload import Upload
from facesearch.services.access.audit import AuditLog
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.gallery import Candidate, Gallery, GalleryEntry
from facesearch.services.people.training import ExampleEncoder, has_positive, split_examples
from facesearch.store.db.database import Database
from facesearch.store.repositories import classifiers, examples
from facesearch.store.repositories.keys import ApiKey
from facesearch.vision.face import Face

# Classifiers per query, which bounds the memory used while a gallery is built.
_LOAD_BATCH_SIZE = 500


class IdentifiedFace(NamedTuple):
    face: Face
    quality: float | None
    candidates: list[Candidate]  # by descending score


class IdentificationService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        encoder: ExampleEncoder,
        audit_log: AuditLog,
    ) -> None:
        self._database = database
        self._registry = registry
        self._encoder = encoder
        self._audit_log = audit_log
        self._galleries: dict[int, Gallery] = {}  # by collection id
        self._lock = threading.Lock()

    def identify_faces(
        self, collection_name: str, key: ApiKey, upload: Upload, false_match_rate: float
    ) -> list[IdentifiedFace]:
        state = self._registry.get_state(collection_name)
        probes = self._encoder.create_face_selector(state).encode_all_faces(upload)
        gallery = self.get_gallery(state)
        candidates_by_face = gallery.match_faces(
            [probe.features for probe in probes], false_match_rate
        )
        self._audit_log.buffer_action(key, "identify", collection_name, face_count=len(probes))
        return [
            IdentifiedFace(probe.face, probe.quality, candidates)
            for probe, candidates in zip(probes, candidates_by_face, strict=True)
        ]

    def evict_deleted_collections(self, states: Sequence[CollectionState]) -> None:
        """Drop the cached gallery of every collection that is not in `states`."""
        with self._lock:
            for collection_id in self._galleries.keys() - {state.collection.id for state in states}:
                del self._galleries[collection_id]

    def get_gallery(self, state: CollectionState) -> Gallery:
        with self._lock:
            gallery = self._galleries.get(state.collection.id)
            if gallery is None or gallery.generation_id != state.generation.id:
                _, entries = self._load_changes(state, since_version=-1)
                gallery = Gallery.from_entries(state, entries)
            elif gallery.classifiers_version < state.collection.classifiers_version:
                gallery = self._update_gallery(state, gallery)
            elif gallery.collection_model is not state.impostor_model:
                gallery = Gallery.from_entries(state, gallery.entries)
            self._galleries[state.collection.id] = gallery
            return gallery

    def _update_gallery(self, state: CollectionState, gallery: Gallery) -> Gallery:
        changed_ids, entries = self._load_changes(state, gallery.classifiers_version)
        with self._database.connect() as connection:
            current_ids = classifiers.list_classifier_ids(connection, state.collection.id)
        deleted_ids = {entry.classifier.id for entry in gallery.entries}.difference(current_ids)
        return gallery.apply_changes(state, changed_ids | deleted_ids, entries)

    def _load_changes(
        self, state: CollectionState, since_version: int
    ) -> tuple[set[int], list[GalleryEntry]]:
        """Return the ids of the changed people, and an entry for each with a positive example."""
        with self._database.connect() as connection:
            rows = classifiers.list_changed_classifiers(
                connection, state.collection.id, since_version
            )
        entries = []
        for batch in chunked(rows, _LOAD_BATCH_SIZE):
            with self._database.connect() as connection:
                examples_by_id = examples.list_examples_by_classifier(
                    connection, [row.id for row in batch], state.generation
                )
            entries += [
                GalleryEntry(row, split_examples(state, examples_by_id[row.id]))
                for row in batch
                if has_positive(examples_by_id[row.id])
            ]
        return {row.id for row in rows}, entries
