"""Reads the features of one collection's faces, from its feature file or else from the database."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids, is_in_sorted
from facesearch.core.candidates import FaceBatch
from facesearch.errors import make_not_found_error
from facesearch.index.index import Index
from facesearch.store.db.database import Database
from facesearch.store.feature_file import FeatureFile
from facesearch.store.repositories import faces, features
from facesearch.store.repositories.generations import Generation

_BATCH_SIZE = 4096  # faces; their features fit the CPU cache


class FeatureStorage(NamedTuple):
    """Where a collection's features are, in the encoding of `generation`."""

    database: Database
    generation: Generation
    file: FeatureFile | None


@dataclass(frozen=True, eq=False)
class FeatureReader:
    """The file lags behind the database, so `_index` decides which of its faces still exist."""

    _storage: FeatureStorage
    _index: Index
    _collection_name: str

    def load_faces(self, face_ids: Ids) -> FaceBatch:
        """Return the faces among `face_ids` by ascending id, except those the index saw deleted."""
        face_ids = _sort_distinct(face_ids)
        return self._load_sorted_faces(face_ids, face_ids[self._index.contains_faces(face_ids)])

    def load_faces_in_batches(self, face_ids: Ids) -> FaceBatch:
        """Return the same as `load_faces`, with temporary memory for only one batch."""
        face_ids, count = _sort_distinct(face_ids), 0
        rows = np.empty((len(face_ids), self._index.pool.dimension), np.float32)
        result = FaceBatch(np.empty_like(face_ids), rows, np.empty_like(face_ids))
        for batch in self.iter_faces(face_ids):
            target = slice(count, count := count + len(batch.ids))
            result.ids[target], result.photo_ids[target] = batch.ids, batch.photo_ids
            rows[target] = batch.features
        return FaceBatch(result.ids[:count], rows[:count], result.photo_ids[:count])

    def iter_faces(self, face_ids: Ids | None = None) -> Iterator[FaceBatch]:
        """Yield the ascending `face_ids`, or by default all faces of the index, in batches."""
        if face_ids is not None:
            return map(self.load_faces, sliced(face_ids, _BATCH_SIZE))
        batches = sliced(self._index.get_ids(), _BATCH_SIZE)
        return (self._load_sorted_faces(ids, indexed_ids=ids) for ids in batches)

    def list_face_ids_in_photos(self, photo_ids: Ids) -> Ids:
        with self._storage.database.connect() as connection:
            faces_by_photo = faces.list_faces_by_image(connection, photo_ids.tolist())
        face_ids = [face.id for photo_faces in faces_by_photo.values() for face in photo_faces]
        return np.array(face_ids, np.int64)

    def require_features(self, face_ids: list[int]) -> list[Floats]:
        """Return the features of `face_ids` in that order. Raise NotFoundError for a missing id."""
        if not face_ids:
            return []
        # A writer relies on the faces existing now, which only the database can tell.
        batch = self._load_from_database(np.array(face_ids, np.int64))
        features_by_id = dict(zip(batch.ids.tolist(), batch.features, strict=True))
        for face_id in face_ids:
            if face_id not in features_by_id:
                raise make_not_found_error(self._collection_name, "face", face_id)
        return [features_by_id[face_id] for face_id in face_ids]

    def _load_sorted_faces(self, face_ids: Ids, indexed_ids: Ids) -> FaceBatch:
        """`indexed_ids` are those of `face_ids` that the index holds."""
        file = self._storage.file
        if not (feature_map := file and file.refresh_map()):
            return self._load_from_database(face_ids)
        batch = feature_map.load_faces(indexed_ids)
        if len(batch.ids) == len(face_ids):
            return batch
        missing_ids = face_ids[~is_in_sorted(face_ids, batch.ids)]
        batch = FaceBatch.concatenate([batch, self._load_from_database(missing_ids)])
        return batch.select_rows(np.argsort(batch.ids))

    def _load_from_database(self, face_ids: Ids) -> FaceBatch:
        return features.load_features(self._storage.database, self._storage.generation, face_ids)


def _sort_distinct(ids: Ids) -> Ids:
    """Return `np.unique(ids)`, whose hash table is many times slower on nearly sorted ids."""
    ids = np.sort(np.asarray(ids, np.int64))
    return np.delete(ids, repeats) if len(repeats := np.flatnonzero(ids[1:] == ids[:-1])) else ids
