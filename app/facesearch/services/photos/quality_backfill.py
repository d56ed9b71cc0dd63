"""Measures the quality of faces that were stored before release 0.2.0, from their features."""

import numpy as np
from more_itertools import map_reduce

from facesearch.services.recognition.packs import PackRegistry
from facesearch.store.db.database import Database
from facesearch.store.repositories import face_quality, features, generations

_BATCH_SIZE = 5000


class QualityBackfill:
    def __init__(self, database: Database, packs: PackRegistry) -> None:
        self._database = database
        self._packs = packs
        # Faces without a quality model stay unmeasured, and are skipped until the next start.
        self._last_face_id = 0

    def measure_next_batch(self) -> bool:
        """Return whether more faces may remain."""
        with self._database.connect() as connection:
            rows = face_quality.list_unmeasured_faces(connection, self._last_face_id, _BATCH_SIZE)
        ids_by_generation = map_reduce(rows, lambda row: row.generation_id, lambda row: row.id)
        for generation_id, face_ids in ids_by_generation.items():
            self._measure_faces(generation_id, face_ids)
        if rows:
            self._last_face_id = rows[-1].id
        return len(rows) == _BATCH_SIZE

    def _measure_faces(self, generation_id: int, face_ids: list[int]) -> None:
        with self._database.connect() as connection:
            generation = generations.find_generation(connection, generation_id)
        if generation is None or (model := self._packs.find_quality_model(generation)) is None:
            return
        faces = features.load_features(self._database, generation, np.array(face_ids, np.int64))
        qualities = model.measure(faces.features).tolist()
        with self._database.begin_write() as connection:
            face_quality.set_qualities(
                connection, dict(zip(faces.ids.tolist(), qualities, strict=True))
            )
