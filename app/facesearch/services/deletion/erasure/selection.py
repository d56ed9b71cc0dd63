"""Derives the classifiers, examples and photos that are affected by erasing a set of faces."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from facesearch.formats.names import compute_name_key
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.matching import CONFIDENT_MARGIN, PersonMatcher
from facesearch.store.db.database import Connection
from facesearch.store.repositories import classifiers, erasure_targets, examples, faces
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.faces import StoredFace


class ClassifierSelection(NamedTuple):
    names: dict[int, str]  # of the classifiers to delete, by id
    example_ids: list[int]  # the examples to delete, of any classifier
    positive_face_ids: set[int]  # the faces that are positive examples of those in `names`
    all_examples: list[Example]  # at least every uploaded one, and those of the selected faces


class ImageSplit(NamedTuple):
    solo_ids: list[int]  # photos that have only erased faces
    shared_ids: list[int]  # photos that have other faces too


def select_classifiers(
    connection: Connection,
    state: CollectionState,
    matcher: PersonMatcher,
    face_ids: Collection[int],
    labels: Collection[str],
    classifier_id: int | None,
) -> ClassifierSelection:
    """Select the person's classifiers, and the examples of any classifier that show the person.

    A classifier is the person's if it is `classifier_id`, if its name is in `labels`, or if most
    of its positive examples show the person.
    """
    collection_id = state.collection.id
    named = classifiers.list_names_by_key(connection, collection_id, map(compute_name_key, labels))
    named_ids = {row_id for _, _, row_id in named} | ({classifier_id} if classifier_id else set())
    # No other classifier can be affected, and a collection may have a million examples.
    candidate_ids = named_ids.union(
        classifiers.list_classifier_ids_using_faces(connection, list(face_ids)),
        erasure_targets.list_ids_with_uploaded_examples(connection, collection_id),
    )
    rows = classifiers.get_classifiers(connection, candidate_ids)
    examples_by_id = examples.list_examples_by_classifier(
        connection, [row.id for row in rows], state.generation
    )
    all_examples = [example for row in rows for example in examples_by_id[row.id]]
    matching_ids = {example.id for example in all_examples if example.face_id in face_ids}
    if uploaded := [example for example in all_examples if example.face_id is None]:
        margins = matcher.compute_margins(np.stack([example.features for example in uploaded]))
        matching_ids |= {
            uploaded[index].id for index in np.flatnonzero(margins >= CONFIDENT_MARGIN).tolist()
        }
    names, positive_face_ids = {}, set()
    for classifier in rows:
        positives = [example for example in examples_by_id[classifier.id] if example.positive]
        is_majority = 2 * sum(example.id in matching_ids for example in positives) > len(positives)
        if is_majority or classifier.id in named_ids:
            names[classifier.id] = classifier.name
            matching_ids |= {example.id for example in positives}
            positive_face_ids |= {example.face_id for example in positives if example.face_id}
    return ClassifierSelection(names, sorted(matching_ids), positive_face_ids, all_examples)


def split_images(connection: Connection, erased_faces: Iterable[StoredFace]) -> ImageSplit:
    image_id_by_face = {face.id: face.image_id for face in erased_faces if face.image_id}
    faces_by_image = faces.list_faces_by_image(connection, image_id_by_face.values())
    split = ImageSplit([], [])
    for image_id, image_faces in sorted(faces_by_image.items()):
        is_shared = any(face.id not in image_id_by_face for face in image_faces)
        (split.shared_ids if is_shared else split.solo_ids).append(image_id)
    return split
