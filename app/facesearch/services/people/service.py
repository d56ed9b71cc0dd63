"""Lists, renames and merges people. A person is a classifier with a unique name."""

import base64
import json
from typing import Annotated, Literal, NamedTuple, TypedDict, cast

from pydantic import AfterValidator, Field, TypeAdapter

from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import validate_text
from facesearch.formats.names import compute_name_key
from facesearch.services.access import audit
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.people.classifiers import (
    ClassifierService,
    get_classifier_in_collection,
    require_unused_name,
)
from facesearch.services.people.summary import PersonSummary, summarize_people
from facesearch.store.db.database import Database
from facesearch.store.repositories import classifiers, labels, people
from facesearch.store.repositories.classifiers import StoredClassifier
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.keys import ApiKey
from facesearch.store.repositories.people import PersonFilter, PersonOrder, SortField

PersonSort = Literal["created_at", "-created_at", "name", "-name", "photo_count", "-photo_count"]

_Number = Annotated[int, Field(ge=0, lt=2**63)]
_NUMBER = TypeAdapter[int](_Number)
# A cursor is the sort order, and the sort value and id of the previous page's last row.
_NUMBER_CURSOR = TypeAdapter(tuple[str, _Number, _Number])
_TEXT_CURSOR = TypeAdapter(tuple[str, Annotated[str, AfterValidator(validate_text)], _Number])


class PersonQuery(NamedTuple):
    name: str | None
    name_part: str | None
    external_id: str | None
    sort: PersonSort
    cursor: str
    limit: int
    max_examples: int | None  # per person; None for all


class PersonPage(NamedTuple):
    people: list[PersonSummary]
    total: int
    next_cursor: str | None


class PersonUpdate(TypedDict, total=False):
    name: str
    external_id: str | None


class PeopleService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        classifier_service: ClassifierService,
    ) -> None:
        self._database = database
        self._registry = registry
        self._classifiers = classifier_service

    def list_people(self, collection_name: str, query: PersonQuery) -> PersonPage:
        state = self._registry.get_state(collection_name)
        collection_id = state.collection.id
        person_filter = PersonFilter(
            query.name and compute_name_key(query.name),
            query.name_part and compute_name_key(query.name_part),
            query.external_id,
        )
        order = _parse_order(query.sort, query.cursor)
        with self._database.begin_snapshot() as connection:
            # The extra row reveals a next page.
            rows = people.list_people(
                connection, collection_id, person_filter, order, query.limit + 1
            )
            page = rows[: query.limit]
            return PersonPage(
                summarize_people(connection, state, page, query.max_examples),
                people.count_people(connection, collection_id, person_filter),
                _format_cursor(query.sort, page[-1]) if len(rows) > query.limit else None,
            )

    def list_examples(
        self, collection_name: str, classifier_id: int, after_id: int, limit: int
    ) -> list[Example]:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            get_classifier_in_collection(connection, state, classifier_id)
            (examples,) = people.list_example_records(
                connection, [classifier_id], after_id, limit
            ).values()
        return examples

    @retry_on_conflict
    def update_person(
        self, collection_name: str, classifier_id: int, update: PersonUpdate
    ) -> PersonSummary:
        """Set the given fields. A new name replaces the old one on every labelled face."""
        state = self._registry.get_state(collection_name)
        collection_id = state.collection.id
        with self._registry.begin_write(state) as connection:
            person = get_classifier_in_collection(connection, state, classifier_id)
            name = update.get("name", person.name)
            require_unused_name(connection, collection_id, name, classifier_id)
            classifiers.update_classifier(
                connection,
                person,
                name=name,
                name_key=compute_name_key(name),
                external_id=update.get("external_id", person.external_id),
            )
            if name != person.name:
                labels.replace_label(connection, collection_id, person.name, name)
        return self._classifiers.summarize_classifier(state, classifier_id)

    @retry_on_conflict
    def merge_people(
        self, collection_name: str, key: ApiKey, target_id: int, source_id: int
    ) -> PersonSummary:
        """Move the examples and labels of `source_id` to `target_id`, and delete `source_id`."""
        if source_id == target_id:
            detail = f"`classifier_id` is {source_id}, as in the path. Send the other person's id."
            raise InvalidInputError("invalid_request", detail)
        state = self._registry.get_state(collection_name)
        collection_id = state.collection.id
        with self._registry.begin_write(state) as connection:
            target = get_classifier_in_collection(connection, state, target_id)
            source = get_classifier_in_collection(connection, state, source_id)
            people.move_examples(connection, source_id, target_id)
            labels.replace_label(connection, collection_id, source.name, target.name)
            classifiers.delete_classifiers(connection, collection_id, [source_id])
            classifiers.update_classifier(
                connection,
                target,
                external_id=target.external_id or source.external_id,
                from_label=target.from_label and source.from_label,
            )
            classifiers.invalidate_weights(connection, collection_id, [target_id])
            classifiers.recount_photos(connection, [target_id])
            audited_ids = {"classifier_id": target_id, "merged_classifier_id": source_id}
            audit.record_action(connection, key, "merge_classifiers", state.name, **audited_ids)
        return self._classifiers.summarize_classifier(state, target_id)


def _format_cursor(sort: PersonSort, last_row: StoredClassifier) -> str:
    if sort == "created_at":  # The same as the cursor of the other lists.
        return str(last_row.id)
    value = getattr(last_row, people.SORT_COLUMNS[sort.removeprefix("-")])
    return base64.urlsafe_b64encode(json.dumps([sort, value, last_row.id]).encode()).decode()


def _parse_order(sort: PersonSort, cursor: str) -> PersonOrder:
    order = PersonOrder(cast(SortField, sort.removeprefix("-")), sort.startswith("-"), None)
    if not cursor:
        return order
    try:
        if sort == "created_at":
            last_id = _NUMBER.validate_strings(cursor)
            return order._replace(after=(last_id, last_id))
        adapter = _TEXT_CURSOR if order.field == "name" else _NUMBER_CURSOR
        cursor_sort, value, last_id = adapter.validate_json(base64.urlsafe_b64decode(cursor))
        if cursor_sort == sort:
            return order._replace(after=(value, last_id))
    except ValueError:
        pass
    detail = f"`cursor` {cursor[:60]!r} is not a `next_cursor` of this list with sort={sort}."
    raise InvalidInputError("invalid_request", detail)
