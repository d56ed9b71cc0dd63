"""Prints the plan of an erasure for review."""

from facesearch.api.replies import Erasure, Face
from facesearch.cli.terminal import print_escaped, print_list, print_table, track_progress
from facesearch.client import Collection


def print_plan(collection: Collection, plan: Erasure, err: bool) -> None:
    """Print to standard error if `err` is set."""
    image_ids = {face.image_id for face in (*plan.faces, *plan.near_misses) if face.image_id}
    with track_progress(sorted(image_ids)) as tracked_ids:
        filenames: dict[int | None, str] = {
            image_id: collection.images.get(image_id).filename for image_id in tracked_ids
        }
    effects: dict[int | None, str] = {
        **dict.fromkeys(plan.image_ids, "deleted"),
        **dict.fromkeys(plan.original_image_ids, "file deleted"),
        **dict.fromkeys(plan.redacted_image_ids, "redacted"),
    }

    def describe_face(face: Face) -> tuple[object, ...]:
        return face.id, face.label or "-", filenames.get(face.image_id, "-")

    if plan.faces:
        print_escaped("Faces to erase, least certain last:", err=err)
        rows = [(effects.get(face.image_id, "-"), *describe_face(face)) for face in plan.faces]
        print_table(("photo", "face", "label", "file"), rows, err=err)
    if plan.near_misses:
        print_escaped("Similar faces that stay, unless passed with --include-face:", err=err)
        print_table(("face", "label", "file"), list(map(describe_face, plan.near_misses)), err=err)
    names = [collection.classifiers.get(person_id).name for person_id in plan.classifier_ids]
    print_list("People to delete", names, err=err)
    print_escaped(f"The plan covers only the collection {collection.name}.", err=err)
    print_escaped(format_totals(plan), err=err)


def format_totals(erasure: Erasure) -> str:
    fileless_count = len(erasure.original_image_ids) - len(erasure.redacted_image_ids)
    return (
        f"Faces: {len(erasure.face_ids):,}. Photos deleted: {len(erasure.image_ids):,}. "
        f"Shared photos redacted: {len(erasure.redacted_image_ids):,}, or left without a file: "
        f"{fileless_count:,}. Later uploads: {'blocked' if erasure.block_uploads else 'allowed'}."
    )
