"""Queries on background jobs."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from facesearch.store.blobs.blob_gc import claim_blobs, schedule_blob_deletion
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Connection, insert_rows, insert_with_new_ids
from facesearch.store.schema import collections, job_blobs, jobs

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
UNFINISHED_STATES = ("queued", "running")


class JobKind(StrEnum):
    IMPORT = "import"
    GROUPING = "grouping"
    INDEX = "index"
    POOL = "pool"
    RESTORE = "restore"
    ENCODING = "encoding"
    DETECTION = "detection"
    ERASURE = "erasure"  # Queued only by a restore.


# These jobs replace a collection's index or generation, so they run one at a time, in id order.
SWITCH_KINDS = (JobKind.INDEX, JobKind.POOL, JobKind.RESTORE, JobKind.ENCODING)


class Job(NamedTuple):
    id: int
    collection_id: int
    kind: JobKind
    arguments: dict[str, Any]
    state: JobState
    done: int
    total: int | None
    result: dict[str, Any] | None
    error: dict[str, str] | None
    attempt: int
    crash_count: int  # Worker crashes since the job last made progress.
    heartbeat_at: datetime
    created_at: datetime
    collection: str


_SELECT_JOBS = sa.select(*jobs.c[Job._fields[:-1]], collections.c.name).join_from(jobs, collections)


def insert_job(
    connection: Connection,
    collection_id: int,
    kind: JobKind,
    arguments: dict[str, Any],
    blob_keys: Sequence[str],
) -> int:
    row = {"collection_id": collection_id, "kind": kind, "arguments": arguments, "state": "queued"}
    (job_id,) = insert_with_new_ids(connection, jobs, [row])
    parts = [
        {"job_id": job_id, "part_index": index, "key": key} for index, key in enumerate(blob_keys)
    ]
    insert_rows(connection, job_blobs, parts)
    claim_blobs(connection, blob_keys)
    return job_id


def find_job(connection: Connection, job_id: int) -> Job | None:
    row = connection.execute(_SELECT_JOBS.where(jobs.c.id == job_id)).first()
    return _to_job(row) if row else None


def list_jobs(
    connection: Connection, collection_names: Sequence[str] | None, before: int, limit: int
) -> list[Job]:
    """Return the jobs with ids below `before` (0 for no bound), newest first."""
    statement = _SELECT_JOBS.order_by(jobs.c.id.desc()).limit(limit)
    if before:
        statement = statement.where(jobs.c.id < before)
    if collection_names is not None:
        statement = statement.where(collections.c.name.in_(collection_names))
    return [_to_job(row) for row in connection.execute(statement)]


def list_unfinished_jobs(connection: Connection) -> list[Job]:
    statement = _SELECT_JOBS.where(jobs.c.state.in_(UNFINISHED_STATES)).order_by(jobs.c.id)
    return [_to_job(row) for row in connection.execute(statement)]


def list_blob_keys(connection: Connection, job_id: int) -> list[str]:
    statement = sa.select(job_blobs.c.key).filter_by(job_id=job_id).order_by(job_blobs.c.part_index)
    return list(connection.scalars(statement))


def update_job_if_unchanged(connection: Connection, job: Job, **values: Any) -> bool:
    """Set `values` and the heartbeat if the row still has the state and attempt of `job`.

    Return whether it did. A transition to a final state also deletes the job's input file.
    """
    statement = jobs.update().filter_by(id=job.id, state=job.state, attempt=job.attempt)
    result = connection.execute(statement.values(heartbeat_at=get_utc_now(), **values))
    is_updated = result.rowcount > 0
    if is_updated and values.get("state", job.state) not in UNFINISHED_STATES:
        schedule_blob_deletion(connection, job_blobs.c.key, job_blobs.c.job_id == job.id)
        connection.execute(job_blobs.delete().filter_by(job_id=job.id))
    return is_updated


def find_next_switch_id(connection: Connection, collection_id: int) -> int | None:
    """Return the id of the collection's oldest unfinished switch job."""
    statement = sa.select(sa.func.min(jobs.c.id)).where(
        jobs.c.collection_id == collection_id,
        jobs.c.kind.in_(SWITCH_KINDS),
        jobs.c.state.in_(UNFINISHED_STATES),
    )
    job_id: int | None = connection.scalar(statement)
    return job_id


def find_unfinished_import(connection: Connection, collection_id: int) -> int | None:
    statement = sa.select(jobs.c.id).filter_by(collection_id=collection_id, kind=JobKind.IMPORT)
    job_id: int | None = connection.scalar(
        statement.where(jobs.c.state.in_(UNFINISHED_STATES)).limit(1)
    )
    return job_id


def list_names_with_unfinished_erasure(connection: Connection) -> list[str]:
    statement = _SELECT_JOBS.with_only_columns(collections.c.name).where(
        jobs.c.state.in_(UNFINISHED_STATES), jobs.c.kind == JobKind.ERASURE
    )
    return list(connection.scalars(statement))


def clear_import_filenames(connection: Connection, collection_id: int) -> None:
    """Clear the lists and error details in import results, where filenames may name a person."""
    statement = sa.select(*jobs.c["id", "result", "error"]).filter_by(
        collection_id=collection_id, kind=JobKind.IMPORT
    )
    for job_id, result, error in connection.execute(statement).all():
        empty_lists: dict[str, list[str]] = {
            name: [] for name in result or () if isinstance(result[name], list)
        }
        values = {
            "result": result and result | empty_lists,
            "error": error and error | {"detail": "The details were removed by an erasure."},
        }
        connection.execute(jobs.update().filter_by(id=job_id).values(values))


def _to_job(row: sa.Row[*tuple[Any, ...]]) -> Job:
    return Job._make(row)._replace(kind=JobKind(row.kind))
