"""Detects faces again in a collection's originals, and adds those that were missed."""

import copy
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any, get_args

import numpy as np

from facesearch.errors import ConflictError
from facesearch.runtime.cpu import get_cpu_count, lower_thread_priority
from facesearch.services.collections.registry import (
    CollectionRegistry,
    ConcurrentModificationError,
    retry_on_conflict,
)
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.upload_screen import UploadScreen
from facesearch.services.jobs.context import JobContext
from facesearch.services.jobs.service import JobService
from facesearch.services.rebuild.missed_faces import (
    MissedFace,
    MissedFaceFinder,
    SkipReason,
    is_new_face,
)
from facesearch.services.recognition.packs import PackRegistry
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.blobs.blob_gc import TrackedBlobStore
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import (
    collections,
    erasures,
    face_quality,
    faces,
    features,
    redetection,
)
from facesearch.store.repositories.faces import NewFace
from facesearch.store.repositories.jobs import Job, JobKind
from facesearch.store.repositories.redetection import PhotoSource

_PHOTO_BATCH_SIZE = 16  # photos per commit, and so the most work that a crash loses
_MAX_REPORTED_IDS = 1000

_Outcomes = dict[PhotoSource, list[MissedFace] | SkipReason]


class RedetectionService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        jobs: JobService,
        packs: PackRegistry,
        blobs: TrackedBlobStore,
    ) -> None:
        self._database = database
        self._registry = registry
        self._jobs = jobs
        self._packs = packs
        self._blobs = blobs
        self._finder = MissedFaceFinder(packs, blobs)

    def submit_redetection(self, collection_name: str, ignore_erasures: bool) -> Job:
        state = self._registry.get_state(collection_name)
        collection_id = state.collection.id
        self._packs.get_pack_and_recipe(state.generation)  # Raises for a collection of vectors.
        with self._database.connect() as connection:
            # Read first, so that the job detects an erasure that the count does not include.
            last_erasure_id = erasures.get_last_id(connection, collection_id)
            erasure_count = redetection.count_erasures(connection, collection_id)
            blocks = erasures.list_blocks(connection, collection_id)
        unblocked_count = erasure_count - sum(block.expires_at is None for block in blocks)
        if unblocked_count > 0 and not ignore_erasures:
            detail = (
                f"The collection has {unblocked_count:,} erasures without an upload block, and a "
                "face that was missed may show an erased person. Erase them again with "
                "block_uploads=true if you can, and then send ignore_erasures=true."
            )
            raise ConflictError("unblocked_erasures", detail, erasure_count=unblocked_count)
        arguments = {"last_erasure_id": last_erasure_id, "last_image_id": 0}
        return self._jobs.submit_job(state, JobKind.DETECTION, arguments)

    def run_redetection(self, context: JobContext) -> None:
        """Process the photos that are older than the job. Each batch commits with the progress."""
        screen = UploadScreen(self._database, context.job.arguments["last_erasure_id"])
        with ThreadPoolExecutor(get_cpu_count(), "detect", lower_thread_priority) as executor:
            while self._process_batch(context, screen, executor):
                pass
        with self._database.begin_write() as connection:
            context.finish_job(connection, _add_to_result(context.job.result, {}))

    @retry_on_conflict
    def _process_batch(self, context: JobContext, screen: UploadScreen, executor: Executor) -> bool:
        """Return False if no photo is left."""
        state = self._registry.get_state(context.job.collection)
        with self._database.connect() as connection:
            sources = _list_next_sources(connection, state, context.job)
            stored_faces = faces.list_faces_by_image(connection, [photo.id for photo in sources])
        if not sources:
            return False
        _load_screen(screen, state)
        find_missed_faces = partial(self._finder.find_missed_faces, state, screen)
        found = executor.map(find_missed_faces, sources, stored_faces.values())
        outcomes = dict(zip(sources, found, strict=True))
        missed_by_key = {
            generate_blob_key(state.collection.id): (source.id, missed)
            for source, outcome in outcomes.items()
            if isinstance(outcome, list)
            for missed in outcome
        }

        # If COMMIT itself fails, the rows may exist, so their thumbnails must stay.
        may_have_committed = False
        try:
            self._blobs.put({key: missed.thumbnail for key, (_, missed) in missed_by_key.items()})
            with self._registry.begin_write(state) as connection:
                screen.check_unchanged(connection, state)
                if _list_next_sources(connection, state, context.job) != sources:
                    raise ConcurrentModificationError  # A photo or one of its faces was deleted.
                _insert_faces(connection, state, missed_by_key)
                done = context.job.done + len(sources)
                context.save_progress(
                    connection,
                    arguments=context.job.arguments | {"last_image_id": sources[-1].id},
                    result=_add_to_result(context.job.result, outcomes),
                    done=done,
                    total=max(context.job.total or state.collection.image_count, done),
                )
                may_have_committed = True
        finally:
            if not may_have_committed:
                self._blobs.delete(missed_by_key)
        return True


def _list_next_sources(
    connection: Connection, state: CollectionState, job: Job
) -> list[PhotoSource]:
    return redetection.list_photo_sources(
        connection,
        state.collection.id,
        job.arguments["last_image_id"],
        job.created_at,
        _PHOTO_BATCH_SIZE,
    )


def _load_screen(screen: UploadScreen, state: CollectionState) -> None:
    try:
        screen.load(state)
    except ConflictError as error:
        detail = (
            "A person was erased without an upload block while this job ran, and the remaining "
            "photos may show them. Submit the job again."
        )
        raise ConflictError("unblocked_erasures", detail) from error


def _insert_faces(
    connection: Connection, state: CollectionState, missed_by_key: dict[str, tuple[int, MissedFace]]
) -> None:
    """Insert each (image id, face). New ids are higher, so each photo keeps its main face."""
    if not missed_by_key:
        return
    missed_faces = missed_by_key.values()
    stored_faces = faces.list_faces_by_image(connection, [image_id for image_id, _ in missed_faces])
    if not all(
        is_new_face(missed.face, stored_faces[image_id]) for image_id, missed in missed_faces
    ):
        raise ConcurrentModificationError  # Another such job has added the face.
    rows = [
        NewFace(
            image_id,
            **asdict(missed.face.box),
            confidence=missed.face.confidence,
            landmarks=missed.face.landmarks.astype("<f4").tobytes(),
            thumbnail_key=key,
        )
        for key, (image_id, missed) in missed_by_key.items()
    ]
    face_ids = faces.insert_faces(connection, state.collection.id, rows)
    vectors = [missed.features for _, missed in missed_faces]
    features.insert_features(connection, state.generation.encoding_id, face_ids, vectors)
    if model := state.find_quality_model(state.generation):
        qualities = model.measure(np.stack(vectors)).tolist()
        face_quality.set_qualities(connection, dict(zip(face_ids, qualities, strict=True)))
    collections.log_change(connection, state.collection.id, face_ids)


def _add_to_result(previous: dict[str, Any] | None, outcomes: _Outcomes) -> dict[str, Any]:
    result: dict[str, Any] = copy.deepcopy(previous or {}) or {
        "added_face_count": 0,
        "changed_image_count": 0,
        "skipped": {reason: {"count": 0, "image_ids": []} for reason in get_args(SkipReason)},
    }
    for source, outcome in outcomes.items():
        if isinstance(outcome, list):
            result["added_face_count"] += len(outcome)
            result["changed_image_count"] += bool(outcome)
            continue
        skipped = result["skipped"][outcome]
        skipped["count"] += 1
        if skipped["count"] <= _MAX_REPORTED_IDS:
            skipped["image_ids"].append(source.id)
    return result
