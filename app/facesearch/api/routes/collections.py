"""Routes that create, read, configure and delete collections."""

from functools import partial
from typing import Annotated

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, inject
from facesearch.api.middleware.access import create_guarded_router, declare_route_policy
from facesearch.api.requests.collections import CollectionSettings, NewCollection
from facesearch.api.requests.pagination import Pagination
from facesearch.api.serializers import serialize_collection
from facesearch.services.access.permissions import require_collection_access
from facesearch.services.collections.service import CollectionService
from facesearch.services.deletion.delete import DeletionService

router = create_guarded_router("/v1/collections", "collections")

CollectionServiceDep = Annotated[CollectionService, inject(lambda container: container.collections)]
DeletionServiceDep = Annotated[DeletionService, inject(lambda container: container.deletion)]


@router.post("", status_code=201, openapi_extra=declare_route_policy("admin"))
def create_collection(
    collections: CollectionServiceDep, key: ApiKeyDep, body: NewCollection
) -> replies.Collection:
    require_collection_access(key, body.name)  # The middleware checks only a name in the path.
    summary = collections.create_collection(
        body.name,
        body.recipe or "deep",
        body.dimension,
        body.keep_originals,
        body.retention_days,
        body.expires_at,
        keep_previews=body.keep_previews,
    )
    return serialize_collection(summary)


@router.get("", openapi_extra=declare_route_policy("search"))
def list_collections(
    collections: CollectionServiceDep, key: ApiKeyDep, pagination: Pagination
) -> replies.Collections:
    """List the collections that the key can access."""
    summaries, cursor = pagination.fetch_page(
        partial(collections.list_collections, key), lambda summary: summary.collection.id
    )
    return replies.Collections(
        collections=[serialize_collection(summary) for summary in summaries], next_cursor=cursor
    )


@router.get("/{name}", openapi_extra=declare_route_policy("search"))
def get_collection(
    collections: CollectionServiceDep, collection_name: CollectionNameDep
) -> replies.Collection:
    return serialize_collection(collections.get_collection(collection_name))


@router.patch("/{name}", openapi_extra=declare_route_policy("admin"))
def update_collection(
    collections: CollectionServiceDep, collection_name: CollectionNameDep, body: CollectionSettings
) -> replies.Collection:
    """Change the fields that are present in the body."""
    values = body.model_dump(exclude_unset=True)
    return serialize_collection(collections.update_collection(collection_name, values))


@router.delete("/{name}", status_code=204, openapi_extra=declare_route_policy("admin"))
def delete_collection(
    deletion: DeletionServiceDep, key: ApiKeyDep, collection_name: CollectionNameDep
) -> None:
    """Permanently delete its photos, faces and classifiers, and remove it from limited keys."""
    deletion.delete_collection(collection_name, key)


@router.get("/{name}/pool", openapi_extra=declare_route_policy("search"))
def get_pool(collections: CollectionServiceDep, collection_name: CollectionNameDep) -> replies.Pool:
    """Return the weak classifiers, in the same order as a classifier's `weights`."""
    pool = collections.get_collection(collection_name).generation.pool
    stumps = zip(pool.stump_axes.tolist(), pool.thresholds.tolist(), strict=True)
    return replies.Pool(
        pool_id=pool.id,
        centre=pool.basis.centre.tolist(),
        projection=pool.basis.projection.tolist(),
        stumps=[replies.Stump(axis=axis, threshold=threshold) for axis, threshold in stumps],
    )
