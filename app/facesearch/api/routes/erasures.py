"""Routes that erase a person, and list and lift erasures."""

from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, SerializerDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.erasures import ErasureForm
from facesearch.api.requests.fields import Multipart, PathId
from facesearch.api.requests.pagination import Pagination
from facesearch.errors import InvalidInputError
from facesearch.services.deletion.erasure.service import ErasureService

ErasureServiceDep = Annotated[ErasureService, inject(lambda container: container.erasures)]

router = create_guarded_router(f"{COLLECTION_PATH}/erasures", "stewardship")


async def _reject_blank_fields(request: Request) -> None:
    """Reject a blank field, such as an unset shell variable, which FastAPI treats as absent."""
    form = await request.form()
    for name in ("dry_run", "plan_id"):
        if "" in form.getlist(name):
            detail = f"`{name}` is blank. Send a value, or leave the field out."
            raise InvalidInputError("invalid_request", detail)


@router.post(
    "",
    openapi_extra=declare_route_policy("admin", "query"),
    dependencies=[Depends(_reject_blank_fields)],
)
def erase_person(
    erasures: ErasureServiceDep,
    serializer: SerializerDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    form: Annotated[ErasureForm, Multipart],
) -> replies.Erasure:
    """Deletes a person's faces, photos and classifiers, and redacts the photos that they share.

    Send the person with `dry_run=true`, review `faces` and `near_misses`, then send `plan_id`.
    `dry_run=true` with `plan_id` previews the adjusted plan. A plan keeps its `shared_photos` and
    `block_uploads` unless they are sent again.

    The response is 409 `stale_plan` if the plan can no longer be executed exactly, and 409
    `import_running` during an import. Neither changes anything. An upload that overlaps an erasure
    may get 409 `erased_during_upload`, and a vector that matches an upload block gets 409
    `blocked_person`.
    """
    result = erasures.erase_person(collection_name, key, form.to_request())
    return replies.Erasure(
        dry_run=bool(form.dry_run),
        plan_id=result.plan_id,
        expires_at=result.expires_at,
        erasure_id=result.erasure_id,
        shared_photos=result.shared_photos,
        block_uploads=result.block_uploads,
        face_ids=result.deletion.face_ids,
        image_ids=result.deletion.image_ids,
        original_image_ids=result.deletion.original_image_ids,
        redacted_image_ids=result.redacted_image_ids,
        classifier_ids=result.deletion.classifier_ids,
        example_ids=result.deletion.example_ids,
        names=result.names,
        faces=[serializer.serialize_face(face) for face in result.faces],
        near_misses=[serializer.serialize_face(face) for face in result.near_misses],
    )


@router.get("", openapi_extra=declare_route_policy("admin"))
def list_erasures(
    erasures: ErasureServiceDep, collection_name: CollectionNameDep, pagination: Pagination
) -> replies.ErasureRecords:
    """Lists the erasures that are in force, oldest first, with their upload blocks."""
    page, cursor = pagination.fetch_page(
        partial(erasures.list_erasures, collection_name), lambda erasure: erasure.id
    )
    records = [
        replies.ErasureRecord(**erasure._asdict(), block_uploads=erasure.blocked_names is not None)
        for erasure in page
    ]
    return replies.ErasureRecords(erasures=records, next_cursor=cursor)


@router.delete("/{erasure_id}", status_code=204, openapi_extra=declare_route_policy("admin"))
def lift_erasure(
    erasures: ErasureServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    erasure_id: PathId,
) -> None:
    """Accepts the erased files and the person again. It restores nothing."""
    erasures.lift_erasure(collection_name, key, erasure_id, block_only=False)


@router.delete("/{erasure_id}/block", status_code=204, openapi_extra=declare_route_policy("admin"))
def lift_upload_block(
    erasures: ErasureServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    erasure_id: PathId,
) -> None:
    """Deletes the person's features and accepts new photos of them. Erased files stay refused."""
    erasures.lift_erasure(collection_name, key, erasure_id, block_only=True)
