"""Deletes the photos that match a filter."""

from typing import Any, NamedTuple

from more_itertools import sliced

from facesearch.errors import InvalidInputError
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.delete import DeletionPlan, DeletionService, delete_rows
from facesearch.services.search.filters import parse_filter, resolve_label_values
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import collections, image_filters, image_listing
from facesearch.store.repositories.filters import Condition, ValueRange
from facesearch.store.repositories.image_listing import ImageSelection
from facesearch.store.repositories.keys import ApiKey

BATCH_SIZE = 500  # photos per transaction, which bounds how long other writers wait


class DeletedImages(NamedTuple):
    image_ids: list[int]
    face_count: int


class BulkDeletionService:
    def __init__(
        self, database: Database, registry: CollectionRegistry, deletion: DeletionService
    ) -> None:
        self._database = database
        self._registry = registry
        self._deletion = deletion

    def delete_images(
        self, collection_name: str, key: ApiKey, filter_spec: dict[str, Any], dry_run: bool
    ) -> DeletedImages:
        """Delete the photos that match `filter_spec` both now and when their batch is deleted."""
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            conditions = resolve_label_values(connection, state, parse_filter(filter_spec))
            selection = ImageSelection(state.collection.id, conditions)
            _require_restrictive_filter(connection, selection)
            image_ids = image_listing.list_image_ids(connection, selection)
            if dry_run:
                face_count = image_listing.count_faces_in_images(connection, image_ids)
                return DeletedImages(image_ids, face_count)
        refit_ids: set[int] = set()
        batches = [
            self._delete_batch(state, key, selection._replace(image_ids=batch_ids), refit_ids)
            for batch_ids in sliced(image_ids, BATCH_SIZE)
        ]
        self._deletion.finish_deletion(state, refit_ids)
        return DeletedImages(
            [image_id for batch in batches for image_id in batch.image_ids],
            sum(batch.face_count for batch in batches),
        )

    @retry_on_conflict
    def _delete_batch(
        self, state: CollectionState, key: ApiKey, selection: ImageSelection, refit_ids: set[int]
    ) -> DeletedImages:
        """Delete `selection`, and add the classifiers that lost their weights to `refit_ids`."""
        state = self._registry.get_state(state.name)
        if state.collection.id != selection.collection_id:
            raise collections.make_collection_not_found_error(state.name)
        with self._registry.begin_write(state) as connection:
            image_ids = image_listing.list_image_ids(connection, selection)
            face_count = image_listing.count_faces_in_images(connection, image_ids)
            if image_ids:
                plan = DeletionPlan(image_ids=image_ids)
                refit_ids |= delete_rows(connection, state, key, "delete_images", plan)
        return DeletedImages(image_ids, face_count)


def _require_restrictive_filter(connection: Connection, selection: ImageSelection) -> None:
    """Reject what an unset variable or a misspelled field would widen to every photo."""
    if not selection.conditions:
        detail = "`filter` has no condition. To delete every photo, delete the collection."
        raise InvalidInputError("bad_filter", detail)
    for condition in selection.conditions:
        field = condition.field
        if _is_unbounded_range(condition):
            detail = f"`filter` has a range on {field[:100]!r} whose bounds are null or empty."
            raise InvalidInputError("bad_filter", detail)
        if condition.matches_unset and not image_filters.is_field_in_use(
            connection, selection.collection_id, field
        ):
            detail = (
                f"`filter` allows null for {field[:100]!r}, a field that no photo has, so the "
                "condition matches every photo. Check the field's name."
            )
            raise InvalidInputError("bad_filter", detail)


def _is_unbounded_range(condition: Condition) -> bool:
    operand = condition.operand
    return isinstance(operand, ValueRange) and all(bound in (None, "") for bound in operand)
