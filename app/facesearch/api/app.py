"""Builds the FastAPI application from a container."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from facesearch.api.middleware.authentication import SECURITY_SCHEMES
from facesearch.api.middleware.body_limits import BODY_TIMEOUT_SECONDS
from facesearch.api.middleware.limits import (
    MAX_CONCURRENT_REQUESTS,
    ConcurrencyLimiter,
    RateLimiter,
)
from facesearch.api.middleware.metrics import Metrics
from facesearch.api.middleware.monitoring import MonitoringMiddleware
from facesearch.api.pages import add_pages
from facesearch.api.problems import install_error_handlers
from facesearch.api.replies import Problem
from facesearch.api.routes import (
    classifiers,
    collections,
    downloads,
    erasures,
    faces,
    groups,
    health,
    images,
    imports,
    jobs,
    keys,
    pictures,
    qr_codes,
    rebuild,
    recognition,
    search,
    sources,
    vectors,
)
from facesearch.container import Container

# Routes are matched in this order, so the most frequently called come first.
_ROUTE_MODULES = (
    search,
    pictures,
    downloads,
    images,
    faces,
    classifiers,
    vectors,
    collections,
    recognition,
    imports,
    sources,
    groups,
    rebuild,
    jobs,
    erasures,
    keys,
    qr_codes,
    health,
)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = SECURITY_SCHEMES
        document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        for operations in document["paths"].values():
            for operation in operations.values():
                if scope := operation.get("x-scope"):  # Swagger UI does not show extensions.
                    suffix = f"\n\nMinimum key scope: `{scope}`."
                    # FastAPI caches the document, so the suffix may be present already.
                    description = operation.get("description", "").removesuffix(suffix)
                    operation["description"] = description + suffix
        return document

    def build_middleware_stack(self) -> ASGIApp:
        # `add_middleware` would put it inside the handler of 500s, which it must also record.
        return MonitoringMiddleware(super().build_middleware_stack(), self.state.metrics)


def create_app(container: Container, body_timeout_seconds: float = BODY_TIMEOUT_SECONDS) -> FastAPI:
    app = _App(
        title="facesearch",
        summary="Upload photos, show a few examples of a person, and find that person.",
        version=version("facesearch"),
        lifespan=_manage_lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
    )
    app.state.container = container
    app.state.shutdown_stack = ExitStack()  # closed after the last request
    app.state.body_timeout_seconds = body_timeout_seconds
    app.state.concurrency_limiter = ConcurrencyLimiter(container.group)
    app.state.find_rate_limiter = RateLimiter(container.group, container.settings.find_per_minute)
    app.state.metrics = Metrics(container)
    install_error_handlers(app)
    for module in _ROUTE_MODULES:
        app.include_router(module.router)
    add_pages(app)
    if origins := container.settings.cors_origins.replace(",", " ").split():
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "Idempotency-Key"],
            expose_headers=["Retry-After", "X-Request-Id"],
        )
    return app


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Every admitted request gets a thread, so that a search never waits for an upload's.
    current_default_thread_limiter().total_tokens = sum(MAX_CONCURRENT_REQUESTS.values())
    with app.state.shutdown_stack:
        yield
