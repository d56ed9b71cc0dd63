"""Keeps the feature file of each large collection in step with the database, in the background.

A file is only a cache: readers take from the database whatever it lacks, and any file that cannot
be updated is deleted. It follows the change log, so its collection need not be loaded.
"""

import logging
from itertools import islice
from pathlib import Path
from typing import Any

from facesearch.store.db.database import Database
from facesearch.store.feature_file import FeatureFile, FeatureFileWriter
from facesearch.store.repositories import collection_polling, collections, features, generations
from facesearch.store.repositories.collections import Collection
from facesearch.store.repositories.generations import Generation

log = logging.getLogger(__name__)

# A smaller collection gains little, and a file for each would use up the process's descriptors.
MIN_FACE_COUNT = 2000
# A file is created with this many rows per face, and written again once it is full or once it has
# that many used rows per remaining face.
_ROWS_PER_FACE = 4
_BATCHES_PER_UPDATE = 4  # so that filling one file does not delay deletions from the others
_SUFFIX = ".features"


class FeatureCache:
    def __init__(self, database: Database, directory: Path, epoch: str) -> None:
        self._database = database
        self._directory = directory
        self._epoch = epoch
        self._current_fingerprint: Any = None  # of the rows and files when no work was left
        # By collection id: the generation id, the version and the file of the last full update.
        self._completed_updates: dict[int, tuple[tuple[int, int], Path]] = {}

    def open_file(self, generation: Generation) -> FeatureFile:
        return FeatureFile(self._get_path(generation))

    def update_files(self, append: bool = True) -> bool:
        """Zero deleted faces, append new ones and delete unused files. Return whether work remains.

        Without `append` it only removes data, which is quick enough for start-up and shutdown.
        """
        paths = self._list_paths()
        with self._database.connect() as connection:
            fingerprint = collection_polling.get_fingerprint(connection), paths
            if fingerprint == self._current_fingerprint:
                return False
            rows = collections.list_collections(connection)
        used_paths, has_more = set(), False
        for collection in rows:
            if collection.face_count < MIN_FACE_COUNT:
                continue
            try:
                path, is_complete = self._update_collection(collection, paths, append)
            except ValueError as error:
                log.info("The feature file of %s will be written again: %s", collection.name, error)
            except Exception as error:  # One collection's fault must not affect the others.
                log.warning("The feature file of %s was not written: %r", collection.name, error)
            else:
                used_paths.add(path)
                has_more |= append and not is_complete
        for path in self._list_paths() - used_paths:
            path.unlink(missing_ok=True)
        self._current_fingerprint = fingerprint if append and not has_more else None
        return has_more

    def remove_deleted_faces(self) -> None:
        self.update_files(append=False)

    def _update_collection(
        self, collection: Collection, paths: set[Path], append: bool
    ) -> tuple[Path, bool]:
        """Return the collection's file, and whether it now holds every face."""
        key = collection.generation_id, collection.version
        completed_key, path = self._completed_updates.get(collection.id, (None, self._directory))
        if completed_key == key and path in paths:
            return path, True
        with self._database.connect() as connection:
            generation = generations.find_generation(connection, collection.generation_id)
        if generation is None:
            raise ValueError(f"Generation {collection.generation_id} was replaced.")
        path = self._get_path(generation)
        is_complete = (append or path in paths) and self._update_file(
            collection, generation, append
        )
        if is_complete:
            self._completed_updates[collection.id] = key, path
        return path, is_complete

    def _update_file(self, collection: Collection, generation: Generation, append: bool) -> bool:
        """Return whether the file is complete. Raise ValueError if it must be written again."""
        self._directory.mkdir(exist_ok=True)
        max_row_count = _ROWS_PER_FACE * collection.face_count
        with FeatureFileWriter.open_file(
            self._get_path(generation), generation.pool.dimension, max_row_count, collection.version
        ) as writer:
            # The version is read under the file's lock and before any face, so the next update
            # sees the removal of every face that this one appends.
            with self._database.connect() as connection:
                current = collection_polling.find_collection_by_id(connection, collection.id)
                change = current and collections.get_change_since(
                    connection, current, writer.header.version
                )
            if current is None or change is None:
                raise ValueError(f"Version {writer.header.version} is not in the change log.")
            if writer.header.row_count > _ROWS_PER_FACE * current.face_count:
                raise ValueError(f"{current.face_count} of {writer.header.row_count} rows remain.")
            writer.zero_faces(change.removed)
            batches = features.iter_features(
                self._database, collection.id, generation, writer.read_last_id()
            )
            batch_count = 0
            for batch in islice(batches, _BATCHES_PER_UPDATE if append else 0):
                writer.append_faces(batch)
                batch_count += 1
            writer.commit(current.version)
        return append and batch_count < _BATCHES_PER_UPDATE

    def _list_paths(self) -> set[Path]:
        return set(self._directory.glob(f"*{_SUFFIX}"))

    def _get_path(self, generation: Generation) -> Path:
        """The epoch changes with a restore, after which a face id may be allocated again."""
        return self._directory / f"{generation.encoding_id}-{self._epoch}{_SUFFIX}"
