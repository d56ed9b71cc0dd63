"""Imports an archive of photos in a background job that resumes after a restart."""

import io
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from more_itertools import constrained_batches

from facesearch.errors import InvalidInputError, NotFoundError, TooLargeError
from facesearch.formats.archive_sidecars import attach_sidecars
from facesearch.formats.archives import iter_archive_files
from facesearch.formats.manifest import Manifest, parse_manifest_csv
from facesearch.formats.upload import Upload
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.jobs.context import JobContext
from facesearch.services.jobs.service import JobService
from facesearch.services.photos.commit import IngestResult
from facesearch.services.photos.ingest import IngestService
from facesearch.settings import MIB
from facesearch.store.blobs.base import BlobStore
from facesearch.store.blobs.parts import PartsReader, write_parts
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import jobs
from facesearch.store.repositories.jobs import Job, JobKind

_EMBEDDED_CSV_NAME = "metadata.csv"
# A batch is held in memory and committed in one transaction.
_MAX_BATCH_FILES = 32
_MAX_BATCH_BYTES = 128 * MIB
_MAX_RESULT_LIST_LENGTH = 1000
_INITIAL_RESULT: dict[str, Any] = {
    "added": 0,
    "duplicate": 0,
    "rejected": 0,
    "erased": 0,
    "errors": [],
    "not_applied": [],
}


class ImportService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        jobs: JobService,
        ingest: IngestService,
        blobs: BlobStore,
    ) -> None:
        self._database = database
        self._registry = registry
        self._jobs = jobs
        self._ingest = ingest
        self._blobs = blobs

    def submit_import(
        self,
        collection_name: str,
        archive: IO[bytes],
        csv: Upload | None,
        labels_from_folders: bool,
    ) -> Job:
        """Validate what needs no decompression, store the files as blobs, and queue the job."""
        state = self._registry.get_state(collection_name)
        self._ingest.require_photo_support(state)
        size = archive.seek(0, io.SEEK_END)
        if next(iter_archive_files(archive, size), None) is None:
            raise InvalidInputError("bad_archive", "The archive contains no file.")
        csv_data = csv.read_bytes() if csv else b""
        if csv:
            parse_manifest_csv(csv_data)  # An invalid CSV fails the request instead of the job.
        # The job's first `parts` blobs are the archive, and the rest are the CSV.
        keys = write_parts(self._blobs, state.collection.id, archive)
        arguments = {"size": size, "parts": len(keys), "labels_from_folders": labels_from_folders}
        keys += write_parts(self._blobs, state.collection.id, io.BytesIO(csv_data))
        try:
            return self._jobs.submit_job(state, JobKind.IMPORT, arguments, keys)
        except NotFoundError:
            self._blobs.delete(keys)
            raise

    def run_import(self, context: JobContext) -> None:
        """Add the archive's photos in batches, starting after the last committed batch."""
        files, manifest = self._open_archive(context.job)
        # An earlier release that began the job may have counted files that are now skipped.
        newly_skipped_count = (context.job.total or len(files)) - len(files)
        start_index = max(context.job.done - newly_skipped_count, 0)
        context.report_progress(start_index, len(files))
        with SpooledTemporaryFile(_MAX_BATCH_BYTES) as spool:
            self._add_photos(
                context, attach_sidecars(files, spool), start_index, len(files), manifest
            )
        with self._database.begin_write() as connection:
            result = _load_result(connection, context.job.id)
            result["unused_csv_rows"] = manifest.list_unused_rows()[:_MAX_RESULT_LIST_LENGTH]
            context.finish_job(connection, result)

    def _add_photos(
        self,
        context: JobContext,
        indexed_files: list[tuple[int, Upload]],
        start_index: int,
        file_count: int,
        manifest: Manifest,
    ) -> None:
        """The job's `done` is an index in all `file_count` files, which include the sidecars."""
        manifest.assign_rows(dict.fromkeys(file.filename for _, file in indexed_files))
        batches = constrained_batches(
            [(index, file) for index, file in indexed_files if index >= start_index],
            _MAX_BATCH_BYTES,
            _MAX_BATCH_FILES,
            get_len=lambda item: sum(file.size for file in (item[1], *item[1].sidecars)),
            strict=False,
        )
        for batch in batches:
            photos = [(_preload(file), manifest.get_attributes(file.filename)) for _, file in batch]
            last_index = batch[-1][0]
            done = file_count if last_index == indexed_files[-1][0] else last_index + 1
            save_progress = partial(_save_import_progress, context, done)
            self._ingest.add_photos(context.job.collection, photos, save_progress)

    def _open_archive(self, job: Job) -> tuple[list[Upload], Manifest]:
        """Return the files and their manifest: the uploaded CSV, or the topmost embedded one."""
        with self._database.connect() as connection:
            keys = jobs.list_blob_keys(connection, job.id)
        size, part_count = job.arguments["size"], job.arguments["parts"]
        archive = io.BufferedReader(PartsReader(self._blobs, keys[:part_count], size))
        files = list(iter_archive_files(archive, size))
        csv_data = b"".join(map(self._blobs.get, keys[part_count:])) or None
        embedded_csvs = [
            file
            for file in files
            if PurePosixPath(file.filename).name.lower() == _EMBEDDED_CSV_NAME
        ]
        if csv_data is None and embedded_csvs:
            topmost_csv = min(embedded_csvs, key=lambda file: file.filename.count("/"))
            files.remove(topmost_csv)
            csv_data = topmost_csv.read_bytes()
        return files, Manifest(csv_data, job.arguments["labels_from_folders"])


def _preload(file: Upload) -> Upload:
    """Read `file` now, because an archive is not thread-safe. Defer an error to `read_bytes`."""
    try:
        data = file.read_bytes()
    except (InvalidInputError, TooLargeError) as error:
        return replace(file, read=partial(_raise_error, error))
    return replace(file, read=lambda: data, sidecars=tuple(map(_preload, file.sidecars)))


def _raise_error(error: Exception) -> bytes:
    raise error


def _load_result(connection: Connection, job_id: int) -> dict[str, Any]:
    """Read the job's result from the database, because an erasure may have cleared its lists."""
    job = jobs.find_job(connection, job_id)
    return _INITIAL_RESULT | ((job and job.result) or {})


def _save_import_progress(
    context: JobContext, done: int, connection: Connection, photo_results: list[IngestResult]
) -> None:
    job_result = _load_result(connection, context.job.id)
    errors, not_applied = list(job_result["errors"]), list(job_result["not_applied"])
    batch_ids = {result.image.id for result in photo_results if result.image}
    not_applied = _apply_label_revisions(not_applied, photo_results[0].revised_labels, batch_ids)
    for result in photo_results:
        job_result[result.status] += 1
        # A file name may identify a person, so an erased file is not listed, and a stored photo
        # is listed by id. The job's result then holds no name after the photo is deleted.
        if (error := result.error) and result.status == "rejected":
            errors.append({"filename": result.filename, "code": error.code, "detail": error.detail})
        elif result.image and result.not_applied:
            not_applied.append({"image_id": result.image.id, "fields": result.not_applied})
    job_result["errors"] = errors[:_MAX_RESULT_LIST_LENGTH]
    job_result["not_applied"] = not_applied[:_MAX_RESULT_LIST_LENGTH]
    context.save_progress(connection, done=done, result=job_result)


def _apply_label_revisions(
    entries: list[dict[str, Any]], revised_labels: dict[int, bool], batch_ids: set[int]
) -> list[dict[str, Any]]:
    """Update the `not_applied` entries of earlier photos whose label a batch has revised."""
    revised_entries, reported_ids = [], set(batch_ids)
    for entry in entries:
        image_id, fields = entry["image_id"], entry["fields"]
        if "label" in fields:
            reported_ids.add(image_id)
        if revised_labels.get(image_id):
            fields = [field for field in fields if field != "label"]
        if fields:
            revised_entries.append({"image_id": image_id, "fields": fields})
    return revised_entries + [
        {"image_id": image_id, "fields": ["label"]}
        for image_id, is_applied in revised_labels.items()
        if not is_applied and image_id not in reported_ids
    ]
