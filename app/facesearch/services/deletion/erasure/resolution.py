"""Applies a request's adjustments to a plan, which gives the exact rows and files to erase."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from facesearch.errors import InvalidInputError
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.delete import DeletionPlan
from facesearch.services.deletion.erasure.plan import (
    Plan,
    PlanContents,
    SharedPhotos,
    StalePlanError,
)
from facesearch.services.deletion.erasure.selection import select_classifiers, split_images
from facesearch.services.people.training import ExampleInput
from facesearch.services.photos.service import get_face_in_collection
from facesearch.store.db.database import Connection
from facesearch.store.repositories import faces
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.faces import StoredFace


@dataclass(frozen=True)
class ErasureRequest:
    """Either `plan_id` and its adjustments, or the person: `example_input` and `classifier_id`."""

    dry_run: bool
    example_input: ExampleInput
    classifier_id: int | None = None
    plan_id: str | None = None
    include_face_ids: Sequence[int] = ()
    exclude_face_ids: Sequence[int] = ()
    shared_photos: SharedPhotos | None = None  # None takes the plan's value
    block_uploads: bool | None = None  # likewise


@dataclass(frozen=True)
class ErasureResult:
    """What an erasure deleted or, after a dry run, what it would delete."""

    deletion: DeletionPlan
    redacted_image_ids: list[int]
    names: list[str]  # removed from the text of shared photos
    shared_photos: SharedPhotos
    block_uploads: bool
    faces: list[StoredFace]
    remaining_examples: list[Example]  # their crops may show part of an erased face
    near_misses: list[StoredFace] = field(default_factory=list)
    plan_id: str | None = None
    expires_at: datetime | None = None
    erasure_id: int | None = None


def resolve_plan(
    connection: Connection, state: CollectionState, plan: Plan, request: ErasureRequest
) -> ErasureResult:
    contents = plan.contents
    erased_faces = _select_faces(connection, state, contents, request)
    # A label whose faces were all excluded belongs to another person.
    labels = set(contents.labels).intersection(map(contents.face_labels.get, erased_faces))
    selection = select_classifiers(
        connection, state, plan.matcher, erased_faces, labels, contents.named_classifier_id
    )
    # An adjustment can spare a reviewed classifier, but never add one that was not reviewed.
    classifier_ids = sorted(selection.names.keys() & contents.classifier_ids)
    example_ids = set(selection.example_ids).intersection(contents.example_ids)
    example_ids |= {
        example.id for example in selection.all_examples if example.face_id in erased_faces
    }
    solo_ids, shared_ids = split_images(connection, erased_faces.values())
    shared_photos = request.shared_photos or contents.shared_photos
    ids_with_file = {
        face.image_id for face in erased_faces.values() if face.original_key or face.preview_key
    }
    redacted_ids = [image_id for image_id in shared_ids if image_id in ids_with_file]
    return ErasureResult(
        DeletionPlan(list(erased_faces), solo_ids, shared_ids, classifier_ids, sorted(example_ids)),
        redacted_image_ids=redacted_ids if shared_photos == "redact" else [],
        names=sorted(labels | {selection.names[classifier_id] for classifier_id in classifier_ids}),
        shared_photos=shared_photos,
        block_uploads=(
            contents.block_uploads if request.block_uploads is None else request.block_uploads
        ),
        faces=list(erased_faces.values()),
        remaining_examples=[
            example for example in selection.all_examples if example.id not in example_ids
        ],
    )


def list_near_misses(
    connection: Connection, plan: Plan, request: ErasureRequest
) -> list[StoredFace]:
    """Return the plan's near misses that still exist and that `request` does not include."""
    included_ids = set(request.include_face_ids)
    face_ids = [face_id for face_id in plan.contents.near_miss_ids if face_id not in included_ids]
    faces_by_id = faces.get_faces_by_id(connection, face_ids)
    return [faces_by_id[face_id] for face_id in face_ids if face_id in faces_by_id]


def _select_faces(
    connection: Connection, state: CollectionState, contents: PlanContents, request: ErasureRequest
) -> dict[int, StoredFace]:
    """Return the plan's faces by id, with the included faces and without the excluded ones."""
    excluded_ids = set(request.exclude_face_ids)
    if conflicting_ids := excluded_ids.intersection(request.include_face_ids):
        detail = (
            f"Face {min(conflicting_ids)} is in both `include_face_ids` and `exclude_face_ids`. "
            "Remove it from one of them."
        )
        raise InvalidInputError("invalid_request", detail)
    if unknown_ids := excluded_ids.difference(contents.face_ids, contents.near_miss_ids):
        detail = f"`exclude_face_ids` has face {min(unknown_ids)}, which is not in the plan."
        raise InvalidInputError("invalid_request", detail)
    faces_by_id = faces.get_faces_by_id(connection, [*contents.face_ids, *request.include_face_ids])
    erased_faces = {
        face_id: faces_by_id[face_id]
        for face_id in contents.face_ids
        if face_id in faces_by_id and face_id not in excluded_ids
    }
    for face_id in request.include_face_ids:
        if face_id in contents.near_miss_ids and face_id not in faces_by_id:
            raise StalePlanError(f"near miss {face_id} was deleted")
        erased_faces[face_id] = get_face_in_collection(connection, state, face_id)
    return erased_faces
