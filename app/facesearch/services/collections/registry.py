"""Holds the in-memory state of collections, and keeps it up to date with the database.

A large collection is always loaded. A small one is loaded on first use, and unloaded when idle.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tenacity import retry, retry_if_exception_type

from facesearch.errors import FaceSearchError, NotFoundError, UnavailableError
from facesearch.runtime.process_group import ProcessGroup
from facesearch.services.collections.loader import StateLoader, has_same_index, is_in_milvus
from facesearch.services.collections.snapshots import SnapshotStore
from facesearch.services.collections.state import CollectionState
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import collection_polling, collections
from facesearch.store.repositories.collections import Collection

log = logging.getLogger(__name__)

# How long a request waits for another thread to load an index before it fails with status 503.
_LOCK_TIMEOUT_SECONDS = 30
# Below this many faces, even building the index takes under a second.
_MIN_RESIDENT_FACES = 50_000


class ConcurrentModificationError(UnavailableError):
    """The data that a write was prepared from changed before its commit. It can be retried."""

    def __init__(self) -> None:
        super().__init__("overtaken", "The collection changed during the request. Retry it.")


# For a method that reads the collection's state itself, and has changed nothing when it raises.
retry_on_conflict = retry(retry=retry_if_exception_type(ConcurrentModificationError))


class CollectionRegistry:
    def __init__(
        self, database: Database, loader: StateLoader, snapshots: SnapshotStore, group: ProcessGroup
    ) -> None:
        self.loader = loader
        self._database = database
        self._snapshots = snapshots
        self._group = group
        self._states: dict[str, CollectionState] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._change_tokens: dict[str, int] = {}  # each read before its state's last refresh
        self._recently_used_names: set[str] = set()
        self._refreshed_fingerprint: tuple[Any, ...] | None = None

    def get_state(self, name: str) -> CollectionState:
        """Return a state of the collection `name` that includes every acknowledged write."""
        if (state := self.find_current_state(name)) is None:
            token = self._group.get_change_token(name)
            state = self.refresh_state(name)
            self._change_tokens[name] = token
            self._recently_used_names.add(name)
        return state

    def find_current_state(self, name: str) -> CollectionState | None:
        """Return what `get_state` would, or None if that needs the database. It never blocks."""
        # On SQLite every writer is a worker of this server, which changes the token before it
        # replies. A replica on PostgreSQL does not, so there the row is read each time.
        token = self._group.get_change_token(name)
        is_current = not self._database.is_shared and self._change_tokens.get(name) == token
        if state := self._states.get(name) if is_current else None:
            self._recently_used_names.add(name)
        return state

    def get_state_without_index(self, name: str) -> CollectionState:
        """Return a state for a write that needs no index, even if the index cannot be loaded.

        Its index is empty unless it was loaded already, or is in Milvus and may have to be dropped.
        """
        while collection := self._find_collection(name):
            if name in self._states or is_in_milvus(collection):
                with suppress(Exception):  # A search reports the cause.
                    return self.refresh_state(name)
            if state := self.loader.create_state_without_index(collection):
                return state
        raise collections.make_collection_not_found_error(name)

    def list_states(self) -> list[CollectionState]:
        """Return the states of the collections that are loaded in this process."""
        return list(self._states.values())

    def find_loaded_state(self, collection: Collection) -> CollectionState | None:
        """Return the loaded state if it is that of the row `collection`."""
        state = self._states.get(collection.name)
        return state if state and state.collection == collection else None

    def refresh_state(
        self, name: str, timeout_seconds: float = _LOCK_TIMEOUT_SECONDS
    ) -> CollectionState:
        """Return the state, after applying the database's changes to it.

        `timeout_seconds` limits the wait for another thread that is loading the index.
        """
        collection = self._find_collection(name)
        if collection and (state := self.find_loaded_state(collection)):
            return state
        if collection is None and name not in self._locks:
            raise collections.make_collection_not_found_error(name)
        lock = self._locks[name]
        if not lock.acquire(timeout=timeout_seconds):
            detail = "This server is loading a collection's index. Try again shortly."
            raise UnavailableError("index_loading", detail)
        try:
            return self._publish_state(self._states.get(name), name)
        finally:
            lock.release()

    def refresh_loaded_states(
        self, timeout_seconds: float = _LOCK_TIMEOUT_SECONDS, with_milvus: bool = True
    ) -> None:
        """Refresh the loaded and the large collections. Raise the first temporary error, if any."""
        with self._database.connect() as connection:
            fingerprint = collection_polling.get_fingerprint(connection)
            if fingerprint == self._refreshed_fingerprint:
                return
            rows = {row.name: row for row in collections.list_collections(connection)}
        names = set(self._states) | {name for name in rows if self._is_resident(rows[name])}
        errors = []
        for name in names:
            row = rows.get(name)
            if row and (self.find_loaded_state(row) or (is_in_milvus(row) and not with_milvus)):
                continue
            try:
                self.refresh_state(name, timeout_seconds)
            except NotFoundError:
                continue
            except UnavailableError as error:
                errors.append(error)
            except Exception as error:  # One collection's fault must not affect the others.
                detail = (
                    error.detail if isinstance(error, FaceSearchError) else type(error).__name__
                )
                log.error("The index of %s cannot be loaded: %s", name, detail)
        if errors:
            raise errors[0]
        if with_milvus:
            self._refreshed_fingerprint = fingerprint

    def unload_idle_states(self) -> None:
        """Unload the small collections that no request has used since the previous call."""
        used_names, self._recently_used_names = self._recently_used_names, set()
        for state in self.list_states():
            if state.name not in used_names and not self._is_resident(state.collection):
                with self._locks[state.name]:
                    self._states.pop(state.name, None)

    def publish_index_bytes(self) -> None:
        """Make the size of this worker's indexes visible to the worker that serves /metrics."""
        self._group.set_value("index_bytes", sum(s.index.nbytes for s in self.list_states()))

    @contextmanager
    def begin_write(self, state: CollectionState) -> Iterator[Connection]:
        """Begin a transaction that locks the collection's row. Its commit is applied to the index.

        Raise ConcurrentModificationError if `state` is no longer of the current generation.
        """
        try:
            with self._database.begin_write() as connection:
                current = collections.lock_collection(connection, state.collection)
                if current.generation_id != state.generation.id:
                    raise ConcurrentModificationError
                yield connection
        except ConcurrentModificationError:
            # The retry must see the current state, and not another collection of the same name.
            if self.get_state_without_index(state.name).collection.id != state.collection.id:
                raise collections.make_collection_not_found_error(state.name) from None
            raise
        self._notify_other_workers(state.name)
        with self._locks[state.name]:
            if loaded_state := self._states.get(state.name):
                self._publish_after_commit(loaded_state)

    @contextmanager
    def begin_switch(
        self, old_state: CollectionState, new_state: CollectionState
    ) -> Iterator[Connection]:
        """Begin a transaction whose commit makes `new_state` the collection's state."""
        collection = new_state.collection
        with ExitStack() as stack:
            if self._group.is_multiprocess:
                # The other workers load this snapshot. Without it, they build the index again.
                with suppress(OSError):
                    stack.enter_context(self._snapshots.lock_collection(collection.id, "write"))
                    self._snapshots.save_snapshot(new_state)
            stack.enter_context(self._locks[collection.name])
            with self._database.begin_write() as connection:
                current = collections.lock_collection(connection, old_state.collection)
                if not has_same_index(current, old_state.collection):
                    raise ConcurrentModificationError
                yield connection
                collections.update_collection(
                    connection,
                    collection.id,
                    generation_id=new_state.generation.id,
                    index_options=collection.index_options,
                )
                collections.log_change(connection, collection.id)  # Other processes poll `version`.
            self._notify_other_workers(collection.name)
            self._publish_after_commit(new_state)

    def compact_index(self, state: CollectionState) -> None:
        self._replace_state(state.replace_index(state.index.compact()))

    def reload_snapshot(self, state: CollectionState) -> None:
        """Replace the index with the snapshot, which another worker has already compacted."""
        if loaded := self.loader.load_snapshot_state(state.collection, state.generation):
            # Keep the caches of `state` if they are of the same version.
            is_same_version = loaded.collection == state.collection
            self._replace_state(state.replace_index(loaded.index) if is_same_version else loaded)

    def drop_index(self, state: CollectionState) -> None:
        """Delete the part of an unused index that is in Milvus, or raise UnavailableError."""
        if is_in_milvus(state.collection) and state.index.options.kind != "milvus":
            raise UnavailableError("milvus_unavailable", "Milvus is unreachable or not configured.")
        state.index.drop()

    def _notify_other_workers(self, name: str) -> None:
        # A lone worker publishes the state itself, so its next search need not read the database.
        if self._group.is_multiprocess:
            self._group.notify_change(name)

    def _is_resident(self, collection: Collection) -> bool:
        if is_in_milvus(collection):  # Only a loaded index deletes removed faces from Milvus.
            return self.loader.has_milvus_server
        return collection.face_count >= _MIN_RESIDENT_FACES

    def _find_collection(self, name: str) -> Collection | None:
        with self._database.connect() as connection:
            return collections.find_collection(connection, name)

    def _replace_state(self, state: CollectionState) -> None:
        with self._locks[state.name]:
            current = self._states.get(state.name)
            if current is not None and has_same_index(current.collection, state.collection):
                self._publish_state(state, state.name)

    def _publish_after_commit(self, base_state: CollectionState) -> None:
        """Publish without raising, since the caller would report a committed write as failed."""
        name = base_state.name
        try:
            self._publish_state(base_state, name)
        except NotFoundError:
            pass  # The write deleted the collection.
        except Exception:
            log.exception("The index of %s was not updated; the next refresh will retry", name)

    def _publish_state(self, base_state: CollectionState | None, name: str) -> CollectionState:
        """Bring `base_state` up to date and serve it. The caller holds the collection's lock."""
        try:
            state = self._load_current_state(base_state, name)
        except Exception as error:
            # On SQLite, get_state could keep serving the outdated state.
            if isinstance(error, NotFoundError) or not self._database.is_shared:
                self._states.pop(name, None)
            raise
        if name not in self._states:
            self._recently_used_names.add(name)
        self._states[name] = state
        return state

    def _load_current_state(self, base_state: CollectionState | None, name: str) -> CollectionState:
        while collection := self._find_collection(name):
            if base_state is not None and base_state.collection == collection:
                return base_state
            state = self.loader.apply_change_log(base_state, collection)
            if state := state or self.loader.load_state(collection):
                return state
        raise collections.make_collection_not_found_error(name)
