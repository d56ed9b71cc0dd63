"""Compacts indexes, saves their snapshots and erases deleted faces from them, in the background.

A snapshot is outdated if its collection has changed since it was saved. It is stale if it may
still contain a deleted face, which must not stay on disk. One worker at a time compacts and saves
a collection's index, and the other workers load the result.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from facesearch.errors import FaceSearchError, NotFoundError
from facesearch.runtime.timeout_tracker import TimeoutTracker
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.collections.snapshots import SnapshotStore, parse_collection_id
from facesearch.services.collections.state import CollectionState
from facesearch.store.db.database import Database
from facesearch.store.repositories import collection_polling, collections
from facesearch.store.repositories.collections import Collection

log = logging.getLogger(__name__)

# A stale snapshot that cannot be erased in place is saved again after this delay, so that a run of
# deletions costs one save.
_REWRITE_STALE_SECONDS = 10
# If that has not happened by this time, it is deleted.
_DELETE_STALE_SECONDS = 30
# A larger index is saved again only once it is this many versions behind. Until then, a start
# replays the change log in less time than a save takes.
_MAX_SMALL_INDEX_BYTES = 4 << 20
_MIN_LARGE_INDEX_LAG = collections.CHANGE_LOG_LENGTH // 10


class IndexMaintenance:
    """An outdated snapshot is saved again no sooner than `snapshot_interval_seconds`."""

    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        snapshots: SnapshotStore,
        snapshot_interval_seconds: float,
    ) -> None:
        self._database = database
        self._registry = registry
        self._snapshots = snapshots
        self._snapshot_interval_seconds = snapshot_interval_seconds
        self._saved_states = WeakSet[CollectionState]()  # These need no work until they change.
        # Both map a collection id to a snapshot version and a monotonic time.
        self._outdated_since: dict[int, tuple[int, float]] = {}
        self._stale_since: dict[int, tuple[int, float]] = {}
        self._stale_snapshots = TimeoutTracker[tuple[int, int]](_DELETE_STALE_SECONDS)
        self._clean_fingerprint: Any = None  # of the rows and files when nothing was left to delete

    def compact_and_save(self) -> None:
        """Compact the loaded indexes that need it, and save the snapshots that are due."""
        for state in self._registry.list_states():
            if state not in self._saved_states:
                with _log_snapshot_failure(state):
                    if state.index.needs_compaction or self._is_snapshot_due(state):
                        self._compact_and_save_collection(state)

    def save_all(self) -> None:
        """Save the outdated snapshot of every loaded collection now."""
        for state in self._registry.list_states():
            with _log_snapshot_failure(state):
                self._save_snapshot(self._registry.refresh_state(state.name), only_outdated=True)

    def delete_stale_snapshots(self, immediately: bool = False) -> None:
        """Erase deleted faces from the snapshots, and delete orphaned files.

        A snapshot that cannot be erased in place is deleted, unless a worker replaces it in time.
        This loads no index, so it also covers the collections that are not loaded.
        """
        filenames = set(self._snapshots.list_filenames())
        with self._database.connect() as connection:
            fingerprint = collection_polling.get_fingerprint(connection), filenames
            if fingerprint == self._clean_fingerprint:
                return
            rows = collections.list_collections(connection)
        rows_by_filename = {self._snapshots.get_path(row).name: row for row in rows}
        orphaned_filenames = filenames - rows_by_filename.keys()
        for filename in orphaned_filenames:
            self._delete_orphaned_file(filename)
        stale_filenames = {}
        for filename in filenames & rows_by_filename.keys():
            collection = rows_by_filename[filename]
            version = self._snapshots.get_summary(collection).erased_version
            if self._has_removals_since(collection, version) and not self._erase_faces(collection):
                stale_filenames[collection.id, version] = filename
        expired_keys = self._stale_snapshots.find_expired_keys(stale_filenames)
        for key in stale_filenames if immediately else expired_keys:
            self._snapshots.delete_file(stale_filenames[key])
        self._clean_fingerprint = None if orphaned_filenames or stale_filenames else fingerprint

    def _compact_and_save_collection(self, state: CollectionState) -> None:
        with self._snapshots.lock_collection(state.collection.id, "compact", False) as is_locked:
            if not is_locked:
                return
            # The state is read again after each step, since a compaction can take minutes.
            state = self._registry.refresh_state(state.name)
            is_foreign = self._snapshots.is_saved_by_another_worker(state.collection)
            if state.index.needs_compaction and is_foreign:
                self._registry.reload_snapshot(state)
                state = self._registry.refresh_state(state.name)
            if state.index.needs_compaction:
                self._registry.compact_index(state)
                self._save_snapshot(self._registry.refresh_state(state.name))
            elif self._is_snapshot_due(state):
                self._save_snapshot(state)

    def _is_snapshot_due(self, state: CollectionState) -> bool:
        version, _, erased_version = self._snapshots.get_summary(state.collection)
        lag = state.collection.version - version
        if lag <= 0:
            self._saved_states.add(state)
            return False
        collection_id = state.collection.id
        is_worth_saving = (
            state.index.nbytes <= _MAX_SMALL_INDEX_BYTES or lag >= _MIN_LARGE_INDEX_LAG
        )
        return (
            version < 0
            or (
                is_worth_saving
                and _measure_duration(self._outdated_since, collection_id, version)
                > self._snapshot_interval_seconds
            )
            or (
                erased_version < state.last_removal_version
                and _measure_duration(self._stale_since, collection_id, erased_version)
                > _REWRITE_STALE_SECONDS
            )
        )

    def _erase_faces(self, collection: Collection) -> bool:
        """Erase the removed faces from the snapshot, or return False if that is not possible."""
        with self._snapshots.lock_collection(collection.id, "write", False) as is_locked:
            version = self._snapshots.get_summary(collection).erased_version
            if not is_locked or not 0 <= version < collection.version:
                return False
            with self._database.connect() as connection:
                change = collections.get_change_since(connection, collection, version)
            return change is not None and self._snapshots.erase_faces(collection, change.removed)

    def _save_snapshot(self, state: CollectionState, only_outdated: bool = False) -> None:
        collection = state.collection
        with self._snapshots.lock_collection(collection.id, "write"):
            version = self._snapshots.get_summary(collection).version
            if only_outdated and version >= collection.version:
                return
            try:
                self._snapshots.save_snapshot(state)
            except Exception:
                if version < state.last_removal_version:
                    self._snapshots.delete_file(self._snapshots.get_path(collection).name)
                raise

    def _has_removals_since(self, collection: Collection, version: int) -> bool:
        if version >= collection.version:
            return False
        with self._database.connect() as connection:
            return collection_polling.has_removals_since(connection, collection, version)

    def _delete_orphaned_file(self, filename: str) -> None:
        collection_id = parse_collection_id(filename)
        with self._snapshots.lock_collection(collection_id, "write", False) as is_locked:
            if not is_locked:
                return  # It may be a temporary file, or the snapshot of an uncommitted switch.
            with self._database.connect() as connection:
                collection = collection_polling.find_collection_by_id(connection, collection_id)
            if collection is None or self._snapshots.get_path(collection).name != filename:
                self._snapshots.delete_file(filename)


@contextmanager
def _log_snapshot_failure(state: CollectionState) -> Iterator[None]:
    """Log an error instead of raising it, so that the other collections are still saved."""
    try:
        yield
    except NotFoundError:
        pass  # The collection was deleted.
    except (FaceSearchError, OSError) as error:
        log.warning("The snapshot of %s was deferred: %s", state.name, error)
    except Exception:
        log.exception("The snapshot of %s failed", state.name)


def _measure_duration(
    start_times: dict[int, tuple[int, float]], collection_id: int, snapshot_version: int
) -> float:
    """Return the seconds since the first call with this snapshot, recorded in `start_times`."""
    now = time.monotonic()
    if collection_id not in start_times or start_times[collection_id][0] != snapshot_version:
        start_times[collection_id] = snapshot_version, now
    return now - start_times[collection_id][1]
