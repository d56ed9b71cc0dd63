"""Adds a batch of photos to a collection: prepare in parallel, commit once, then clean up."""

from collections.abc import Callable

from facesearch.runtime.stopwatch import Stopwatch
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.upload_screen import UploadScreen
from facesearch.services.photos.commit import IngestResult, commit_photos
from facesearch.services.photos.preparation import PhotoBatch, PhotoPreparer, list_expected_keys
from facesearch.services.recognition.packs import PackRegistry
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.blobs.blob_gc import TrackedBlobStore, claim_blobs
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import sources

BeforeCommitHook = Callable[[Connection, list[IngestResult]], None]


class IngestService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        packs: PackRegistry,
        blobs: TrackedBlobStore,
    ) -> None:
        self._database = database
        self._registry = registry
        self._packs = packs
        self._blobs = blobs
        self._preparer = PhotoPreparer(database, packs, blobs)

    def add_photos(
        self,
        collection_name: str,
        photos: PhotoBatch,
        before_commit: BeforeCommitHook | None = None,
        from_source: bool = False,
    ) -> list[IngestResult]:
        """Add the valid photos in one transaction, and return a result for each photo, in order.

        `before_commit` runs inside the transaction, and rolls it back if it raises. Unless
        `from_source` is set, a duplicate is marked so that no directory sync deletes it.
        """
        # All attempts share one screen, which detects an erasure that commits between them.
        return self._attempt_add(
            collection_name, photos, before_commit, from_source, UploadScreen(self._database)
        )

    @retry_on_conflict
    def _attempt_add(
        self,
        collection_name: str,
        photos: PhotoBatch,
        before_commit: BeforeCommitHook | None,
        from_source: bool,
        screen: UploadScreen,
    ) -> list[IngestResult]:
        state = self._registry.get_state(collection_name)
        self.require_photo_support(state)
        stopwatch = Stopwatch()

        # Prepare: detect the faces and write the blobs, outside the transaction.
        blob_keys = [generate_blob_key(state.collection.id) for _ in photos]
        registered_keys = {
            key for blob_key in blob_keys for key in list_expected_keys(state, blob_key)
        }
        self._blobs.register_keys(registered_keys)
        screen.load(state)  # After register_keys: an erasure detects this upload by its keys.
        batch = self._preparer.prepare_photos(state, screen, blob_keys, photos)
        unused_keys = registered_keys.difference(*(photo.written_keys for photo in batch))
        stopwatch.record_stage("read_photos")

        # Commit. If COMMIT itself fails, the rows may exist, so their blobs must stay.
        may_have_committed = False
        try:
            with self._registry.begin_write(state) as connection:
                screen.check_unchanged(connection, state)
                claim_blobs(connection, unused_keys)
                results = commit_photos(connection, state, batch)
                if not from_source:
                    sources.update_provenance(
                        connection, _list_duplicate_ids(results), origin="upload"
                    )
                if before_commit:
                    before_commit(connection, results)
                may_have_committed = True
        finally:
            if not may_have_committed:
                self._preparer.delete_blobs(batch)
        stopwatch.record_stage("commit")

        # Clean up: delete the blobs of the photos that turned out to be duplicates.
        pairs = zip(batch, results, strict=True)
        self._preparer.delete_blobs(photo for photo, result in pairs if not result.uses_blobs)
        return results

    def require_photo_support(self, state: CollectionState) -> None:
        """Raise if the collection holds vectors only, or if its pack cannot be loaded."""
        self._packs.get_pack_and_recipe(state.generation)

    def close(self) -> None:
        self._preparer.close()


def _list_duplicate_ids(results: list[IngestResult]) -> list[int]:
    return [result.image.id for result in results if result.image and result.status == "duplicate"]
