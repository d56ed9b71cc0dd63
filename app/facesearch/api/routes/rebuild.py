"""Routes that submit a job to change a collection's index, pool, pack, recipe or faces."""

from functools import partial
from typing import Annotated

from facesearch.api import replies
from facesearch.api.dependencies import CollectionNameDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.pagination import Pagination
from facesearch.api.requests.rebuild import (
    DetectionOptions,
    EncodingChoice,
    IndexChoice,
    PoolChoice,
)
from facesearch.api.serializers import serialize_job
from facesearch.services.rebuild.index_switch import IndexSwitchService
from facesearch.services.rebuild.pools import PoolService
from facesearch.services.rebuild.redetection import RedetectionService
from facesearch.services.rebuild.reencoding import ReencodingService

router = create_guarded_router(COLLECTION_PATH, "tuning")

IndexSwitchServiceDep = Annotated[
    IndexSwitchService, inject(lambda container: container.index_switch)
]
PoolServiceDep = Annotated[PoolService, inject(lambda container: container.pools)]
RedetectionServiceDep = Annotated[
    RedetectionService, inject(lambda container: container.redetection)
]
ReencodingServiceDep = Annotated[ReencodingService, inject(lambda container: container.reencoding)]


@router.put("/index", status_code=202, openapi_extra=declare_route_policy("admin"))
def choose_index(
    index_switch: IndexSwitchServiceDep, collection_name: CollectionNameDep, body: IndexChoice
) -> replies.Job:
    """Start a job that builds an index of another `kind`, and then switches to it."""
    index_options = body.model_dump(exclude_none=True)
    return serialize_job(index_switch.submit_index_switch(collection_name, index_options))


@router.post("/pools", status_code=202, openapi_extra=declare_route_policy("admin"))
def learn_pool(
    pools: PoolServiceDep, collection_name: CollectionNameDep, body: PoolChoice | None = None
) -> replies.Job:
    """Start a job that learns a pool from the labelled faces with JointBoost.

    It needs four people with two or more labelled faces each. The job compares a candidate with the
    current pool on a third of the people, and reports `current_map` and `candidate_map`. If the
    candidate is no worse, it learns from everyone, switches, and refits every person. Raw weights
    for the previous pool are then refused.
    """
    body = body or PoolChoice()
    return serialize_job(pools.submit_pool_learning(collection_name, body.stumps, body.force))


@router.get("/pools", openapi_extra=declare_route_policy("admin"))
def list_pools(
    pools: PoolServiceDep, collection_name: CollectionNameDep, pagination: Pagination
) -> replies.Pools:
    """List the pools that can be restored, oldest first."""
    page, cursor = pagination.fetch_page(
        partial(pools.list_pools, collection_name), lambda pool: pool.generation.id
    )
    summaries = [
        replies.PoolSummary(
            pool_id=generation.pool.id,
            stump_count=generation.pool.stump_count,
            learned=generation.learned,
            current=is_current,
            created_at=generation.created_at,
        )
        for generation, is_current in page
    ]
    return replies.Pools(pools=summaries, next_cursor=cursor)


@router.post(
    "/pools/{pool_id}/restore", status_code=202, openapi_extra=declare_route_policy("admin")
)
def restore_pool(
    pools: PoolServiceDep, collection_name: CollectionNameDep, pool_id: str
) -> replies.Job:
    """Start a job that switches back to the pool `pool_id`."""
    return serialize_job(pools.submit_pool_restore(collection_name, pool_id))


@router.post("/encodings", status_code=202, openapi_extra=declare_route_policy("admin"))
def encode_again(
    reencoding: ReencodingServiceDep, collection_name: CollectionNameDep, body: EncodingChoice
) -> replies.Job:
    """Start a job that fits the recipe, and re-encodes every face from its original photo.

    An omitted field keeps its current value. Ids, labels and classifiers are preserved, and learned
    pools are deleted. `pixels` and `fused` are fitted to up to 8,000 faces, and `fused` needs
    labels.

    The response is 409 `no_originals` if the collection has vectors, or photos that were added
    while `keep_originals` was false. Upload those `image_ids` again or delete them. A missing file
    fails the job with `blob_missing`. If an erasure deleted a shared photo's file, its other faces
    are encoded from their thumbnails, and `thumbnail_face_count` counts them.
    """
    return serialize_job(reencoding.submit_reencoding(collection_name, body.pack, body.recipe))


@router.post("/detections", status_code=202, openapi_extra=declare_route_policy("admin"))
def redetect_faces(
    redetection: RedetectionServiceDep,
    collection_name: CollectionNameDep,
    body: DetectionOptions | None = None,
) -> replies.Job:
    """Start a job that detects faces again in the originals, and adds those that are missing.

    Stored faces do not change. The `result` has `added_face_count`, `changed_image_count` and
    `skipped`, which lists photos by reason: `deleted_faces` (a deleted face must not return),
    `blocked_person` (a missed face matches an upload block, and the original still shows it),
    `no_original` and `unreadable`.

    A missed face may show a person who was erased without an upload block. After such an erasure,
    the response is 409 `unblocked_erasures` unless `ignore_erasures` is true.
    """
    body = body or DetectionOptions()
    return serialize_job(redetection.submit_redetection(collection_name, body.ignore_erasures))
