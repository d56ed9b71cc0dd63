"""Routes that group unlabelled faces by person, list the groups, and name one."""

from functools import partial
from typing import Annotated

from facesearch.api import replies
from facesearch.api.dependencies import CollectionNameDep, SerializerDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.fields import PathId
from facesearch.api.requests.pagination import Pagination
from facesearch.api.requests.people import Name
from facesearch.api.serializers import serialize_job
from facesearch.services.people.grouping import GroupingService

GroupingServiceDep = Annotated[GroupingService, inject(lambda container: container.grouping)]

router = create_guarded_router(COLLECTION_PATH, "groups")


@router.post("/groupings", status_code=202, openapi_extra=declare_route_policy("write"))
def group_faces(grouping: GroupingServiceDep, collection_name: CollectionNameDep) -> replies.Job:
    """Starts a job that groups the unlabelled faces. Its groups replace the existing ones.

    The `result` has `group_count` and `grouped_faces` for unknown people, `known_group_count`, and
    `lone_faces`.
    """
    return serialize_job(grouping.submit_grouping(collection_name))


@router.get("/groups", openapi_extra=declare_route_policy("search"))
def list_groups(
    grouping: GroupingServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    pagination: Pagination,
    known: bool = False,
) -> replies.Groups:
    """Lists the groups, largest first. A face that resembles no other is in no group.

    The groups that match a known person are left out. `known=true` lists only those.
    """
    previews, cursor = pagination.fetch_page(
        partial(grouping.list_groups, collection_name, known), lambda preview: preview.group.id
    )
    groups = [
        replies.Group(
            id=group.id,
            size=len(group.face_ids),
            face_ids=group.face_ids,
            faces=[serializer.serialize_face(face) for face in faces],
            classifier_id=group.classifier_id,
            name=group.name,
        )
        for group, faces in previews
    ]
    return replies.Groups(groups=groups, next_cursor=cursor)


@router.post(
    "/groups/{group_id}/classifier", status_code=201, openapi_extra=declare_route_policy("write")
)
def name_group(
    grouping: GroupingServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    group_id: PathId,
    body: Name,
) -> replies.Classifier:
    """Labels the group's faces with `name`, a new or an existing person, and deletes the group.

    Excluded faces, and faces that the person has rejected, stay unlabelled.
    """
    person = grouping.name_group(collection_name, group_id, body.name, body.exclude_face_ids)
    return serializer.serialize_classifier(person)
