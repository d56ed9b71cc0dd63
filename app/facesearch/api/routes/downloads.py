"""The route that streams several pictures as a zip."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import StreamingResponse

from facesearch.api.middleware.body_limits import limit_request_body
from facesearch.api.problems import ERROR_RESPONSES
from facesearch.api.routes.pictures import PictureServiceDep, describe_binary_response
from facesearch.errors import InvalidInputError
from facesearch.services.photos.downloads import stream_zip
from facesearch.settings import MIB

router = APIRouter(tags=["images"], responses=ERROR_RESPONSES)

_MAX_URLS = 10_000
_MAX_BODY_BYTES = 2 * MIB
_URLS_SCHEMA = {
    "title": "ZipForm",
    "type": "object",
    "required": ["url"],
    "properties": {"url": {"type": "array", "items": {"type": "string"}, "maxItems": _MAX_URLS}},
}


async def _read_urls(request: Request) -> AsyncIterator[list[str]]:
    """Yield the form's `url` values, and hold a concurrency slot until the response ends.

    FastAPI would read a declared form before any limit applies, and this route needs no key.
    """
    with request.app.state.concurrency_limiter.acquire_slot("picture"):
        timeout_seconds = request.app.state.body_timeout_seconds
        limited_request = limit_request_body(request, _MAX_BODY_BYTES, timeout_seconds)
        form = await limited_request.form(max_files=0, max_fields=_MAX_URLS)
        if form.keys() != {"url"}:
            detail = f"Send a form with only the field `url`, repeated 1 to {_MAX_URLS:,} times."
            raise InvalidInputError("invalid_request", detail)
        yield [str(url) for url in form.getlist("url")]


@router.post(
    "/pictures/zip",
    response_class=StreamingResponse,
    responses=describe_binary_response("application/zip"),
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/x-www-form-urlencoded": {"schema": _URLS_SCHEMA}},
        }
    },
)
def download_zip(
    pictures: PictureServiceDep, urls: Annotated[list[str], Depends(_read_urls)]
) -> StreamingResponse:
    """Stream the pictures at the signed URLs, such as each result's `image_url`, as a zip.

    A picture that was deleted meanwhile is left out, and a repeated name gets a number.
    """
    headers = {
        "Content-Disposition": 'attachment; filename="photos.zip"',
        "Cache-Control": "no-store",
    }
    return StreamingResponse(stream_zip(pictures, urls), 200, headers, "application/zip")
