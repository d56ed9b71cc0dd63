"""Enforces the policy of each /v1 route before any of the request body is read."""

from collections.abc import Callable, Coroutine
from typing import Any, Literal

from fastapi import APIRouter, Request, Response, params
from fastapi.concurrency import run_in_threadpool
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from facesearch.api.middleware.authentication import authenticate_request
from facesearch.api.middleware.body_limits import MAX_TEXT_BYTES, limit_request_body
from facesearch.api.middleware.limits import ConcurrencyLimiter, RateLimiter, RequestClass
from facesearch.api.problems import ERROR_RESPONSES
from facesearch.api.validation_errors import describe_unknown_query_parameter
from facesearch.errors import InvalidInputError
from facesearch.scopes import Scope
from facesearch.services.access.expiration_guard import ExpirationGuard
from facesearch.services.access.permissions import (
    require_collection_access,
    require_scope,
)
from facesearch.settings import MIB, Settings
from facesearch.store.repositories.keys import ApiKey

# "json" has no files, "query" has photos to search by, and the other two have files to store.
BodyKind = Literal["json", "query", "upload", "archive"]

COLLECTION_PATH = "/v1/collections/{name}"
_MAX_FIND_BODY_BYTES = 64 * MIB  # for keys of scope `find`, which may be public
_MAX_FORM_FILES = 1000
_MAX_FORM_FIELDS = 12_000


class RoutePolicy(dict[str, Any]):
    """A route's minimum scope and body size limit.

    It is a dict because `openapi_extra` is the only custom value that FastAPI's decorators pass
    to a route class. The items go in the OpenAPI document, and the attributes are enforced.
    """

    def __init__(self, scope: Scope, body_kind: BodyKind) -> None:
        super().__init__({"security": [{"key": []}], "x-scope": scope, "x-body": body_kind})
        self.scope = scope
        self.body_kind = body_kind
        self.request_class: RequestClass = (
            "upload" if body_kind in ("upload", "archive") else "other"
        )

    def get_max_body_bytes(self, settings: Settings, key: ApiKey) -> int:
        if self.body_kind == "json":
            return MAX_TEXT_BYTES
        if key.scope == "find":
            return min(_MAX_FIND_BODY_BYTES, settings.max_upload_bytes)
        if self.body_kind == "archive":
            return settings.max_archive_bytes
        return settings.max_upload_bytes


def declare_route_policy(scope: Scope, body: BodyKind = "json") -> RoutePolicy:
    """Return the `openapi_extra` of a route that requires `scope` and takes a `body`."""
    return RoutePolicy(scope, body)


def create_guarded_router(prefix: str, tag: str) -> APIRouter:
    """Return a router whose routes must each declare a policy, which it enforces."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=_GuardedRoute,
        responses=ERROR_RESPONSES,
        form_limits={"max_files": _MAX_FORM_FILES, "max_fields": _MAX_FORM_FIELDS},
    )


class _GuardedRoute(APIRoute):
    """A route that checks the key first. FastAPI runs dependencies only after reading the body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()
        policy = self.openapi_extra
        if not isinstance(policy, RoutePolicy):
            raise TypeError(f"Route {self.name} needs openapi_extra=declare_route_policy(...).")
        query_names = {
            field.alias
            for field in get_flat_params(self.dependant)
            if isinstance(field.field_info, params.Query)
        }

        async def handle_guarded_request(request: Request) -> Response:
            state = request.app.state
            concurrency_limiter: ConcurrencyLimiter = state.concurrency_limiter
            with concurrency_limiter.acquire_slot(policy.request_class):
                request.scope["key"] = key = await authenticate_request(request)
                require_scope(key, policy.scope)
                if (name := request.path_params.get("name")) is not None:
                    require_collection_access(key, name)
                    guard: ExpirationGuard = state.container.expiration_guard
                    if name in guard.overdue_names and policy.scope in ("find", "search"):
                        await run_in_threadpool(guard.require_readable, key, name)
                _reject_unknown_query_parameters(request, query_names)
                max_bytes = policy.get_max_body_bytes(state.container.settings, key)
                request = limit_request_body(request, max_bytes, state.body_timeout_seconds)
                if key.scope != "find":
                    return await handle_request(request)
                rate_limiter: RateLimiter = state.find_rate_limiter
                with concurrency_limiter.acquire_slot("find"):
                    rate_limiter.count_request(key.id)
                    return await handle_request(request)

        return handle_guarded_request


def _reject_unknown_query_parameters(request: Request, valid_names: set[str]) -> None:
    # FastAPI ignores them, so `POST /erasures?dry_run=true` could erase a person.
    if request.scope["query_string"] and (unknown := request.query_params.keys() - valid_names):
        detail = describe_unknown_query_parameter(request, min(unknown), valid_names)
        raise InvalidInputError("invalid_request", detail)
