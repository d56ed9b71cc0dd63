"""Writes a running service's data to one backup file, and restores it to any backend."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from facesearch.errors import ConflictError, NotFoundError, SetupError
from facesearch.services.access.keys import repeat_revocations
from facesearch.services.admin.storage import connect_database
from facesearch.services.admin.storage_binding import StorageBinding
from facesearch.services.deletion.erasure.replay import RESTORE_ACTOR, insert_erasure_jobs
from facesearch.settings import Settings
from facesearch.store.backup import transfer
from facesearch.store.backup.file import (
    BackupContents,
    BackupReader,
    BackupWriter,
    read_backup,
    write_backup,
)
from facesearch.store.blobs.base import BlobStore
from facesearch.store.blobs.factory import open_blob_store
from facesearch.store.db import migrate
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Database
from facesearch.store.job_queue import JobQueue
from facesearch.store.journal import Journal

_BLOB_READ_CONCURRENCY = 16  # Parallel reads hide the latency of object storage.


def create_backup(settings: Settings, path: Path) -> BackupContents:
    """Write a consistent snapshot of the rows, and the blobs that they reference, to `path`."""
    if path.exists():
        raise ConflictError("backup_exists", f"{path} exists already. Name a new file.")
    with closing(Database(settings.database)) as database:
        contents = BackupContents(
            revision=_require_current_format(database), made_at=get_utc_now().isoformat()
        )
        blobs = open_blob_store(settings.storage)
        with database.hold_backup_lock(), write_backup(path, contents) as writer:
            with database.begin_snapshot() as connection:
                transfer.export_tables(connection, writer)
            for key, data in _iter_referenced_blobs(writer, blobs):
                writer.add_blob(key, data)
    return contents


def restore_backup(
    path: Path,
    settings: Settings,
    ignore_journal: bool = False,
    on_replay: Callable[[list[int], list[int]], None] | None = None,
) -> BackupContents:
    """Restore the backup at `path`, or resume an interrupted restore of it.

    Nothing is written unless the backup is intact and the target is empty. Later revocations and
    erasures are repeated; `on_replay` gets the ids of those keys and of the erasure jobs.
    """
    with read_backup(path) as reader:
        contents = reader.contents
        migrate.require_known_format(contents.revision)
        with connect_database(settings, exclusive=True) as database:
            blobs = open_blob_store(settings.storage)
            with database.connect() as connection:
                is_resumed = transfer.get_unfinished_restore(connection) == contents.made_at
            if not is_resumed:
                _require_empty_storage(blobs)
            reader.verify_checksums()
            with database.begin_migration() as connection:
                transfer.get_unfinished_restore(connection)  # A server may have started meanwhile.
                transfer.begin_restore(connection, contents.made_at)
            _restore_blobs(reader, blobs)
            with database.begin_migration() as connection:
                transfer.get_unfinished_restore(connection)
                transfer.finish_restore(connection, reader)
                key_ids, job_ids = [], []
                if not ignore_journal:
                    journal = Journal(settings.journal_dir)
                    key_ids = repeat_revocations(connection, RESTORE_ACTOR, journal)
                    job_ids = insert_erasure_jobs(connection, journal)
            StorageBinding(database, blobs).write_marker()
            if job_ids:  # Otherwise a worker on PostgreSQL would find them only after a timeout.
                with closing(JobQueue(database)) as queue:
                    for job_id in job_ids:
                        queue.enqueue_job(job_id)
    if on_replay:
        on_replay(key_ids, job_ids)
    return contents


def _require_current_format(database: Database) -> str:
    """Return the format version. Do not migrate, since an earlier release may be running."""
    revision = None
    if database.file is None or database.file.exists():
        with database.connect() as connection:
            revision = migrate.get_format_version(connection)
    if revision is None:
        detail = (
            "There is no facesearch data to back up. Give the server's --data-dir, "
            "or its FACESEARCH_DATABASE_URL."
        )
        raise SetupError("no_database", detail)
    if revision != migrate.get_latest_format_version():
        detail = f"The data has format {revision}. Back it up with the release that serves it."
        raise SetupError("other_format", detail)
    return revision


def _iter_referenced_blobs(
    writer: BackupWriter, blobs: BlobStore
) -> Iterator[tuple[str, bytes | None]]:
    with ThreadPoolExecutor(_BLOB_READ_CONCURRENCY) as executor:
        for column in transfer.BLOB_KEY_COLUMNS:
            for keys in writer.iter_column_values(
                column.table.name, column.name, _BLOB_READ_CONCURRENCY
            ):
                yield from zip(keys, executor.map(partial(_find_blob, blobs), keys), strict=True)


def _find_blob(blobs: BlobStore, key: str) -> bytes | None:
    try:
        return blobs.get(key)
    except NotFoundError:
        return None


def _require_empty_storage(blobs: BlobStore) -> None:
    if next(blobs.list(), None):
        detail = (
            "The file storage is not empty, and may be another service's. Set "
            "FACESEARCH_STORAGE_URL to an empty directory, bucket or prefix."
        )
        raise ConflictError("storage_not_empty", detail)


def _restore_blobs(reader: BackupReader, blobs: BlobStore) -> None:
    for batch in reader.iter_blobs():
        blobs.put(batch)
    stored_count, expected_count = sum(1 for _ in blobs.list()), reader.contents.blobs
    if stored_count != expected_count:
        detail = (
            f"The storage lists {stored_count:,} files, but {expected_count:,} were written. "
            "Use a directory, bucket or prefix that nothing else uses."
        )
        raise SetupError("restore_differs", detail)
