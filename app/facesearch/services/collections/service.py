"""Creates, lists and configures collections."""

from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from facesearch.core.basis import estimate_match_threshold, make_isotropic_basis
from facesearch.core.starter import make_starter_pool
from facesearch.errors import FaceSearchError
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.collections.snapshots import SnapshotStore
from facesearch.services.collections.state import CollectionState
from facesearch.services.recognition.packs import PackRegistry
from facesearch.store.db.database import Database
from facesearch.store.repositories import collections, generations
from facesearch.store.repositories.collections import Collection
from facesearch.store.repositories.generations import Encoding, Generation
from facesearch.store.repositories.keys import ApiKey


class CollectionSummary(NamedTuple):
    collection: Collection
    generation: Generation
    index_description: dict[str, Any]  # as `Index.describe` returns it


class CollectionService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        snapshots: SnapshotStore,
        packs: PackRegistry,
    ) -> None:
        self._database = database
        self._registry = registry
        self._snapshots = snapshots
        self._packs = packs

    def create_collection(
        self,
        collection_name: str,
        recipe_name: str = "deep",
        dimension: int | None = None,
        keep_originals: bool = True,
        retention_days: float | None = None,
        expires_at: datetime | None = None,
        keep_previews: bool = False,
    ) -> CollectionSummary:
        """Create a photo collection or, with `dimension`, one for the user's own vectors."""
        if dimension is None:
            recipe = self._packs.create_recipe(self._packs.default_source, recipe_name)
            encoding = self._packs.build_encoding(self._packs.default_source, recipe)
            basis, match_threshold = recipe.basis, recipe.match_threshold
        else:
            encoding = Encoding(dimension)
            basis = make_isotropic_basis(dimension)
            match_threshold = estimate_match_threshold(basis)
        pool = make_starter_pool(basis)
        with self._database.begin_write() as connection:
            collection_id = collections.insert_collection(
                connection,
                collection_name,
                keep_originals=keep_originals,
                keep_previews=keep_previews,
                retention_days=retention_days,
                expires_at=expires_at,
                index_options={"kind": "auto"},
            )
            generation = generations.insert_first_generation(
                connection, collection_id, encoding, pool, match_threshold
            )
            collections.update_collection(connection, collection_id, generation_id=generation.id)
        return self._summarize_state(self._registry.refresh_state(collection_name))

    def get_collection(self, collection_name: str) -> CollectionSummary:
        """Load the index if possible. A search reports why it cannot be loaded."""
        with suppress(FaceSearchError):
            return self._summarize_state(self._registry.get_state(collection_name))
        return self._summarize_state(self._registry.get_state_without_index(collection_name))

    def list_collections(self, key: ApiKey, after_id: int, limit: int) -> list[CollectionSummary]:
        """Return one page of the collections that `key` can access, without loading an index."""
        with self._database.begin_snapshot() as connection:
            page = [
                row
                for row in collections.list_collections(connection)
                if row.id > after_id and key.can_access_collection(row.name)
            ][:limit]
            summaries = []
            for row in page:
                if state := self._registry.find_loaded_state(row):
                    summaries.append(self._summarize_state(state))
                elif generation := generations.find_generation(connection, row.generation_id):
                    summaries.append(self._summarize_row(row, generation))
        return summaries

    @retry_on_conflict
    def update_collection(self, collection_name: str, values: dict[str, Any]) -> CollectionSummary:
        state = self._registry.get_state_without_index(collection_name)
        with self._registry.begin_write(state) as connection:
            collections.update_collection(connection, state.collection.id, **values)
        return self.get_collection(collection_name)

    def _summarize_state(self, state: CollectionState) -> CollectionSummary:
        if len(state.index) or self._registry.find_loaded_state(state.collection):
            return CollectionSummary(state.collection, state.generation, state.index.describe())
        return self._summarize_row(state.collection, state.generation)

    def _summarize_row(self, collection: Collection, generation: Generation) -> CollectionSummary:
        """Describe an index that is not loaded by its snapshot, if it has one."""
        saved_description = self._snapshots.get_summary(collection).description
        description = {"kind": collection.index_options["kind"], "in_use": None, "bytes": 0}
        description |= (saved_description or {}) | {"faces": collection.face_count}
        return CollectionSummary(collection, generation, description)
