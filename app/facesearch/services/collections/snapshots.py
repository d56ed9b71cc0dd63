"""Names, loads, saves and deletes the index snapshot file of each collection.

All the workers of a server share these files, and use them to pass an index to each other.
"""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from facesearch.core.arrays import Ids
from facesearch.index.index import Index
from facesearch.index.milvus import MilvusTarget
from facesearch.index.options import IndexOptions
from facesearch.index.snapshot import (
    SnapshotMetadata,
    erase_snapshot_faces,
    read_snapshot,
    read_snapshot_header,
    write_snapshot,
)
from facesearch.runtime.file_lock import lock_file
from facesearch.services.collections.state import CollectionState
from facesearch.store.repositories.collections import Collection
from facesearch.store.repositories.generations import Generation

# "build" and "compact" let one worker do work whose result the others load, and can be held for
# minutes. "write" is held to write or delete a collection's files.
LockPurpose = Literal["build", "compact", "write"]
_FileIdentity = tuple[int, int, int]  # inode, modification time and size


class SnapshotSummary(NamedTuple):
    version: int = -1  # the collection version that the snapshot holds, or -1 without one
    description: dict[str, Any] | None = None  # `Index.describe`, unless an older release saved it
    erased_version: int = -1  # It holds no face that was removed up to this collection version.


class SnapshotStore:
    def __init__(self, directory: Path, epoch: str, lock_directory: Path) -> None:
        self._directory = directory
        self._epoch = epoch
        self._lock_directory = lock_directory
        self._summaries: dict[Path, tuple[_FileIdentity, SnapshotSummary]] = {}
        self._last_used_files: dict[Path, _FileIdentity | None] = {}

    def lock_collection(
        self, collection_id: int, purpose: LockPurpose, blocking: bool = True
    ) -> AbstractContextManager[bool]:
        """Exclude the other threads and workers. The context yields whether the lock is held."""
        return lock_file(self._lock_directory / f"{purpose}-{collection_id}.lock", blocking)

    def load_snapshot(
        self, collection: Collection, generation: Generation, milvus: MilvusTarget | None
    ) -> tuple[Index, int] | None:
        """Return the index and its collection version, or None without a usable snapshot.

        The version can be later than `collection.version`, if another worker has just saved it.
        """
        path = self.get_path(collection)
        self._last_used_files[path] = _get_file_identity(path)
        options = IndexOptions(**collection.index_options)
        index, metadata = read_snapshot(path, generation.pool, options, milvus) or (None, {})
        version = int(metadata.get("version", -1))
        if index is None or metadata != self._build_metadata(collection, version):
            return None
        return index, version

    def discard_snapshot(self, collection: Collection) -> None:
        """Delete the file that `load_snapshot` read last, unless it has been replaced since."""
        if not self.is_saved_by_another_worker(collection):
            with suppress(OSError):
                self.delete_file(self.get_path(collection).name)

    def save_snapshot(self, state: CollectionState) -> None:
        """Save `state`, unless a later version is saved. The caller holds the "write" lock."""
        path, version = self.get_path(state.collection), state.collection.version
        if self.get_summary(state.collection).version <= version:
            write_snapshot(path, state.index, self._build_metadata(state.collection, version))
            self._last_used_files[path] = _get_file_identity(path)

    def erase_faces(self, collection: Collection, face_ids: Ids) -> bool:
        """Erase `face_ids`, the removals up to `collection.version`, or return False if it cannot.

        The caller holds the "write" lock.
        """
        path, is_own = self.get_path(collection), not self.is_saved_by_another_worker(collection)
        is_erased = erase_snapshot_faces(path, face_ids, collection.version)
        self._summaries.pop(path, None)
        if is_own:
            self._last_used_files[path] = _get_file_identity(path)
        return is_erased

    def get_summary(self, collection: Collection) -> SnapshotSummary:
        path = self.get_path(collection)
        if (identity := _get_file_identity(path)) is None:
            return SnapshotSummary()
        cached_identity, summary = self._summaries.get(path, (None, SnapshotSummary()))
        if identity != cached_identity:
            summary = SnapshotSummary()
            if header := read_snapshot_header(path):
                version = int(header.metadata.get("version", -1))
                if header.metadata == self._build_metadata(collection, version):
                    erased_version = max(version, header.erased_version)
                    summary = SnapshotSummary(version, header.description, erased_version)
            self._summaries[path] = identity, summary
        return summary

    def is_saved_by_another_worker(self, collection: Collection) -> bool:
        """Return whether the snapshot is not the one that this process last loaded or saved."""
        path = self.get_path(collection)
        return _get_file_identity(path) not in (None, self._last_used_files.get(path))

    def list_filenames(self) -> list[str]:
        """Return the names of all files, including temporary and orphaned ones."""
        try:
            return os.listdir(self._directory)  # noqa: PTH208 (a Path per file is 10x slower)
        except FileNotFoundError:
            return []

    def delete_file(self, filename: str) -> None:
        path = self._directory / filename
        self._summaries.pop(path, None)
        self._last_used_files.pop(path, None)
        path.unlink(missing_ok=True)

    def get_path(self, collection: Collection) -> Path:
        options = "-".join(map(str, vars(IndexOptions(**collection.index_options)).values()))
        name = f"{collection.id}-{collection.generation_id}-{options.replace('-None', '-')}"
        return self._directory / f"{name.rstrip('-')}.npz"

    def _build_metadata(self, collection: Collection, version: int) -> SnapshotMetadata:
        return {
            "epoch": self._epoch,
            "collection": collection.id,
            "generation": collection.generation_id,
            "version": version,
        }


def parse_collection_id(filename: str) -> int:
    """Return the id of the collection that a file belongs to, or 0 for an unrecognized name."""
    prefix = filename.partition("-")[0]
    return int(prefix) if prefix.isdecimal() else 0


def _get_file_identity(path: Path) -> _FileIdentity | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
