"""Routes for liveness and readiness probes, which need no key, and for Prometheus metrics."""

from secrets import compare_digest

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from facesearch.api.middleware.authentication import authenticate_request, parse_bearer_token
from facesearch.api.problems import ERROR_RESPONSES
from facesearch.api.replies import Health
from facesearch.container import Container
from facesearch.errors import FaceSearchError, ForbiddenError, UnavailableError

router = APIRouter(tags=["health"], responses=ERROR_RESPONSES)

# How long a readiness probe waits for a collection that another thread is loading.
_READINESS_TIMEOUT_SECONDS = 2


@router.get("/healthz")
async def is_alive() -> Health:
    """Succeed if the process responds."""
    return Health()


@router.get("/readyz")
def is_ready(request: Request) -> Health:
    """Succeed if the database responds and the large indexes are loaded and current."""
    container: Container = request.app.state.container
    try:
        container.registry.refresh_loaded_states(_READINESS_TIMEOUT_SECONDS, with_milvus=False)
    except FaceSearchError as error:
        raise UnavailableError(error.code, error.detail) from error
    return Health()


async def _require_metrics_access(request: Request) -> None:
    # FACESEARCH_METRICS_KEY is checked first, so that it works while the database is unavailable.
    container: Container = request.app.state.container
    metrics_key = container.settings.metrics_key
    token = parse_bearer_token(request).encode()
    if token and metrics_key and compare_digest(token, metrics_key.get_secret_value().encode()):
        return
    key = await authenticate_request(request)
    if key.scope != "admin" or key.collections is not None:
        detail = "/metrics requires FACESEARCH_METRICS_KEY, or an admin key for all collections."
        raise ForbiddenError("scope_too_small", detail)


@router.get("/metrics", include_in_schema=False, dependencies=[Depends(_require_metrics_access)])
def get_metrics(request: Request) -> Response:
    text = generate_latest(request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
