"""The requests that select photos by their attributes: the listing and the bulk delete."""

from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import AfterValidator, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError

from facesearch.api.requests.fields import RequestBody
from facesearch.api.requests.pagination import DEFAULT_PAGE_LIMIT, PageLimit
from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import MAX_TEXT_CHARACTERS, Text, validate_text
from facesearch.services.photos.listing import ImageQuery, PersonStatus
from facesearch.store.repositories.image_listing import ImageSort

_FILTER_ADAPTER = TypeAdapter(dict[str, Any])


async def _parse_image_query(
    person: Annotated[
        list[Text] | None,
        Query(max_length=20, description="A person's name. If repeated, all must be in the photo."),
    ] = None,
    person_status: Annotated[
        PersonStatus | None, Query(description="By default, both kinds of faces count.")
    ] = None,
    filter_text: Annotated[
        str, Query(alias="filter", description="A JSON object, as in a search.")
    ] = "",
    q: Annotated[
        str,
        AfterValidator(validate_text),
        Query(
            max_length=MAX_TEXT_CHARACTERS,
            description="Text in `filename`, `external_id` or `metadata.caption`, in any case.",
        ),
    ] = "",
    sort: Annotated[ImageSort, Query(description="`-` is descending order.")] = "id",
    cursor: str = "",
    limit: PageLimit = DEFAULT_PAGE_LIMIT,
) -> ImageQuery:
    try:
        filter_spec = _FILTER_ADAPTER.validate_json(filter_text or "{}")
    except ValidationError as error:
        detail = (
            '`filter` must be a JSON object, such as {"metadata.year": 2024}; '
            f"received {filter_text[:100]!r}."
        )
        raise InvalidInputError("bad_filter", detail) from error
    return ImageQuery(person or [], person_status, filter_spec, q, sort, cursor, limit)


ImageQueryDep = Annotated[ImageQuery, Depends(_parse_image_query)]


class BulkDeletion(RequestBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"filter": {"metadata.event": "test"}, "dry_run": True}]}
    )

    filter: dict[str, Any] = Field(description="As in a search, with at least one condition.")
    dry_run: StrictBool = Field(description="If true, only lists the photos.")
