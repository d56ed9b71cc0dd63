"""Routes that read, label and delete faces."""

from functools import partial
from typing import Annotated

from fastapi import Query, Response

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, SerializerDep
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.fields import Id, PathId
from facesearch.api.requests.pagination import Pagination
from facesearch.api.requests.photos import Label
from facesearch.api.routes.images import DeletionServiceDep, PhotoServiceDep
from facesearch.api.routes.pictures import IMAGE_RESPONSE_OPTIONS, build_image_response
from facesearch.formats.attributes import Text

router = create_guarded_router(f"{COLLECTION_PATH}/faces", "faces")


@router.get("", openapi_extra=declare_route_policy("search"))
def list_faces(
    photos: PhotoServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    pagination: Pagination,
    label: Text | None = None,
    suggested: Annotated[
        Id | None, Query(description="A classifier id: only the faces suggested to that person.")
    ] = None,
) -> replies.Faces:
    """List the faces, optionally only those with `label` or those `suggested` to a person."""
    page, next_cursor = pagination.fetch_page(
        partial(photos.list_faces, collection_name, label, suggested), lambda face: face.id
    )
    faces = [serializer.serialize_face(face) for face in page]
    return replies.Faces(faces=faces, next_cursor=next_cursor)


@router.get("/{face_id}", openapi_extra=declare_route_policy("search"))
def get_face(
    photos: PhotoServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    face_id: PathId,
) -> replies.Face:
    return serializer.serialize_face(photos.get_face(collection_name, face_id))


@router.patch("/{face_id}", openapi_extra=declare_route_policy("write"))
def label_face(
    photos: PhotoServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    face_id: PathId,
    body: Label,
) -> replies.Face:
    """Move the face to the person named `label`, even if they rejected it. Null clears the label.

    A person who was enrolled by a label and has no `external_id` is deleted with their last
    example.
    """
    return serializer.serialize_face(photos.label_face(collection_name, face_id, body.label))


@router.delete("/{face_id}", status_code=204, openapi_extra=declare_route_policy("write"))
def delete_face(
    deletion: DeletionServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    face_id: PathId,
) -> None:
    """Delete the face's vector and thumbnail. To remove it from the photo too, use an erasure."""
    deletion.delete_face(collection_name, key, face_id)


@router.get(
    "/{face_id}/thumbnail", openapi_extra=declare_route_policy("search"), **IMAGE_RESPONSE_OPTIONS
)
def get_thumbnail(
    photos: PhotoServiceDep, collection_name: CollectionNameDep, face_id: PathId
) -> Response:
    return build_image_response(photos.get_thumbnail(collection_name, face_id))
