"""Sends HTTP requests to one server and parses the responses."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from facesearch.api.replies import Listing
from facesearch.client.authentication import format_bearer_header
from facesearch.client.failures import (
    make_transport_error,
    make_unexpected_reply_error,
    parse_error_response,
)
from facesearch.client.files import Destination, write_chunks
from facesearch.errors import InvalidInputError
from facesearch.local_server import get_loopback_port

Reply = TypeVar("Reply", bound=BaseModel)
Page = TypeVar("Page", bound=Listing)

PAGE_SIZE = 1000  # The largest `limit` and `k` that the server accepts.
_CONNECT_TIMEOUT_SECONDS = 10


class Connection:
    def __init__(
        self,
        url: str,
        api_key: str | None,
        auth: httpx2.Auth | None,
        timeout: float | None,
        max_retries: int,
        sleep: Callable[[float], None],
    ) -> None:
        self._max_retries = max_retries
        self._sleep = sleep
        self._http = httpx2.Client(
            base_url=url,
            headers=format_bearer_header(api_key) if api_key else {},
            auth=auth,
            timeout=httpx2.Timeout(timeout, connect=_CONNECT_TIMEOUT_SECONDS),
            # An explicit transport makes httpx ignore HTTP_PROXY, which would receive the key.
            transport=httpx2.HTTPTransport() if get_loopback_port(url) else None,
        )
        self.url = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def close(self) -> None:
        self._http.close()

    def fetch_reply(self, reply_type: type[Reply], method: str, path: str, **request: Any) -> Reply:
        """Send a request as `send_request` does, and parse the JSON body as `reply_type`."""
        response = self.send_request(method, path, **request)
        try:
            return reply_type.model_validate_json(response.content)
        except ValidationError as error:
            raise make_unexpected_reply_error(self.url, response) from error

    def iter_pages(self, page_type: type[Page], path: str, **params: Any) -> Iterator[Page]:
        params = drop_none_values({"limit": PAGE_SIZE, **params})
        while True:
            page = self.fetch_reply(page_type, "GET", path, params=params)
            yield page
            if page.next_cursor is None:
                return
            params["cursor"] = page.next_cursor

    def download_file(
        self, path: str, destination: Destination, method: str = "GET", **request: Any
    ) -> None:
        response = self.send_request(method, path, idempotent=True, stream=True, **request)
        with closing(response):
            try:
                write_chunks(destination, response.iter_bytes())
            except httpx2.RequestError as error:
                raise make_transport_error(self.url, error) from error

    def send_request(
        self,
        method: str,
        path: str,
        *,
        idempotent: bool = False,
        stream: bool = False,
        json: Mapping[str, Any] | None = None,
        **request: Any,
    ) -> httpx2.Response:
        """Return a 2xx response, or raise a FaceSearchError once no retry is left.

        `idempotent` allows a retry even if the server may have executed the request. It is implied
        for GET and PATCH. `request` holds keyword arguments for httpx's `build_request`.
        """
        # Imported here to keep tenacity out of the import time of `Client`.
        from facesearch.client.retries import build_retry_policy

        if json is not None:
            request["content"] = encode_json(json)
            request["headers"] = {"Content-Type": "application/json"}

        def send_once() -> httpx2.Response:
            http_request = self._http.build_request(method, path, **request)
            response = self._http.send(http_request, stream=stream)
            if not response.is_success:
                response.read()  # Also releases the connection of a streamed response.
            return response.raise_for_status()

        idempotent = idempotent or method in ("GET", "PATCH")
        retry_policy = build_retry_policy(self._max_retries, idempotent, self._sleep)
        try:
            return retry_policy(send_once)
        except httpx2.HTTPStatusError as error:
            raise parse_error_response(self.url, error.response) from None
        except httpx2.RequestError as error:
            raise make_transport_error(self.url, error) from None


def drop_none_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def encode_json(value: Any) -> str:
    """Serialize `value`, which may contain dates and NumPy arrays or scalars."""
    try:
        return to_json(value, fallback=lambda array: array.tolist()).decode()
    except (ValueError, AttributeError) as error:
        detail = f"An argument is not JSON serializable: {error}."
        raise InvalidInputError("not_json", detail) from error
