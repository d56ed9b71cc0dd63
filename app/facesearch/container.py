"""The composition root: constructs every service and passes it its collaborators."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from threadpoolctl import threadpool_limits

from facesearch.errors import UnavailableError
from facesearch.runtime.malloc import limit_malloc_arenas
from facesearch.runtime.process_group import ProcessGroup
from facesearch.runtime.scheduler import Scheduler
from facesearch.services.access.audit import AuditLog
from facesearch.services.access.expiration_guard import ExpirationGuard
from facesearch.services.access.keys import KeyService
from facesearch.services.admin.foreign_snapshots import swap_foreign_snapshots
from facesearch.services.admin.missing_packs import log_pack_errors
from facesearch.services.admin.storage import connect_database, get_milvus_target, open_database
from facesearch.services.admin.storage_binding import BoundBlobStore
from facesearch.services.collections.feature_cache import FeatureCache
from facesearch.services.collections.index_maintenance import IndexMaintenance
from facesearch.services.collections.loader import StateLoader
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.collections.service import CollectionService
from facesearch.services.collections.snapshots import SnapshotStore
from facesearch.services.deletion.bulk_delete import BulkDeletionService
from facesearch.services.deletion.delete import DeletionService
from facesearch.services.deletion.erasure.replay import ErasureReplayService
from facesearch.services.deletion.erasure.service import ErasureService
from facesearch.services.deletion.expiration import ExpirationService
from facesearch.services.deletion.trusted_clock import ExpirationSchedule, TrustedClock
from facesearch.services.jobs.service import JobService
from facesearch.services.jobs.worker import JobWorker
from facesearch.services.people.classifiers import ClassifierService
from facesearch.services.people.grouping import GroupingService
from facesearch.services.people.identify import IdentificationService
from facesearch.services.people.service import PeopleService
from facesearch.services.people.suggestions.service import SuggestionService
from facesearch.services.people.training import ExampleEncoder
from facesearch.services.periodic_tasks import BackgroundTasks, TaskIntervals
from facesearch.services.photos.imports import ImportService
from facesearch.services.photos.ingest import IngestService
from facesearch.services.photos.pictures import PictureService
from facesearch.services.photos.previews import PreviewRenderer
from facesearch.services.photos.quality_backfill import QualityBackfill
from facesearch.services.photos.service import PhotoService
from facesearch.services.photos.vectors import VectorService
from facesearch.services.rebuild.index_switch import IndexSwitchService
from facesearch.services.rebuild.pools import PoolService
from facesearch.services.rebuild.redetection import RedetectionService
from facesearch.services.rebuild.reencoding import ReencodingService
from facesearch.services.recognition.packs import PackRegistry
from facesearch.services.recognition.service import RecognitionService
from facesearch.services.search.service import SearchService
from facesearch.services.sources.ingest import SourceIngestService
from facesearch.services.sources.service import SourceService
from facesearch.settings import Settings
from facesearch.store.blobs import blob_gc
from facesearch.store.blobs.factory import open_blob_store
from facesearch.store.db.database import Database, read_installation
from facesearch.store.db.secure_delete import SecureDeleter
from facesearch.store.job_queue import JobQueue
from facesearch.store.journal import Journal
from facesearch.store.repositories.jobs import JobKind

log = logging.getLogger(__name__)


class Container:
    """Holds the services for routes, middleware and commands. No service receives it."""

    def __init__(
        self,
        settings: Settings,
        group: ProcessGroup,
        database: Database,
        queue: JobQueue,
        packs: PackRegistry,
        secure_deleter: SecureDeleter,
        schedule: ExpirationSchedule,
        intervals: TaskIntervals,
    ) -> None:
        with database.connect() as connection:
            epoch, link_secret = read_installation(connection)
        storage = _open_storage(settings, database)
        snapshots = _open_snapshot_store(settings, group, epoch)
        clock = TrustedClock(database, schedule)
        journal = Journal(settings.journal_dir)
        job_submitted = threading.Event()

        self.settings = settings
        self.group = group
        self.database = database
        self.blobs = blob_gc.TrackedBlobStore(database, storage)
        self.keys = KeyService(
            database, journal, settings.api_key.get_secret_value() if settings.api_key else None
        )
        self.expiration_guard = ExpirationGuard(database, schedule.read_system_time)
        self.audit = AuditLog(database, group)
        self.feature_cache = FeatureCache(database, settings.feature_dir, epoch)
        loader = StateLoader(
            database,
            snapshots,
            get_milvus_target(settings, epoch),
            packs.find_quality_model,
            self.feature_cache,
        )
        self.registry = CollectionRegistry(database, loader, snapshots, group)
        self.index_maintenance = IndexMaintenance(
            database, self.registry, snapshots, intervals.snapshot_seconds
        )
        self.previews = PreviewRenderer(database, packs.background_decoder)
        self.pictures = PictureService(
            database,
            self.blobs,
            self.previews,
            self.keys,
            self.expiration_guard,
            self.audit,
            link_secret,
            settings.link_seconds,
        )
        self.collections = CollectionService(database, self.registry, snapshots, packs)
        self.ingest = IngestService(database, self.registry, packs, self.blobs)
        self.vectors = VectorService(database, self.registry)
        self.photos = PhotoService(database, self.registry, self.pictures)
        self.recognition = RecognitionService(packs, packs.query_decoder, self.audit)
        example_encoder = ExampleEncoder(packs, packs.query_decoder)
        self.classifiers = ClassifierService(database, self.registry, example_encoder, self.blobs)
        self.people = PeopleService(database, self.registry, self.classifiers)
        self.search = SearchService(
            database, self.registry, example_encoder, self.classifiers, self.audit
        )
        self.identification = IdentificationService(
            database, self.registry, example_encoder, self.audit
        )
        self.deletion = DeletionService(
            database, self.registry, self.classifiers, self.blobs, self.keys
        )
        self.sources = SourceService(database, self.registry, self.deletion)
        self.source_ingest = SourceIngestService(
            database, self.registry, packs, self.blobs, self.ingest, self.deletion
        )
        self.bulk_deletion = BulkDeletionService(database, self.registry, self.deletion)
        self.suggestions = SuggestionService(database, self.registry)
        self.erasures = ErasureService(
            database,
            self.registry,
            example_encoder,
            self.classifiers,
            self.deletion,
            self.blobs,
            self.audit,
            packs.background_decoder,
            journal,
        )
        expiration = ExpirationService(database, self.registry, self.deletion, clock)
        self.jobs = JobService(database, queue, job_submitted, group)
        self.imports = ImportService(database, self.registry, self.jobs, self.ingest, self.blobs)
        self.grouping = GroupingService(
            database, self.registry, self.classifiers, self.identification, self.jobs
        )
        self.index_switch = IndexSwitchService(self.registry, self.classifiers, self.jobs)
        self.pools = PoolService(database, self.registry, self.index_switch, self.jobs)
        self.reencoding = ReencodingService(
            database,
            self.registry,
            self.index_switch,
            self.jobs,
            packs,
            self.blobs,
            intervals.encoding_grace_seconds,
        )
        self.redetection = RedetectionService(database, self.registry, self.jobs, packs, self.blobs)
        handlers = {
            JobKind.IMPORT: self.imports.run_import,
            JobKind.GROUPING: self.grouping.run_grouping,
            JobKind.INDEX: self.index_switch.run_index_switch,
            JobKind.POOL: self.pools.run_pool_learning,
            JobKind.RESTORE: self.pools.run_pool_restore,
            JobKind.ENCODING: self.reencoding.run_reencoding,
            JobKind.DETECTION: self.redetection.run_redetection,
            JobKind.ERASURE: ErasureReplayService(database, self.erasures).run_erasure,
        }
        self.job_worker = JobWorker(
            database,
            queue,
            handlers,
            job_submitted,
            settings.job_threads,
            intervals.heartbeat_timeout_seconds,
        )
        self._background_tasks = BackgroundTasks(
            group=group,
            database=database,
            blobs=self.blobs,
            secure_deleter=secure_deleter,
            clock=clock,
            keys=self.keys,
            audit=self.audit,
            registry=self.registry,
            index_maintenance=self.index_maintenance,
            feature_cache=self.feature_cache,
            vectors=self.vectors,
            previews=self.previews,
            suggestions=self.suggestions,
            quality_backfill=QualityBackfill(database, packs),
            identification=self.identification,
            expiration=expiration,
            expiration_guard=self.expiration_guard,
            erasures=self.erasures,
            reencoding=self.reencoding,
            job_worker=self.job_worker,
        )
        self._runners: list[Scheduler | JobWorker] = [
            *self._background_tasks.create_schedulers(schedule.interval_seconds, intervals.scale),
            *([self.job_worker] if group.is_primary else []),
        ]

    @contextmanager
    def run_background_work(self) -> Iterator[None]:
        """Load the large indexes and start the threads. On exit, stop them and save the indexes."""
        self._background_tasks.run_startup_tasks()
        with ExitStack() as stack:
            stack.callback(self._background_tasks.run_shutdown_tasks)
            stack.callback(self.ingest.close)
            stack.callback(self.previews.close)
            for runner in self._runners:
                runner.start()
                stack.callback(runner.stop)
            yield


def _open_storage(settings: Settings, database: Database) -> BoundBlobStore:
    storage = BoundBlobStore(database, open_blob_store(settings.storage))
    with suppress(UnavailableError):  # Searches need no storage; the first write binds it.
        storage.bind()
    return storage


def _open_snapshot_store(settings: Settings, group: ProcessGroup, epoch: str) -> SnapshotStore:
    try:
        if group.is_owner:
            swap_foreign_snapshots(settings.snapshot_dir, epoch)
    except OSError as error:
        log.warning("Another database's snapshots cannot be moved: %s", error.strerror)
    return SnapshotStore(settings.snapshot_dir, epoch, settings.run_dir)


@contextmanager
def open_container(
    settings: Settings,
    packs: PackRegistry | None = None,
    schedule: ExpirationSchedule | None = None,
    intervals: TaskIntervals | None = None,
    group: ProcessGroup | None = None,
) -> Iterator[Container]:
    """Open the database and yield the running services. By default, in a group of one."""
    limit_malloc_arenas()
    group = group or ProcessGroup(settings.run_dir)
    schedule, intervals = schedule or ExpirationSchedule(), intervals or TaskIntervals()
    with ExitStack() as stack:
        secure_deleter = stack.enter_context(closing(SecureDeleter()))
        database = stack.enter_context(
            open_database(settings, exclusive=True, group=group)
            if group.is_owner
            else connect_database(settings, group=group)
        )
        packs = packs or PackRegistry(
            settings.pack, settings.execution_provider, settings.landmark_model
        )
        # Concurrent requests already use every core, so BLAS threads would only busy-wait.
        stack.enter_context(threadpool_limits(1, "blas"))
        queue = stack.enter_context(closing(JobQueue(database)))
        container = Container(
            settings, group, database, queue, packs, secure_deleter, schedule, intervals
        )
        if group.is_primary:
            log_pack_errors(database, packs)
        stack.enter_context(container.run_background_work())
        yield container
