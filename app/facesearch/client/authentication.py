"""Adds the API key to requests."""

from collections.abc import Generator

import httpx2

from facesearch.errors import SetupError
from facesearch.local_server import LocalServer, find_local_server
from facesearch.settings import Settings


def format_bearer_header(key: str) -> dict[str, str]:
    if not (key.isascii() and key.isprintable()):
        raise SetupError("bad_key", "The API key must contain only printable ASCII characters.")
    return {"Authorization": f"Bearer {key}"}


class SavedKeyAuth(httpx2.Auth):
    """Sends the saved key only while the server that saved it listens at the URL.

    This is checked for each request, because a client can outlive its server, and another process
    can then bind the port.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._server: LocalServer | None = None

    def auth_flow(
        self, request: httpx2.Request
    ) -> Generator[httpx2.Request, httpx2.Response, None]:
        server = self._server
        if server is None or not server.is_listening():
            server = self._server = find_local_server(self._settings)
        if server and (key := server.read_key()):
            request.url = request.url.copy_with(host=server.address)
            request.headers.update(format_bearer_header(key))
        yield request
