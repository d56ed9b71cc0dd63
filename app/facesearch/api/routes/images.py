"""Routes that upload, read, update and delete photos."""

from typing import Annotated

from fastapi import Response

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, SerializerDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.fields import Multipart, PathId
from facesearch.api.requests.image_listing import BulkDeletion, ImageQueryDep
from facesearch.api.requests.photos import Corrections, Digests, PhotosForm
from facesearch.api.routes.pictures import IMAGE_RESPONSE_OPTIONS, build_image_response
from facesearch.api.serializers import to_json_response
from facesearch.services.deletion.bulk_delete import BulkDeletionService
from facesearch.services.deletion.delete import DeletionService
from facesearch.services.photos.ingest import IngestService
from facesearch.services.photos.service import PhotoService

router = create_guarded_router(f"{COLLECTION_PATH}/images", "images")

DeletionServiceDep = Annotated[DeletionService, inject(lambda container: container.deletion)]
IngestServiceDep = Annotated[IngestService, inject(lambda container: container.ingest)]
PhotoServiceDep = Annotated[PhotoService, inject(lambda container: container.photos)]


@router.post("", openapi_extra=declare_route_policy("write", "upload"))
def add_images(
    ingest: IngestServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    form: Annotated[PhotosForm, Multipart],
) -> replies.Uploaded:
    """Index every face in each photo. The request fails only if every file is rejected.

    A `duplicate` has the bytes of a stored photo, which gains only the attributes that it lacks. An
    `erased` file is not stored, because it was erased or shows only a blocked person.
    """
    results = ingest.add_photos(collection_name, form.to_photo_batch())
    images = [serializer.serialize_ingest_result(result) for result in results]
    error = results[0].error
    if error and all(result.status == "rejected" for result in results):
        detail = f"{results[0].filename}: {error.detail}"
        raise type(error)(error.code, detail, images=[image.model_dump() for image in images])
    return replies.Uploaded(images=images)


@router.get("", response_model=replies.Images, openapi_extra=declare_route_policy("search"))
def list_images(
    photos: PhotoServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    query: ImageQueryDep,
) -> Response:
    """List the photos that meet all of `person`, `filter` and `q`.

    In `filter`, a photo has a `label` if any of its faces has it. Sorting by `taken_at` puts
    undated photos last in both directions.
    """
    page = photos.list_images(collection_name, query)
    images = [serializer.get_image_fields(image, faces) for image, faces in page.photos]
    return to_json_response(
        {"next_cursor": page.next_cursor, "images": images, "total": page.total}
    )


@router.post("/delete", openapi_extra=declare_route_policy("write"))
def delete_images(
    deletion: Annotated[BulkDeletionService, inject(lambda container: container.bulk_deletion)],
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    body: BulkDeletion,
) -> replies.DeletedImages:
    """Permanently delete the photos that match `filter`, with their faces.

    A filter that would match every photo by mistake, such as an empty one, gets 422 `bad_filter`.
    Each 500 photos are one transaction, so repeat a request that was interrupted.
    """
    deleted = deletion.delete_images(collection_name, key, body.filter, body.dry_run)
    return replies.DeletedImages(
        dry_run=body.dry_run, image_count=len(deleted.image_ids), **deleted._asdict()
    )


@router.post("/lookup", openapi_extra=declare_route_policy("search"))
def look_up_images(
    photos: PhotoServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    body: Digests,
) -> replies.Uploaded:
    """Return the photos with these SHA-256 digests, so that a client can skip uploading them."""
    matches = photos.find_images_by_digest(collection_name, body.sha256)
    images = [serializer.serialize_image(image, faces) for image, faces in matches]
    return replies.Uploaded(images=images)


@router.get("/{image_id}", openapi_extra=declare_route_policy("search"))
def get_image(
    photos: PhotoServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    image_id: PathId,
) -> replies.Image:
    return serializer.serialize_image(*photos.get_image(collection_name, image_id))


@router.patch("/{image_id}", openapi_extra=declare_route_policy("write"))
def update_image(
    photos: PhotoServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    image_id: PathId,
    body: Corrections,
) -> replies.Image:
    """Replace the value of each field in the request. A null clears the field.

    In a group photo, `label` goes to the face that matches the person, or is reported in
    `not_applied`. A null `label` clears that of the main face.
    """
    attributes = body.model_dump(exclude_unset=True)
    photo, not_applied = photos.update_image(collection_name, image_id, attributes)
    return serializer.serialize_image(*photo).model_copy(update={"not_applied": not_applied})


@router.delete("/{image_id}", status_code=204, openapi_extra=declare_route_policy("write"))
def delete_image(
    deletion: DeletionServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    image_id: PathId,
) -> None:
    """Permanently delete the photo and its faces, and refit the classifiers that used them."""
    deletion.delete_image(collection_name, key, image_id)


@router.get(
    "/{image_id}/file", openapi_extra=declare_route_policy("search"), **IMAGE_RESPONSE_OPTIONS
)
def get_image_file(
    photos: PhotoServiceDep, key: ApiKeyDep, collection_name: CollectionNameDep, image_id: PathId
) -> Response:
    """Return the file as it was uploaded, unless an erasure has redacted it."""
    return build_image_response(photos.get_image_file(collection_name, key, image_id))
