"""Lists the work that the service does in the background, at start-up and at shutdown."""

from dataclasses import dataclass

from facesearch.runtime.malloc import trim_heap
from facesearch.runtime.process_group import ProcessGroup
from facesearch.runtime.scheduler import PeriodicTask, Scheduler, TaskFunction, run_task
from facesearch.services.access.audit import AuditLog
from facesearch.services.access.expiration_guard import ExpirationGuard
from facesearch.services.access.keys import KeyService
from facesearch.services.collections.feature_cache import FeatureCache
from facesearch.services.collections.index_maintenance import IndexMaintenance
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.deletion.erasure.service import ErasureService
from facesearch.services.deletion.expiration import ExpirationService
from facesearch.services.deletion.trusted_clock import TrustedClock
from facesearch.services.jobs.worker import HEARTBEAT_SECONDS, JobWorker
from facesearch.services.people.identify import IdentificationService
from facesearch.services.people.suggestions.service import SuggestionService
from facesearch.services.photos.previews import PreviewRenderer
from facesearch.services.photos.quality_backfill import QualityBackfill
from facesearch.services.photos.vectors import VectorService
from facesearch.services.rebuild.reencoding import ReencodingService
from facesearch.store.blobs import blob_gc
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Database
from facesearch.store.db.secure_delete import SecureDeleter


@dataclass(frozen=True)
class TaskIntervals:
    scale: float = 1  # multiplies the interval of every periodic task
    snapshot_seconds: float = 300  # how long a small index's snapshot may lag behind it
    # A running job is requeued after this long without a heartbeat: several may be missed first.
    heartbeat_timeout_seconds: float = 15
    # A replaced encoding is kept this long, for the searches that began before the switch.
    encoding_grace_seconds: float = 20


@dataclass(frozen=True, kw_only=True)
class BackgroundTasks:
    group: ProcessGroup
    database: Database
    blobs: BlobStore
    secure_deleter: SecureDeleter
    clock: TrustedClock
    keys: KeyService
    audit: AuditLog
    registry: CollectionRegistry
    index_maintenance: IndexMaintenance
    feature_cache: FeatureCache
    vectors: VectorService
    previews: PreviewRenderer
    quality_backfill: QualityBackfill
    suggestions: SuggestionService
    identification: IdentificationService
    expiration: ExpirationService
    expiration_guard: ExpirationGuard
    erasures: ErasureService
    reencoding: ReencodingService
    job_worker: JobWorker

    def create_schedulers(self, expiration_seconds: float, scale: float) -> list[Scheduler]:
        """Return separate threads, so that a compaction delays neither deletions nor heartbeats."""
        worker_threads: dict[str, dict[TaskFunction, float]] = {
            "indexing": {
                self.registry.refresh_loaded_states: 1,
                self.index_maintenance.compact_and_save: 1,
                self.quality_backfill.measure_next_batch: 10,
            },
            "process": {
                self.audit.flush: 1,
                self.expiration_guard.refresh_overdue_names: expiration_seconds,
                self.registry.publish_index_bytes: 15,
                self.registry.unload_idle_states: 300,
                self._evict_unloaded_collections: 60,
                self.previews.evict_deleted_previews: 10,
                self._release_deleted_feature_files: 10,
                trim_heap: 10,
            },
        }
        primary_threads: dict[str, dict[TaskFunction, float]] = {
            "cleanup": {
                self.vectors.delete_expired_idempotency_records: 600,
                self.keys.update_journal: 600,
                self.expiration.abandon_timed_out_uploads: 12 * expiration_seconds,
                self._delete_scheduled_blobs: expiration_seconds,
                self.expiration.delete_expired_data: expiration_seconds,
                self.erasures.delete_expired_plans: expiration_seconds,
                self.clock.save_state: 12 * expiration_seconds,
                self.index_maintenance.delete_stale_snapshots: 5,
                self.reencoding.delete_unused_encodings: 10,
                self._zero_unused_bytes: 10,
            },
            "suggestions": {self.suggestions.update_matches: 1},
            "features": {self.feature_cache.update_files: 2},
            "heartbeat": {
                self.job_worker.send_heartbeats: HEARTBEAT_SECONDS,
                self.job_worker.requeue_stale_jobs: HEARTBEAT_SECONDS,
            },
        }
        seconds_by_thread = worker_threads if self.group.is_worker else {}
        if self.group.is_primary:
            seconds_by_thread |= primary_threads
        return [
            Scheduler(
                name, [PeriodicTask(task, scale * seconds) for task, seconds in tasks.items()]
            )
            for name, tasks in seconds_by_thread.items()
        ]

    def run_startup_tasks(self) -> None:
        if self.group.is_owner:
            run_task(self.expiration.abandon_interrupted_uploads)
            # This also deletes a file that is ahead of a database that was copied back.
            run_task(self.feature_cache.remove_deleted_faces)
        run_task(self.quality_backfill.measure_next_batch)
        if self.group.is_worker:
            self.expiration_guard.refresh_overdue_names()
            # A Milvus outage must not keep the other collections from being served.
            self.registry.refresh_loaded_states(with_milvus=False)

    def run_shutdown_tasks(self) -> None:
        """Save what is buffered, and remove from disk what was deleted just before shutdown."""
        run_task(self.audit.flush)
        run_task(self.index_maintenance.save_all)
        if self.group.is_primary:
            run_task(self.clock.save_state)
        if self.group.is_owner:  # A supervisor gets here after its workers have exited.
            run_task(self._delete_all_stale_snapshots)
            run_task(self.feature_cache.remove_deleted_faces)
            run_task(self._delete_scheduled_blobs)
            run_task(self._zero_unused_bytes)

    def _delete_all_stale_snapshots(self) -> None:
        self.index_maintenance.delete_stale_snapshots(immediately=True)

    def _release_deleted_feature_files(self) -> None:
        for state in self.registry.list_states():
            state.release_deleted_feature_file()

    def _zero_unused_bytes(self) -> None:
        self.secure_deleter.zero_unused_bytes(self.database)

    def _delete_scheduled_blobs(self) -> bool:
        return blob_gc.delete_scheduled_blobs(self.database, self.blobs)

    def _evict_unloaded_collections(self) -> None:
        self.identification.evict_deleted_collections(self.registry.list_states())
