"""Explains an empty result whose filter names a missing field or compares text with numbers."""

import difflib
from typing import Any

from facesearch.services.collections.state import CollectionState
from facesearch.services.search.filters import parse_filter
from facesearch.store.db.database import Database
from facesearch.store.repositories import filter_fields
from facesearch.store.repositories.filters import METADATA_PREFIX, ValueRange

_BUILT_IN_FIELDS = ("label", "external_id", "filename", "taken_at")


def list_filter_notices(
    database: Database, state: CollectionState, filter_spec: dict[str, Any]
) -> list[str]:
    """The notices name fields and values, so a key of scope `find` must not get them."""
    notices, collection_id = [], state.collection.id
    with database.connect() as connection:
        for field, operand in parse_filter(filter_spec):
            if field in _BUILT_IN_FIELDS or operand == [None]:
                continue
            name = field.removeprefix(METADATA_PREFIX)
            if not filter_fields.has_field(connection, collection_id, name):
                names = filter_fields.list_field_names(connection, collection_id)
                notices.append(_format_missing_field(name, names))
            elif _is_numeric_range(operand) and (
                text := filter_fields.find_text_value(connection, collection_id, name)
            ):
                notices.append(
                    f"The field {name[:100]!r} has values that are not numbers, such as "
                    f"{text[:50]!r}. A numeric range never matches them."
                )
    return notices


def _is_numeric_range(operand: object) -> bool:
    return isinstance(operand, ValueRange) and any(
        isinstance(bound, int | float) for bound in operand
    )


def _format_missing_field(name: str, field_names: list[str]) -> str:
    name_by_casefold = {other.casefold(): other for other in (*field_names, *_BUILT_IN_FIELDS)}
    nearest = difflib.get_close_matches(name[:200].casefold(), name_by_casefold, 1)
    notice = f"No photo has the metadata field {name[:100]!r}."
    if nearest:
        return f"{notice} Did you mean {name_by_casefold[nearest[0]]!r}?"
    return f"{notice} The fields include {', '.join([*_BUILT_IN_FIELDS, *field_names[:20]])}."
