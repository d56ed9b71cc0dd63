"""Periodic deletion of expired collections, expired photos and abandoned uploads."""

import logging
from datetime import UTC, datetime, timedelta

from facesearch.errors import NotFoundError, UnavailableError
from facesearch.services.collections.registry import CollectionRegistry, ConcurrentModificationError
from facesearch.services.deletion.delete import DeletionService
from facesearch.services.deletion.trusted_clock import TrustedClock
from facesearch.store.blobs import blob_gc
from facesearch.store.db.database import Database
from facesearch.store.repositories import collection_polling

log = logging.getLogger(__name__)

# The longest time between writing a blob and committing its row. It allows for the largest
# archive on a slow link.
_UPLOAD_TIMEOUT = timedelta(hours=6)


class ExpirationService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        deletion: DeletionService,
        clock: TrustedClock,
    ) -> None:
        self._database = database
        self._registry = registry
        self._deletion = deletion
        self._clock = clock

    def delete_expired_data(self) -> bool:
        """Apply `expires_at` and one batch of `retention_days`. Return True to run again."""
        current_time = self._clock.read_time()
        has_more = False
        with self._database.connect() as connection:
            names = collection_polling.list_names_with_expired_data(connection, current_time)
        for name in names:
            try:
                state = self._registry.get_state_without_index(name)
                if state.collection.is_expired(current_time):
                    self._deletion.delete_expired_collection(state, current_time)
                else:
                    has_more |= self._deletion.delete_expired_photos(state, current_time)
            except NotFoundError:
                continue  # A request or another replica deleted the collection first.
            except ConcurrentModificationError:
                has_more = True  # The next run reads the collection's new state.
            except UnavailableError as error:
                log.warning("Expiration in collection %s is deferred: %s", name, error.detail)
            except Exception:
                log.exception("Expiration in collection %s failed", name)
        return self._deletion.resume_purges() or has_more

    def abandon_timed_out_uploads(self) -> None:
        self._abandon_uploads(written_before=self._clock.read_time() - _UPLOAD_TIMEOUT)

    def abandon_interrupted_uploads(self) -> None:
        """Call before any worker serves. On SQLite no upload can then be in progress."""
        if not self._database.is_shared:
            self._abandon_uploads(written_before=datetime.max.replace(tzinfo=UTC))

    def _abandon_uploads(self, written_before: datetime) -> None:
        if blob_count := blob_gc.expire_uncommitted_blobs(self._database, written_before):
            log.info("Deleting %d files of uploads that were never committed", blob_count)
