"""The immutable state of a collection, which one request reads from start to end."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats
from facesearch.core.basis import estimate_sample_match_threshold
from facesearch.core.matching import SAMPLE_SIZE, ImpostorModel, round_face_count, select_sample_ids
from facesearch.core.pool import Pool
from facesearch.core.quality import QualityModel
from facesearch.index.index import Index
from facesearch.services.collections.cache import StateCache
from facesearch.services.collections.feature_reader import FeatureReader, FeatureStorage
from facesearch.services.collections.recent_faces import RecentFaces
from facesearch.store.repositories.collections import Change, Collection
from facesearch.store.repositories.features import BATCH_ROWS
from facesearch.store.repositories.generations import Generation


@dataclass(frozen=True, eq=False)
class CollectionState:
    """A write creates the next state instead of changing this one, so a search needs no lock."""

    collection: Collection
    generation: Generation
    index: Index
    feature_storage: FeatureStorage
    find_quality_model: Callable[[Generation], QualityModel | None]
    recent_faces: RecentFaces
    last_removal_version: int = 0  # the latest collection version known to have removed a face
    cache: StateCache = field(default_factory=StateCache)

    @property
    def name(self) -> str:
        return self.collection.name

    @property
    def pool(self) -> Pool:
        return self.generation.pool

    @cached_property
    def features(self) -> FeatureReader:
        return FeatureReader(self.feature_storage, self.index, self.name)

    @property
    def impostor_model(self) -> ImpostorModel:
        return self.cache.impostor_model.get_or_compute(None, self._calibrate)

    def release_deleted_feature_file(self) -> None:
        """Unmap a feature file that was deleted, since a mapping keeps its blocks on disk."""
        if self.feature_storage.file:
            self.feature_storage.file.refresh_map()

    def replace_index(self, index: Index) -> Self:
        """Return this state with another index of the same faces."""
        self.cache.filters.evict_older_indexes(self.index)
        return replace(self, index=index, cache=self.cache.copy_valid_entries())

    def apply_change(self, change: Change, collection: Collection) -> Self:
        """Return the state after `change`. `collection` is the collection's row at that point."""
        index, no_ids = self.index, change.added[:0]
        recent_faces = self.recent_faces
        for face_ids in sliced(change.added, BATCH_ROWS):
            batch = self.features.load_faces(face_ids)
            index = index.apply_changes(batch.ids, batch.features, no_ids)
            recent_faces = recent_faces.add_change(collection.version, batch.features)
        last_removal_version = self.last_removal_version
        if len(change.removed):
            no_features = np.empty((0, self.pool.dimension), np.float32)
            index = index.apply_changes(no_ids, no_features, change.removed)
            last_removal_version = collection.version
            recent_faces = RecentFaces(collection.version)
        # New faces have higher ids, so they enter the sample only when the rounded count changes.
        has_same_count = round_face_count(len(index)) == round_face_count(len(self.index))
        is_calibrated = has_same_count and not len(change.removed)
        same_classifiers = collection.classifiers_version == self.collection.classifiers_version
        return replace(
            self,
            collection=collection,
            index=index,
            recent_faces=recent_faces,
            last_removal_version=last_removal_version,
            cache=self.cache.copy_valid_entries(is_calibrated, keep_revisions=same_classifiers),
        )

    def fit_impostor_model(self, sample: Floats, face_count: int) -> ImpostorModel:
        """Fit a model to (n, dimension) `sample`, drawn uniformly from `face_count` faces."""
        generation = self.generation
        match_threshold = generation.match_threshold
        if generation.encoding.recipe is None and 0 < len(sample) < SAMPLE_SIZE:
            # A young collection of vectors may have shown its offset since its pool was made.
            match_threshold = estimate_sample_match_threshold(sample)
        quality_model = self.find_quality_model(generation)
        return ImpostorModel.from_sample(
            self.pool, match_threshold, face_count, sample, quality_model
        )

    def _calibrate(self) -> ImpostorModel:
        """Fit a model that depends only on the stored faces, so that all processes agree."""
        face_count = round_face_count(len(self.index))
        sample_ids = select_sample_ids(self.index.get_ids()[:face_count])
        return self.cache.latest_calibration.get_or_compute(
            (face_count, sample_ids.astype(np.int64).tobytes()),
            lambda: self.fit_impostor_model(
                self.features.load_faces(sample_ids).features, face_count
            ),
        )
