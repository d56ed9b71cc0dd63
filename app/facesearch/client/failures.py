"""Converts error responses and transport errors to `facesearch.errors` exceptions."""

import httpx2
from pydantic import ValidationError

from facesearch.api.replies import Problem
from facesearch.errors import FaceSearchError, InvalidInputError, UnavailableError

UNAVAILABLE_STATUSES = (502, 503, 504)
# These are raised before any part of the request is sent.
CONNECT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


def parse_error_response(server_url: str, response: httpx2.Response) -> FaceSearchError:
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        return make_unexpected_reply_error(server_url, response)
    if problem.code == "missing_key":
        problem.detail = (
            f"No API key is configured for {server_url}. Set FACESEARCH_API_KEY. To create a key, "
            "run `facesearch keys create` on the server's host."
        )
    error_class = _get_error_class(response.status_code)
    return error_class(problem.code, problem.detail, **(problem.model_extra or {}))


def make_unexpected_reply_error(server_url: str, response: httpx2.Response) -> FaceSearchError:
    detail = (
        f"{server_url} returned {response.status_code} {response.reason_phrase} with a body that "
        "is not a facesearch response. Check the URL and any proxy."
    )
    return _get_error_class(response.status_code)("unexpected_reply", detail)


def make_transport_error(server_url: str, error: httpx2.RequestError) -> UnavailableError:
    cause = str(error).rstrip(".") or type(error).__name__
    if isinstance(error, CONNECT_ERRORS):
        detail = f"Cannot connect to {server_url} ({cause}). Check that `facesearch serve` runs."
        return UnavailableError("unreachable", detail)
    detail = f"{server_url} did not respond ({cause}). The request may have been executed."
    return UnavailableError("no_answer", detail)


def _get_error_class(status: int) -> type[FaceSearchError]:
    if status in UNAVAILABLE_STATUSES:
        return UnavailableError
    if not httpx2.codes.is_client_error(status):
        return FaceSearchError
    class_by_status = {subclass.status: subclass for subclass in FaceSearchError.__subclasses__()}
    return class_by_status.get(status, InvalidInputError)
