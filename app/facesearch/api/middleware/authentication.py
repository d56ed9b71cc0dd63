"""Identifies the API key of a request from its Authorization header."""

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from facesearch.container import Container
from facesearch.errors import UnauthorizedError
from facesearch.store.repositories.keys import ApiKey

SECURITY_SCHEMES = {"key": {"type": "http", "scheme": "bearer"}}


def parse_bearer_token(request: Request) -> str:
    """Return the token of `Authorization: Bearer TOKEN`, or "" if the request has none."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def authenticate_request(request: Request) -> ApiKey:
    """Return the request's key, or raise UnauthorizedError."""
    secret = parse_bearer_token(request)
    if not secret:
        detail = "The request has no API key. Send the header `Authorization: Bearer KEY`."
        raise UnauthorizedError("missing_key", detail)
    container: Container = request.app.state.container
    keys = container.keys
    return keys.find_cached_key(secret) or await run_in_threadpool(keys.authenticate, secret)
