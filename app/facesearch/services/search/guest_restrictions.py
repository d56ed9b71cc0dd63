"""Restricts the searches of a guest, which is a key of scope `find`."""

from facesearch.errors import ForbiddenError
from facesearch.services.people.training import ExampleInput
from facesearch.services.search.filters import parse_filter
from facesearch.services.search.options import SearchOptions
from facesearch.store.repositories.filters import Condition, ValueRange

_MAX_EXAMPLE_PHOTOS = 5
# Enough to select an event's days or venues. A long list would enumerate numbers as a range does.
_MAX_HIDDEN_FIELD_VALUES = 20
# A guest can read `external_id`, and may narrow a search to a period.
_UNRESTRICTED_FIELDS = ("external_id", "taken_at")


def check_guest_search(examples: ExampleInput, options: SearchOptions) -> None:
    """Raise ForbiddenError unless the search asks only for the matches of a few photos."""
    photo_count = len(examples.examples)
    restricted_inputs = {
        "`face_ids`": examples.face_ids,
        "`negative_face_ids`": examples.negative_face_ids,
        "`negatives`": examples.negatives,
        "`exhaustive=true`": options.exhaustive,
        "`matches_only=false`": not options.matches_only,
        f"{photo_count} `examples` (its maximum is {_MAX_EXAMPLE_PHOTOS})": (
            photo_count > _MAX_EXAMPLE_PHOTOS
        ),
    }
    for description, is_present in restricted_inputs.items():
        if is_present:
            detail = f"A key of scope 'find' cannot send {description}. Use one of scope 'search'."
            raise ForbiddenError("scope_too_small", detail)
    _check_conditions(parse_filter(options.filter or {}))


def _check_conditions(conditions: list[Condition]) -> None:
    """Reject a condition on the label, or one that could reveal a hidden value by bisection."""
    value_count = 0
    for field, operand in conditions:
        if field == "label":
            raise _make_filter_error("on 'label'")
        if field in _UNRESTRICTED_FIELDS:
            continue
        if isinstance(operand, ValueRange):
            raise _make_filter_error(f"on {field[:100]!r} by a range, only by exact values")
        value_count += len(operand)
    if value_count > _MAX_HIDDEN_FIELD_VALUES:
        raise _make_filter_error(
            f"by {value_count:,} values of `filename` and metadata "
            f"(its maximum is {_MAX_HIDDEN_FIELD_VALUES})"
        )


def _make_filter_error(description: str) -> ForbiddenError:
    detail = f"A key of scope 'find' cannot filter {description}. Use one of scope 'search'."
    return ForbiddenError("scope_too_small", detail)
