"""Lists a collection's photos by person, filter and text."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, TypeAdapter

from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import validate_text
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.labels import find_person
from facesearch.services.search.filters import parse_filter, resolve_label_values
from facesearch.store.db.database import Connection
from facesearch.store.repositories import image_listing, suggestions
from facesearch.store.repositories.image_listing import ImageSelection, ImageSort, SortKey
from facesearch.store.repositories.images import StoredImage

PersonStatus = Literal["confirmed", "suggested"]

_CURSOR_ADAPTER: TypeAdapter[tuple[ImageSort, str | None, int]] = TypeAdapter(
    tuple[
        ImageSort,
        Annotated[str, AfterValidator(validate_text)] | None,
        Annotated[int, Field(ge=0, lt=2**63)],
    ]
)


class ImageQuery(NamedTuple):
    person_names: Sequence[str]
    person_status: PersonStatus | None  # None allows both
    filter_spec: dict[str, Any]
    text: str | None
    sort: ImageSort
    cursor: str
    limit: int


class ImageRows(NamedTuple):
    images: list[StoredImage]
    total: int
    next_cursor: str | None


def fetch_image_rows(
    connection: Connection, state: CollectionState, query: ImageQuery
) -> ImageRows:
    sort, limit = query.sort, query.limit
    after = _decode_cursor(query.cursor, sort)
    conditions = resolve_label_values(connection, state, parse_filter(query.filter_spec))
    image_ids = _find_images_of_people(connection, state, query)
    selection = ImageSelection(state.collection.id, conditions, query.text, image_ids)
    # The extra row reveals a next page.
    rows = image_listing.list_images(connection, selection, sort, after, limit + 1)
    if after is None and len(rows) <= limit:
        total = len(rows)
    elif conditions or query.text:
        total = image_listing.count_images(connection, selection)
    else:
        total = state.collection.image_count if image_ids is None else len(image_ids)
    next_cursor = _encode_cursor(rows[limit - 1], sort) if len(rows) > limit else None
    return ImageRows(rows[:limit], total, next_cursor)


def _find_images_of_people(
    connection: Connection, state: CollectionState, query: ImageQuery
) -> set[int] | None:
    """Return the ids of the photos that show all of `query.person_names`, or None for no name."""
    if query.person_status and not query.person_names:
        detail = f"`person_status` is {query.person_status!r}, which requires a `person`."
        raise InvalidInputError("invalid_request", detail)
    id_sets = []
    for name in query.person_names:
        person = find_person(connection, state.collection.id, name)
        image_ids = set()
        if person and query.person_status != "suggested":
            image_ids |= suggestions.get_confirmed_image_ids(connection, person.id)
        if person and query.person_status != "confirmed":
            image_ids |= suggestions.get_suggested_image_ids(connection, person.id)
        id_sets.append(image_ids)
    return set.intersection(*id_sets) if id_sets else None


def _encode_cursor(last_image: StoredImage, sort: ImageSort) -> str:
    if sort == "id":  # As in every other list, the default order's cursor is the last id.
        return str(last_image.id)
    content = _CURSOR_ADAPTER.dump_json((sort, *image_listing.get_sort_key(last_image, sort)))
    return base64.urlsafe_b64encode(content).decode()


def _decode_cursor(cursor: str, sort: ImageSort) -> SortKey | None:
    if not cursor:
        return None
    try:
        if sort == "id":
            cursor_sort, value, image_id = _CURSOR_ADAPTER.validate_python((sort, None, cursor))
        else:
            content = base64.urlsafe_b64decode(cursor)
            cursor_sort, value, image_id = _CURSOR_ADAPTER.validate_json(content)
    except ValueError:
        cursor_sort = None
    if cursor_sort != sort:
        detail = (
            f"`cursor` {cursor[:100]!r} is not a `next_cursor` of a list with sort={sort}. "
            "Send it unchanged, with the same `sort`."
        )
        raise InvalidInputError("invalid_request", detail)
    return SortKey(value, image_id)
