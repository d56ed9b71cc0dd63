"""The FastAPI dependencies with which a route declares what it uses.

All are coroutines, because FastAPI runs a plain function in a worker thread.
"""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Path, Request

from facesearch.api.middleware.authentication import authenticate_request
from facesearch.api.requests.fields import NAME_PATTERN
from facesearch.api.serializers import Serializer
from facesearch.container import Container
from facesearch.services.access.permissions import require_collection_access
from facesearch.store.repositories.keys import ApiKey


def inject(select_service: Callable[[Container], object]) -> Any:
    """Return a dependency on the service that `select_service` takes from the container."""

    async def get_service(request: Request) -> object:
        return select_service(request.app.state.container)

    return Depends(get_service)


async def _get_api_key(request: Request) -> ApiKey:
    key: ApiKey = request.scope["key"]
    return key


async def _create_serializer(request: Request) -> Serializer:
    return Serializer(request.app.state.container.pictures, request.scope["key"])


async def _get_collection_name(
    request: Request, name: Annotated[str, Path(pattern=NAME_PATTERN, examples=["archive"])]
) -> str:
    if request.scope["key"].collections is not None:
        # The collection may have been deleted and created again while the body was being read.
        require_collection_access(await authenticate_request(request), name)
    return name


ApiKeyDep = Annotated[ApiKey, Depends(_get_api_key)]
SerializerDep = Annotated[Serializer, Depends(_create_serializer)]
CollectionNameDep = Annotated[str, Depends(_get_collection_name)]
