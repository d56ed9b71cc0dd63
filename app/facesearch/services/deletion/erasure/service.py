"""Previews and executes the erasure of a person, and lists and lifts erasures."""

from contextlib import suppress
from dataclasses import replace

from facesearch.errors import UnavailableError, make_not_found_error
from facesearch.services.access import audit
from facesearch.services.access.audit import AuditLog
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.delete import DeletionPlan, DeletionService, delete_rows
from facesearch.services.deletion.erasure.erased_names import (
    create_photo_name_filter,
    record_erased_names,
)
from facesearch.services.deletion.erasure.pixel_digests import load_pixel_digests
from facesearch.services.deletion.erasure.plan import (
    Plan,
    StalePlanError,
    delete_plans_of_person,
    require_stored_plan,
    store_plan,
)
from facesearch.services.deletion.erasure.planning import build_plan
from facesearch.services.deletion.erasure.redaction import PhotoRedactor
from facesearch.services.deletion.erasure.resolution import (
    ErasureRequest,
    ErasureResult,
    list_near_misses,
    resolve_plan,
)
from facesearch.services.deletion.erasure.upload_block import (
    fit_block_matcher,
    store_block_if_needed,
)
from facesearch.services.deletion.erasure.validation import (
    require_current_plan,
    require_executable_plan,
)
from facesearch.services.people.classifiers import ClassifierService
from facesearch.services.people.training import ExampleEncoder, merge_examples, require_positive
from facesearch.services.photos.service import get_image_in_collection
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Connection, Database
from facesearch.store.db.secure_delete import request_secure_delete
from facesearch.store.journal import ErasureRecord, Journal
from facesearch.store.repositories import erasures, jobs, sources
from facesearch.store.repositories.collections import make_collection_not_found_error
from facesearch.store.repositories.erasures import StoredErasure
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.keys import ApiKey
from facesearch.store.repositories.row_identities import get_creation_times

# An erasure without review plans again when a concurrent write makes its plan stale.
_MAX_PLANNING_ATTEMPTS = 5


class ErasureService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        encoder: ExampleEncoder,
        classifier_service: ClassifierService,
        deletion_service: DeletionService,
        blobs: BlobStore,
        audit_log: AuditLog,
        decoder: PhotoDecoder,
        journal: Journal,
    ) -> None:
        self._database = database
        self._registry = registry
        self._encoder = encoder
        self._classifiers = classifier_service
        self._deletion = deletion_service
        self._blobs = blobs
        self._audit_log = audit_log
        self._decoder = decoder
        self._journal = journal

    @retry_on_conflict
    def erase_person(
        self, collection_name: str, key: ApiKey, request: ErasureRequest
    ) -> ErasureResult:
        """Preview a plan, execute a stored plan, or build a plan and execute it without review."""
        state = self._registry.get_state(collection_name)
        if request.dry_run:
            return self._preview_plan(state, key, request)
        if request.plan_id is not None:
            with self._database.connect() as connection:
                stored_plan = require_stored_plan(connection, state.collection.id, request.plan_id)
            return self._execute_plan(state, key, Plan.from_stored(stored_plan), request)
        for _ in range(_MAX_PLANNING_ATTEMPTS - 1):
            with suppress(StalePlanError):
                return self._execute_plan(state, key, self._build_plan(state, request), request)
            collection_id = state.collection.id
            state = self._registry.refresh_state(collection_name)
            if state.collection.id != collection_id:
                raise make_collection_not_found_error(collection_name)
        return self._execute_plan(state, key, self._build_plan(state, request), request)

    def list_erasures(self, collection_name: str, after_id: int, limit: int) -> list[StoredErasure]:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            return erasures.list_erasures(connection, state.collection.id, after_id, limit)

    @retry_on_conflict
    def lift_erasure(
        self, collection_name: str, key: ApiKey, erasure_id: int, block_only: bool
    ) -> None:
        """Delete the upload block and, unless `block_only`, the tombstones and the record."""
        state = self._registry.get_state(collection_name)
        with self._registry.begin_write(state) as connection:
            if not erasures.has_erasure(connection, state.collection.id, erasure_id):
                raise make_not_found_error(collection_name, "erasure", erasure_id)
            if block_only:
                erasures.delete_block(connection, erasure_id)
            else:
                erasures.delete_erasure(connection, erasure_id)
            sources.clear_stamps_of_erased_files(connection, state.collection.id)
            action = "lift_upload_block" if block_only else "lift_erasure"
            audit.record_action(connection, key, action, collection_name, erasure_id=erasure_id)
            request_secure_delete(connection)

    def delete_expired_plans(self) -> None:
        """Delete the expired plans, and the expired temporary blocks for uploads in flight."""
        with self._database.connect() as connection:
            if not erasures.has_expired_rows(connection):
                return
        with self._database.begin_write() as connection:
            erasures.delete_expired_rows(connection)

    def _build_plan(self, state: CollectionState, request: ErasureRequest) -> Plan:
        existing_examples: list[Example] = []
        if request.classifier_id:
            person = self._classifiers.load_classifier(state, request.classifier_id)
            existing_examples = person.examples
        new_examples, *_ = self._encoder.encode_examples(
            state, request.example_input, existing_examples
        )
        examples = merge_examples(existing_examples, new_examples)
        require_positive(examples)
        plan = build_plan(self._database, state, examples, request.classifier_id)
        plan.contents.shared_photos = request.shared_photos or "redact"
        plan.contents.block_uploads = bool(request.block_uploads)
        return plan

    def _preview_plan(
        self, state: CollectionState, key: ApiKey, request: ErasureRequest
    ) -> ErasureResult:
        if request.plan_id is None:
            plan = self._build_plan(state, request)
            with self._registry.begin_write(state) as connection:
                stored_plan = store_plan(connection, state.collection.id, plan)
        else:
            with self._database.connect() as connection:
                stored_plan = require_stored_plan(connection, state.collection.id, request.plan_id)
                plan = Plan.from_stored(stored_plan)
                require_current_plan(connection, state, plan)
        with self._database.connect() as connection:
            result = resolve_plan(connection, state, plan, request)
            near_misses = list_near_misses(connection, plan, request)
        self._audit_log.buffer_action(
            key, "search", state.name, by="erasure", results=len(result.faces)
        )
        return replace(
            result,
            near_misses=near_misses,
            plan_id=stored_plan.id,
            expires_at=stored_plan.expires_at,
        )

    def _execute_plan(
        self, state: CollectionState, key: ApiKey, plan: Plan, request: ErasureRequest
    ) -> ErasureResult:
        """Redact files outside the transaction, which therefore validates the plan again."""
        collection_id = state.collection.id
        with self._database.connect() as connection:
            require_executable_plan(connection, state, plan, request.plan_id)
            result = resolve_plan(connection, state, plan, request)
            name_filter = create_photo_name_filter(connection, collection_id, result.names)
        deletion, erased_ids = result.deletion, set(result.deletion.face_ids)
        block_matcher = fit_block_matcher(
            state, plan.matcher, deletion.face_ids, request.exclude_face_ids
        )
        image_ids = [*deletion.image_ids, *deletion.original_image_ids]
        pixel_digests = load_pixel_digests(
            self._database, self._blobs, self._decoder, collection_id, image_ids
        )
        redactor = PhotoRedactor(
            self._database, state, self._blobs, self._decoder, result.remaining_examples
        )
        keep_files = result.shared_photos == "redact"
        may_have_committed = False
        try:
            for image_id in deletion.original_image_ids:
                redactor.prepare_photo(image_id, erased_ids, name_filter, keep_files)
            with self._registry.begin_write(state) as connection:
                require_executable_plan(connection, state, plan, request.plan_id)
                if resolve_plan(connection, state, plan, request).deletion != deletion:
                    raise StalePlanError("the included faces changed")
                erasure_id = _record_erasure(connection, state, deletion, pixel_digests)
                redacted_ids = redactor.apply_replacements(connection)
                record_erased_names(connection, collection_id, erasure_id, result.names)
                store_block_if_needed(connection, state, erasure_id, result, block_matcher)
                delete_plans_of_person(connection, collection_id, plan, request.plan_id, erased_ids)
                jobs.clear_import_filenames(connection, collection_id)
                record = _build_journal_record(connection, collection_id, result)
                refit_ids = delete_rows(connection, state, key, "erase", deletion)
                may_have_committed = True
        finally:
            if not may_have_committed:
                with suppress(UnavailableError):  # Garbage collection deletes them later.
                    redactor.delete_new_blobs()
        self._journal.record_erasure(record)
        self._deletion.finish_deletion(state, refit_ids)
        return replace(
            result,
            faces=[],
            redacted_image_ids=redacted_ids,
            plan_id=request.plan_id,
            erasure_id=erasure_id,
        )


def _build_journal_record(
    connection: Connection, collection_id: int, result: ErasureResult
) -> ErasureRecord:
    return ErasureRecord(
        collection_id=collection_id,
        faces=get_creation_times(connection, "faces", result.deletion.face_ids),
        classifiers=get_creation_times(connection, "classifiers", result.deletion.classifier_ids),
        keeps_shared_photos=result.shared_photos == "redact",
        block_uploads=result.block_uploads,
    )


def _record_erasure(
    connection: Connection,
    state: CollectionState,
    deletion: DeletionPlan,
    pixel_digests: dict[int, str],
) -> int:
    """Insert the erasure, with a tombstone for the digests of each file. Return its id."""
    digests = {
        image_id: get_image_in_collection(connection, state, image_id).sha256
        for image_id in (*deletion.image_ids, *deletion.original_image_ids)
    }
    return erasures.insert_erasure(
        connection, state.collection.id, len(deletion.face_ids), digests, pixel_digests
    )
