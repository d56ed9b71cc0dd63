"""Checks the database, the snapshots and the blobs against each other, while servers run."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from facesearch.errors import NotFoundError, SetupError
from facesearch.services.admin.foreign_snapshots import (
    is_foreign_snapshot_epoch,
    read_snapshot_epoch,
)
from facesearch.services.admin.missing_packs import find_pack_directory_errors
from facesearch.services.admin.storage import get_milvus_target, open_database
from facesearch.services.admin.storage_binding import BLOB_KEY_PATTERN, StorageBinding
from facesearch.services.collections.loader import StateLoader
from facesearch.services.collections.snapshots import SnapshotStore
from facesearch.services.rebuild.feature_extraction import to_detected_face
from facesearch.settings import Settings
from facesearch.store.blobs import blob_gc
from facesearch.store.blobs.base import BlobStore, is_tracked_key
from facesearch.store.blobs.factory import open_blob_store
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Connection, Database, read_installation
from facesearch.store.repositories import collections, consistency, generations, reencoding
from facesearch.store.repositories.collections import Collection
from facesearch.vision.photo import open_photo


class Inconsistency(NamedTuple):
    message: str
    repair: Callable[[], None] | None = None


class ConsistencyChecker:
    def __init__(
        self, settings: Settings, database: Database, is_latest_copy: bool = False
    ) -> None:
        """`is_latest_copy` confirms that no newer copy of `database` needs its blobs."""
        with database.connect() as connection:
            epoch, _ = read_installation(connection)
        self._settings = settings
        self._database = database
        self._blobs = open_blob_store(settings.storage)
        self._epoch = epoch
        self._is_latest_copy = is_latest_copy
        self.storage_binding = StorageBinding(database, self._blobs)
        self._snapshots = SnapshotStore(settings.snapshot_dir, epoch, settings.run_dir)
        self._loader = StateLoader(database, self._snapshots, get_milvus_target(settings, epoch))

    def find_inconsistencies(self) -> list[Inconsistency]:
        with self._database.begin_snapshot() as connection:
            if corruptions := consistency.find_corruption(connection):
                # No repair is offered, since it could delete data based on corrupt rows.
                return [
                    Inconsistency(f"The database is damaged: {corruption}. Restore a backup.")
                    for corruption in corruptions
                ]
            try:
                self.storage_binding.verify()
            except SetupError as error:
                return [Inconsistency(error.detail)]
            inconsistencies = list(self._check_counters(connection))
            for collection in collections.list_collections(connection):
                inconsistencies += self._check_rows(connection, collection)
                inconsistencies += self._check_snapshot(connection, collection)
        pack_errors = find_pack_directory_errors(self._database, self._settings.pack)
        return inconsistencies + self._check_blobs() + list(map(Inconsistency, pack_errors))

    def repair_inconsistencies(self) -> tuple[list[Inconsistency], list[Inconsistency]]:
        """Run every available repair. Return the repaired and the remaining inconsistencies."""
        inconsistencies = self.find_inconsistencies()
        repaired = []
        for inconsistency in inconsistencies:
            if inconsistency.repair:
                inconsistency.repair()
                repaired.append(inconsistency)
        remaining = self.find_inconsistencies() if repaired else inconsistencies
        if not remaining:
            self._delete_pending_blobs()
        return repaired, remaining

    def _delete_pending_blobs(self) -> None:
        """Delete the blobs that are scheduled for deletion, as a running server would."""
        if not self._database.is_shared:
            # With no server running, no upload can be in progress.
            with suppress(SetupError), open_database(self._settings, exclusive=True):
                blob_gc.expire_uncommitted_blobs(self._database, get_utc_now())
        while blob_gc.delete_scheduled_blobs(self._database, self._blobs):
            pass

    def _check_counters(self, connection: Connection) -> Iterator[Inconsistency]:
        for name, last_id in consistency.find_lagging_counters(connection).items():
            yield Inconsistency(
                f"The id counter of {name} is below the last id in use, {last_id}.",
                partial(self._advance_counter, name, last_id),
            )

    def _check_rows(
        self, connection: Connection, collection: Collection
    ) -> Iterator[Inconsistency]:
        name = collection.name
        for field, count in consistency.count_collection_rows(connection, collection.id).items():
            if count != (recorded_count := getattr(collection, field)):
                message = f"{name}: {field} is {recorded_count:,}, and there are {count:,}."
                yield Inconsistency(message, partial(self._update_row_counts, collection))
        for kind, row_ids in consistency.find_rows_without_features(
            connection, collection.id
        ).items():
            for row_id in row_ids:
                yield Inconsistency(
                    f"{name}: {kind} {row_id} has no features. Delete it, and add it again."
                )

    def _check_snapshot(
        self, connection: Connection, collection: Collection
    ) -> Iterator[Inconsistency]:
        """Accept a missing or outdated snapshot, since a server rebuilds or updates it."""
        generation = generations.find_generation(connection, collection.generation_id)
        path = self._snapshots.get_path(collection)
        if generation is None or not path.exists():
            return
        if is_foreign_snapshot_epoch(read_snapshot_epoch(path), self._epoch):
            return  # The next server start moves it to another directory.
        milvus = self._loader.get_milvus_target(collection)
        snapshot = self._snapshots.load_snapshot(collection, generation, milvus)
        rebuild = partial(self._rebuild_index, collection)
        if snapshot is None:
            if path.exists():
                message = (
                    f"{collection.name}: the index snapshot is damaged, or predates a restore."
                )
                yield Inconsistency(message, rebuild)
            return
        index, version = snapshot
        # Ignore the faces that were added or removed between the two versions being compared.
        with self._database.connect() as new_connection:
            current = collections.find_collection(new_connection, collection.name)
            if current is None or current.id != collection.id:
                return
            change = collections.get_change_since(
                new_connection, current, min(version, collection.version)
            )
        differing_ids = np.setxor1d(
            index.get_ids(), consistency.list_face_ids(connection, collection.id)
        )
        if change and (
            count := len(
                np.setdiff1d(differing_ids, np.concatenate([change.added, change.removed]))
            )
        ):
            yield Inconsistency(
                f"{collection.name}: the index is wrong about {count:,} faces.", rebuild
            )

    def _check_blobs(self) -> list[Inconsistency]:
        orphans, missing = self._compare_blobs()
        if orphans or missing:  # A second pass excludes blobs that were being written or deleted.
            still_orphaned, still_missing = self._compare_blobs()
            orphans &= still_orphaned
            missing = dict(missing.items() & still_missing.items())
        inconsistencies = list(self._check_orphans(orphans))
        for key, (kind, owner_id) in sorted(missing.items()):
            message = f"The stored file {key} of {kind} {owner_id} is missing."
            if kind == "face" and (repair := self._find_thumbnail_repair(owner_id, set(missing))):
                inconsistencies.append(Inconsistency(message, repair))
            else:
                owner = "photo" if kind == "preview" else kind
                inconsistencies.append(
                    Inconsistency(f"{message} Restore it from a backup, or delete the {owner}.")
                )
        return inconsistencies

    def _check_orphans(self, orphans: set[str]) -> Iterator[Inconsistency]:
        with self._database.connect() as connection:
            last_id = consistency.get_last_collection_id(connection)
        if foreign_count := sum(int(key.partition("/")[0]) > last_id for key in orphans):
            yield Inconsistency(
                f"{foreign_count:,} stored files are of collections this database never had, "
                "so none is deleted. Check that the database and the storage belong together."
            )
            return
        if orphans and not self.storage_binding.is_sole_owner():
            yield Inconsistency(
                f"{len(orphans):,} stored files are not referenced by this database, and the "
                "storage is not bound to it alone, so none is deleted. If no other database uses "
                "the storage, run `facesearch check --claim-storage`."
            )
            return
        if not self._is_latest_copy and (tracked_count := sum(map(is_tracked_key, orphans))):
            yield Inconsistency(
                f"{tracked_count:,} stored files were written by a server, and this database has "
                "no record of them. It may be an outdated copy, so none is deleted. Use the "
                "newest copy, or, if this one replaces it, add --delete-newer-files."
            )
            return
        for key in sorted(orphans):
            message = f"The stored file {key} is not referenced by any row."
            yield Inconsistency(message, partial(self._blobs.delete, [key]))

    def _compare_blobs(self) -> tuple[set[str], dict[str, tuple[str, int]]]:
        """Return the orphaned keys, and the (kind, id) of the owner of each missing key."""
        stored_keys = {key for key in self._blobs.list() if BLOB_KEY_PATTERN.fullmatch(key)}
        with self._database.begin_snapshot() as connection:
            owners = consistency.get_blob_owners(connection)
        absent = {key: owners[key] for key in owners.keys() - stored_keys}
        missing = {
            key: owner for key, owner in absent.items() if owner[0] != consistency.PENDING_OWNER
        }
        return stored_keys - owners.keys(), missing

    def _find_thumbnail_repair(self, face_id: int, missing: set[str]) -> Callable[[], None] | None:
        with self._database.connect() as connection:
            sources = reencoding.list_face_sources(connection, [face_id])
        if sources and sources[0].original_key and sources[0].original_key not in missing:
            return partial(_recreate_thumbnail, self._blobs, sources[0])
        return None

    def _advance_counter(self, name: str, last_id: int) -> None:
        with self._database.begin_write() as connection:
            consistency.advance_counter(connection, name, last_id)

    def _update_row_counts(self, collection: Collection) -> None:
        with suppress(NotFoundError), self._database.begin_write() as connection:
            collections.lock_collection(connection, collection)
            counts = consistency.count_collection_rows(connection, collection.id)
            collections.update_collection(connection, collection.id, **counts)

    def _rebuild_index(self, collection: Collection) -> None:
        """Skip a version in the change log, which makes every server rebuild its index."""
        with suppress(NotFoundError), self._database.begin_write() as connection:
            current = collections.lock_collection(connection, collection)
            collections.update_collection(connection, collection.id, version=current.version + 1)
        self._snapshots.get_path(collection).unlink(missing_ok=True)


def _recreate_thumbnail(blobs: BlobStore, source: reencoding.FaceSource) -> None:
    photo = open_photo(blobs.get(str(source.original_key)))
    blobs.put({str(source.thumbnail_key): photo.render_thumbnail(to_detected_face(source))})
