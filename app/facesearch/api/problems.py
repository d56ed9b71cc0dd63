"""Converts every exception to an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from facesearch.api.validation_errors import describe_validation_errors
from facesearch.errors import FaceSearchError

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, description in (
        ("4XX", "The request was rejected. `code` and `detail` give the cause."),
        ("503", "The database or storage is unavailable. Retry later."),
    )
}

_DEFAULT_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}
# The error code and the hint for each HTTPException that is raised before a route runs.
_HTTP_ERRORS_BY_STATUS = {
    400: ("bad_request", "Send well-formed JSON or multipart data, within the limits."),
    404: ("route_not_found", "/docs lists the routes."),
    405: ("method_not_allowed", "The Allow header lists the methods of this route."),
    408: ("request_timeout", "Retry the request."),
    413: ("request_too_large", "Split it into smaller requests."),
}


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(FaceSearchError)
    async def handle_service_error(_request: Request, error: FaceSearchError) -> Response:
        retry_after = error.extra.get("retry_after")
        headers = {"Retry-After": str(retry_after)} if retry_after else None
        return _build_response(error.status, error.code, error.detail, error.extra, headers)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        detail = describe_validation_errors(request, error.errors())
        return _build_response(422, "invalid_request", detail)

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        if isinstance(error.__cause__, OSError):  # FastAPI reports a full disk as a malformed body.
            return await handle_os_error(request, error.__cause__)
        code, hint = _HTTP_ERRORS_BY_STATUS.get(error.status_code, _HTTP_ERRORS_BY_STATUS[400])
        detail = f"{error.detail.rstrip('.')}. {hint}"
        return _build_response(error.status_code, code, detail, headers=error.headers)

    @app.exception_handler(OSError)
    async def handle_os_error(_request: Request, error: OSError) -> Response:
        log.error("Cannot read or write a temporary file", exc_info=error)
        detail = f"The server cannot use a temporary file ({error.strerror}). Retry later."
        return _build_response(503, "storage_unavailable", detail)

    @app.exception_handler(Exception)
    async def handle_unexpected_error(_request: Request, _error: Exception) -> Response:
        detail = "The server failed unexpectedly. Its log has the cause."
        return _build_response(500, "internal_error", detail)


def build_shutdown_response() -> Response:
    detail = (
        "The server shut down before this request finished. "
        "A write may have been committed. Retry later."
    )
    return _build_response(503, "shutting_down", detail, headers={"Connection": "close"})


def _build_response(
    status: int,
    code: str,
    detail: str,
    extra: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    problem = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    body = json.dumps({**problem, "code": code, "detail": detail, **(extra or {})})
    headers = {**_DEFAULT_HEADERS_BY_STATUS.get(status, {}), **(headers or {})}
    return Response(body, status, headers, MEDIA_TYPE)
