"""Builds the plan of an erasure from examples of the person."""

from collections import Counter
from collections.abc import Iterable, Sequence

from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.matching import (
    CONFIDENT_MARGIN,
    NEAR_MISS_MARGIN,
    WEAK_MATCH_MARGIN,
    match_person,
)
from facesearch.services.deletion.erasure.plan import Plan, PlanContents
from facesearch.services.deletion.erasure.selection import select_classifiers, split_images
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import erasure_targets, faces
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.faces import StoredFace

_MAX_NON_MATCH_NEAR_MISSES = 50


def build_plan(
    database: Database,
    state: CollectionState,
    examples: Sequence[Example],
    classifier_id: int | None,
) -> Plan:
    """Select every face that matches `examples`, has the person's label or trains their model."""
    collection_id = state.collection.id
    # Ids commit in order, so every face that the scan misses has a higher id.
    last_face_id = state.index.get_last_id()
    matcher, candidate_ids, candidate_margins = match_person(state, examples)
    named_ids = {example.face_id for example in examples if example.face_id and example.positive}
    rejected_ids = {example.face_id for example in examples if example.face_id} - named_ids
    margins = {
        face_id: margin
        for face_id, margin in zip(candidate_ids.tolist(), candidate_margins.tolist(), strict=True)
        if margin >= NEAR_MISS_MARGIN and face_id not in rejected_ids and face_id <= last_face_id
    }
    confident_ids = named_ids | {
        face_id for face_id, margin in margins.items() if margin >= CONFIDENT_MARGIN
    }
    with database.connect() as connection:
        candidates = faces.get_faces_by_id(connection, [*margins, *named_ids]).values()
        confident_faces = [face for face in candidates if face.id in confident_ids]
        labels, doubtful_ids = _infer_labels(connection, collection_id, confident_faces, named_ids)
        # A borderline match counts only beside a confident one, because an absent person often
        # has a borderline look-alike. It never overrides a label.
        borderline_ids = {
            face.id for face in candidates if not face.label and margins.get(face.id, -1) >= 0
        }
        face_ids = confident_ids | borderline_ids if confident_ids else set()
        # Faces select classifiers, whose names and examples select more faces, until stable.
        while True:
            selection = select_classifiers(
                connection, state, matcher, face_ids, labels, classifier_id
            )
            names = labels | set(selection.names.values())
            labelled = erasure_targets.find_labelled_faces(connection, collection_id, names)
            added_ids = (selection.positive_face_ids | labelled.keys()) - rejected_ids - face_ids
            if not added_ids:
                break
            face_ids |= added_ids
        erased_faces = faces.get_faces_by_id(connection, list(face_ids))
        shared_image_ids = split_images(connection, erased_faces.values()).shared_ids
    near_miss_ids = (margins.keys() | doubtful_ids) - face_ids - rejected_ids
    match_count = sum(margins.get(face_id, -1) >= WEAK_MATCH_MARGIN for face_id in near_miss_ids)
    near_miss_count = match_count + _MAX_NON_MATCH_NEAR_MISSES
    contents = PlanContents(
        face_ids=_sort_by_margin(erased_faces, margins),
        near_miss_ids=_sort_by_margin(near_miss_ids, margins)[:near_miss_count],
        rejected_face_ids=sorted(rejected_ids),
        face_labels={face.id: face.label for face in erased_faces.values() if face.label},
        shared_image_ids=shared_image_ids,
        named_classifier_id=classifier_id,
        classifier_ids=sorted(selection.names),
        example_ids=selection.example_ids,
        labels=sorted(labels),
        names=sorted(names),
        encoding_id=state.generation.encoding_id,
        last_face_id=last_face_id,
    )
    return Plan(contents, matcher)


def _infer_labels(
    connection: Connection,
    collection_id: int,
    confident_faces: Sequence[StoredFace],
    named_ids: set[int],
) -> tuple[set[str], set[int]]:
    """Return the person's labels, and the ids of the faces whose label may be the person's.

    One mislabelled face must not erase everyone with that label. So a label counts if it is on a
    named face or on most of the confident matches, or if half of its faces are confident matches.
    """
    match_counts = Counter(face.label for face in confident_faces if face.label)
    label_by_face = erasure_targets.find_labelled_faces(connection, collection_id, match_counts)
    total_counts = Counter(label_by_face.values())
    labels = {label_by_face[face_id] for face_id in named_ids & label_by_face.keys()}
    labels |= {
        label
        for label, count in match_counts.items()
        if 2 * count > len(confident_faces) or 2 * count >= total_counts[label]
    }
    return labels, {face_id for face_id, label in label_by_face.items() if label not in labels}


def _sort_by_margin(face_ids: Iterable[int], margins: dict[int, float]) -> list[int]:
    """Sort by descending margin. Faces that were selected without matching come last."""
    return sorted(face_ids, key=lambda face_id: (-margins.get(face_id, NEAR_MISS_MARGIN), face_id))
