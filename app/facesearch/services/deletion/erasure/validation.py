"""Checks that an erasure plan can still be executed exactly as it was reviewed."""

from facesearch.errors import ConflictError
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.plan import Plan, StalePlanError, require_stored_plan
from facesearch.services.deletion.erasure.selection import select_classifiers, split_images
from facesearch.store.db.database import Connection
from facesearch.store.repositories import erasure_targets, faces, jobs


def require_executable_plan(
    connection: Connection, state: CollectionState, plan: Plan, plan_id: str | None
) -> None:
    if job_id := jobs.find_unfinished_import(connection, state.collection.id):
        detail = (
            f"Job {job_id} is importing an archive, which may show the person too. "
            "Wait for it or cancel it, then erase."
        )
        raise ConflictError("import_running", detail)
    if plan_id is not None:
        require_stored_plan(connection, state.collection.id, plan_id)
    require_current_plan(connection, state, plan)


def require_current_plan(connection: Connection, state: CollectionState, plan: Plan) -> None:
    """Raise StalePlanError if a change since planning affects the person. Others are ignored."""
    contents, collection_id = plan.contents, state.collection.id
    if contents.encoding_id != state.generation.encoding_id:
        raise StalePlanError("the collection was re-encoded")
    planned_faces = faces.get_faces_by_id(connection, contents.face_ids)
    if missing_ids := set(contents.face_ids) - planned_faces.keys():
        raise StalePlanError(f"face {min(missing_ids)} of the plan was deleted")
    for face in planned_faces.values():
        if face.label not in (None, contents.face_labels.get(face.id), *contents.names):
            raise StalePlanError(f"face {face.id} of the plan was given another label")
    reviewed_ids = {*contents.face_ids, *contents.rejected_face_ids}
    labelled = erasure_targets.find_labelled_faces(connection, collection_id, contents.names)
    if new_ids := labelled.keys() - reviewed_ids:
        raise StalePlanError(f"face {min(new_ids)} now has the person's label")
    new_batches = erasure_targets.iter_features_after(
        connection, collection_id, state.generation, contents.last_face_id
    )
    if sum(int((plan.matcher.compute_margins(batch) >= 0).sum()) for batch in new_batches):
        raise StalePlanError("a face that matches the person was added")
    if split_images(connection, planned_faces.values()).shared_ids != contents.shared_image_ids:
        raise StalePlanError("the other faces of a shared photo were deleted")
    selection = select_classifiers(
        connection,
        state,
        plan.matcher,
        planned_faces,
        contents.labels,
        contents.named_classifier_id,
    )
    if (
        sorted(selection.names) != contents.classifier_ids
        or selection.example_ids != contents.example_ids
        or selection.positive_face_ids - reviewed_ids
    ):
        raise StalePlanError("the person's classifiers or examples changed")
