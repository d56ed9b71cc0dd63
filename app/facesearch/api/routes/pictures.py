"""The route for signed picture URLs, and the response that every picture route returns."""

import asyncio
from concurrent.futures import Future
from pathlib import PurePosixPath
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from facesearch.api.dependencies import inject
from facesearch.api.problems import ERROR_RESPONSES
from facesearch.api.requests.fields import PathId
from facesearch.services.photos.pictures import Picture, PictureKind, PictureService, SignedLink

router = APIRouter(tags=["images"], responses=ERROR_RESPONSES)

PictureServiceDep = Annotated[PictureService, inject(lambda container: container.pictures)]


def describe_binary_response(media_type: str) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses`. Client generators return bytes only for octet-stream."""
    content = {"schema": {"type": "string", "format": "binary"}}
    return {200: {"content": {"application/octet-stream": content, media_type: content}}}


IMAGE_RESPONSE_OPTIONS: dict[str, Any] = {
    "response_class": Response,
    "responses": describe_binary_response("image/*"),
}
_MAX_FILENAME_CHARACTERS = 200
_CLIENT_CLOSED_REQUEST = 499  # nginx's status; it reaches only the log and the metrics


def build_image_response(picture: Picture) -> Response:
    """Return `picture` with headers that stop a browser from running it as a page or script."""
    headers = {
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Cache-Control": "private, max-age=60",
        "Referrer-Policy": "no-referrer",
    }
    if picture.filename:
        name = PurePosixPath(picture.filename).name[-_MAX_FILENAME_CHARACTERS:]
        headers["Content-Disposition"] = f"inline; filename*=UTF-8''{quote(name, safe='')}"
    return Response(picture.data, headers=headers, media_type=picture.media_type)


@router.get("/pictures/{kind}/{picture_id}", **IMAGE_RESPONSE_OPTIONS)
async def follow_link(
    request: Request,
    pictures: PictureServiceDep,
    kind: PictureKind,
    picture_id: PathId,
    key_id: int = 0,
    expires: int = 0,
    signature: str = "",
) -> Response:
    """Serve a `thumbnail_url` or `image_url`. The signature replaces the API key."""
    with request.app.state.concurrency_limiter.acquire_slot("picture"):
        link = SignedLink(key_id, kind, picture_id, expires, signature)
        picture = await run_in_threadpool(pictures.get_signed_picture, link)
        if isinstance(picture, Future):
            return await _respond_unless_disconnected(request, picture)
        return build_image_response(picture)


async def _respond_unless_disconnected(request: Request, rendering: Future[Picture]) -> Response:
    """Wait for `rendering`, and cancel it if the client disconnects first."""
    picture = asyncio.wrap_future(rendering)
    disconnect = asyncio.create_task(_wait_for_disconnect(request))
    try:
        await asyncio.wait((picture, disconnect), return_when=asyncio.FIRST_COMPLETED)
        if picture.done():
            return build_image_response(picture.result())
        return Response(status_code=_CLIENT_CLOSED_REQUEST)
    finally:
        picture.cancel()
        disconnect.cancel()


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
