"""Creates the state of a collection from its snapshot, its change log or its rows."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from facesearch.core.quality import QualityModel
from facesearch.errors import InvalidInputError
from facesearch.index.index import Index
from facesearch.index.milvus import MilvusTarget
from facesearch.index.options import IndexOptions
from facesearch.services.collections.feature_cache import FeatureCache
from facesearch.services.collections.feature_reader import FeatureStorage
from facesearch.services.collections.recent_faces import RecentFaces
from facesearch.services.collections.snapshots import SnapshotStore
from facesearch.services.collections.state import CollectionState
from facesearch.store.db.database import Database
from facesearch.store.repositories import collection_polling, collections, features, generations
from facesearch.store.repositories.collections import Collection
from facesearch.store.repositories.generations import Generation

log = logging.getLogger(__name__)

# From this many faces, one worker builds a missing index and the others load its snapshot.
_MIN_FACES_FOR_SHARED_BUILD = 10_000


class StateLoader:
    def __init__(
        self,
        database: Database,
        snapshots: SnapshotStore,
        milvus: MilvusTarget | None,
        find_quality_model: Callable[[Generation], QualityModel | None] = lambda _: None,
        feature_cache: FeatureCache | None = None,
    ) -> None:
        self._database = database
        self._snapshots = snapshots
        self._milvus = milvus
        self._find_quality_model = find_quality_model
        self._feature_cache = feature_cache
        self.has_milvus_server = milvus is not None

    def load_state(self, collection: Collection) -> CollectionState | None:
        """Load the snapshot, or build the index. Return None if the generation was deleted."""
        if (generation := self.find_generation(collection)) is None:
            return None
        if state := self.load_snapshot_state(collection, generation):
            return state
        if collection.face_count < _MIN_FACES_FOR_SHARED_BUILD:
            return self._rebuild_state(collection, generation)
        with self._snapshots.lock_collection(collection.id, "build"):
            if state := self.load_snapshot_state(collection, generation):
                return state
            state = self._rebuild_state(collection, generation)
            with (
                suppress(OSError),  # Index maintenance retries, and logs the error.
                self._snapshots.lock_collection(collection.id, "write", False) as is_locked,
            ):
                if is_locked:
                    self._snapshots.save_snapshot(state)
            return state

    def load_snapshot_state(
        self, collection: Collection, generation: Generation
    ) -> CollectionState | None:
        """Return a state at least as recent as `collection`, or None without a usable snapshot."""
        milvus = self.get_milvus_target(collection)
        if snapshot := self._snapshots.load_snapshot(collection, generation, milvus):
            index, version = snapshot
            state = self._create_state(collection._replace(version=version), generation, index)
            with self._database.connect() as connection:  # The snapshot may be the more recent.
                current = collection_polling.find_collection_by_id(connection, collection.id)
            if current and has_same_index(current, collection):
                collection = current
            if updated_state := self.apply_change_log(state, collection):
                return updated_state
        self._snapshots.discard_snapshot(collection)
        return None

    def build_state(self, collection: Collection, generation: Generation) -> CollectionState:
        """Build a state from the database rows. This can take minutes."""
        collection = collection._replace(generation_id=generation.id)
        batches = features.iter_features(self._database, collection.id, generation)
        index = Index.build(
            generation.pool,
            IndexOptions(**collection.index_options),
            ((batch.ids, batch.features) for batch in batches),
            self.get_milvus_target(collection),
        )
        state = self._create_state(collection, generation, index)
        return replace(state, last_removal_version=collection.version)

    def create_state_without_index(self, collection: Collection) -> CollectionState | None:
        """Return a state whose index is empty, or None if the generation was deleted."""
        if (generation := self.find_generation(collection)) is None:
            return None
        empty_index = Index.build(generation.pool, IndexOptions(), [])
        return self._create_state(collection, generation, empty_index)

    def apply_change_log(
        self, state: CollectionState | None, collection: Collection
    ) -> CollectionState | None:
        """Return `state` advanced to `collection`, or None if the change log cannot do that."""
        if state is None or not has_same_index(state.collection, collection):
            return None
        with self._database.connect() as connection:
            change = collections.get_change_since(connection, collection, state.collection.version)
        return None if change is None else state.apply_change(change, collection)

    def find_generation(self, collection: Collection) -> Generation | None:
        with self._database.connect() as connection:
            return generations.find_generation(connection, collection.generation_id)

    def require_milvus_server(self) -> MilvusTarget:
        if self._milvus is None:
            detail = "The index kind 'milvus' needs a server. Set FACESEARCH_MILVUS_URI."
            raise InvalidInputError("milvus_not_set", detail)
        return self._milvus

    def get_milvus_target(self, collection: Collection) -> MilvusTarget | None:
        """Return the Milvus collection that holds the index, or None for another index kind."""
        if not is_in_milvus(collection):
            return None
        server = self.require_milvus_server()
        dimensions = collection.index_options.get("dimensions") or 0
        name = f"{server.name}_{collection.id}_{collection.generation_id}_{dimensions}"
        return replace(server, name=name)

    def _rebuild_state(self, collection: Collection, generation: Generation) -> CollectionState:
        if collection.face_count:
            log.info("Building the index of %s from the database", collection.name)
        return self.build_state(collection, generation)

    def _create_state(
        self, collection: Collection, generation: Generation, index: Index
    ) -> CollectionState:
        file = self._feature_cache.open_file(generation) if self._feature_cache else None
        return CollectionState(
            collection,
            generation,
            index,
            FeatureStorage(self._database, generation, file),
            self._find_quality_model,
            RecentFaces(collection.version),
        )


def is_in_milvus(collection: Collection) -> bool:
    return collection.index_options.get("kind") == "milvus"


def has_same_index(first: Collection, second: Collection) -> bool:
    return (
        first.generation_id == second.generation_id and first.index_options == second.index_options
    )
