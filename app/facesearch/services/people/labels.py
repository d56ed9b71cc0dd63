"""Keeps labels and people consistent. Every label is written through this module.

A face's label is the exact name of a classifier, of which the face is a positive example.
Each function runs in the caller's transaction, which holds the collection's row lock. Ids are
allocated for faces, classifiers and examples in that order, so that writers cannot deadlock.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from facesearch.formats.names import compute_name_key
from facesearch.store.db.database import Connection
from facesearch.store.repositories import classifiers, deferred_labels, examples, faces, labels
from facesearch.store.repositories.classifiers import StoredClassifier
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.faces import NewFace


class _ResolvedLabels(NamedTuple):
    name_by_label: dict[str, str]  # the person's spelling of each label
    id_by_name: dict[str, int]  # the people who exist
    new_name_by_key: dict[str, str]  # the people to enroll


def find_person(connection: Connection, collection_id: int, name: str) -> StoredClassifier | None:
    return classifiers.find_classifier_by_key(connection, collection_id, compute_name_key(name))


def resolve_names(
    connection: Connection, collection_id: int, names: Iterable[str]
) -> dict[str, str]:
    """Map each of `names` to the spelling that labels have, for a query on the label."""
    return _resolve_labels(connection, collection_id, names).name_by_label


def insert_faces(connection: Connection, collection_id: int, new_faces: Sequence[NewFace]) -> range:
    """Insert `new_faces`, and add each labelled one to its person, who is enrolled if necessary."""
    new_labels = [face.label for face in new_faces if face.label is not None]
    if not new_labels:
        return faces.insert_faces(connection, collection_id, new_faces)
    resolved = _resolve_labels(connection, collection_id, new_labels)
    respellings = {label: name for label, name in resolved.name_by_label.items() if label != name}
    new_faces = [
        face._replace(label=respellings[face.label]) if face.label in respellings else face
        for face in new_faces
    ]
    face_ids = faces.insert_faces(connection, collection_id, new_faces)
    name_by_face = {
        face_id: face.label
        for face_id, face in zip(face_ids, new_faces, strict=True)
        if face.label is not None
    }
    # The faces' photos are new, so adding to the stored counts is exact. A vector counts as one.
    photo_counts = Counter(face.label for face in new_faces if face.image_id is None)
    photos = {(face.label, face.image_id) for face in new_faces if face.image_id is not None}
    photo_counts.update(label for label, _ in photos)
    increments = {row_id: photo_counts[name] for name, row_id in resolved.id_by_name.items()}
    _add_confirmed_faces(connection, collection_id, resolved, name_by_face, photo_counts)
    classifiers.increment_photo_counts(connection, increments)
    classifiers.invalidate_weights(connection, collection_id, list(increments))
    return face_ids


def set_labels(
    connection: Connection,
    collection_id: int,
    label_by_face: Mapping[int, str | None],
    override_rejections: bool = True,
) -> dict[int, str | None]:
    """Move existing faces to the people whom their new labels name. Return the stored labels.

    None clears a label. Without `override_rejections`, a face that was rejected from the person
    keeps its current label.
    """
    # Setting a provisional label again confirms it.
    deferred_labels.release_faces_by_id(connection, label_by_face)
    stored_labels = {
        face.id: face.label
        for face in faces.get_faces_by_id(connection, list(label_by_face)).values()
    }
    new_labels = [label for label in label_by_face.values() if label is not None]
    resolved = _resolve_labels(connection, collection_id, new_labels)
    face_examples = {
        (example.face_id, example.name): example
        for example in labels.list_face_examples(connection, label_by_face)
    }
    obsolete_example_ids, unconfirmed_faces = [], {}
    face_ids_by_name: dict[str | None, list[int]] = defaultdict(list)
    for face_id, label in label_by_face.items():
        old_name = stored_labels[face_id]
        name = None if label is None else resolved.name_by_label[label]
        if name is not None:
            example = face_examples.get((face_id, name))
            if example and not example.positive:
                if not override_rejections:
                    continue
                obsolete_example_ids.append(example.id)
            if not example or not example.positive:
                unconfirmed_faces[face_id] = name
        if name != old_name:
            old_example = None if old_name is None else face_examples.get((face_id, old_name))
            if old_example and old_example.positive:
                obsolete_example_ids.append(old_example.id)
            face_ids_by_name[name].append(face_id)
            stored_labels[face_id] = name
    for name, face_ids in face_ids_by_name.items():
        labels.write_label(connection, collection_id, face_ids, name)
    changed_ids = set(examples.delete_examples(connection, obsolete_example_ids))
    if unconfirmed_faces:
        changed_ids |= _add_confirmed_faces(
            connection, collection_id, resolved, unconfirmed_faces, Counter()
        )
    classifiers.invalidate_weights(connection, collection_id, list(changed_ids))
    classifiers.recount_photos(connection, changed_ids)
    classifiers.delete_empty_label_classifiers(connection, collection_id, changed_ids)
    return stored_labels


def apply_feedback_labels(
    connection: Connection, classifier: StoredClassifier, new_examples: Sequence[Example]
) -> None:
    """Label the confirmed faces that have no label, and clear this name from the rejected ones."""
    collection_id, name = classifier.collection_id, classifier.name
    for positive, old_label, new_label in ((True, None, name), (False, name, None)):
        face_ids = [
            example.face_id
            for example in new_examples
            if example.face_id and example.positive == positive
        ]
        if face_ids and positive:
            deferred_labels.release_faces_by_id(connection, face_ids)
        if face_ids:
            labels.replace_label(connection, collection_id, old_label, new_label, face_ids)


def _resolve_labels(
    connection: Connection, collection_id: int, label_values: Iterable[str]
) -> _ResolvedLabels:
    """Look up the people of `label_values`. The first spelling of an unknown one is its name."""
    key_by_label = {label: compute_name_key(label) for label in dict.fromkeys(label_values)}
    rows = classifiers.list_names_by_key(connection, collection_id, set(key_by_label.values()))
    name_by_key = {key: name for key, name, _ in rows}
    resolved = _ResolvedLabels({}, {name: row_id for _, name, row_id in rows}, {})
    for label, key in key_by_label.items():
        if key not in name_by_key:
            name_by_key[key] = resolved.new_name_by_key[key] = label
        resolved.name_by_label[label] = name_by_key[key]
    return resolved


def _add_confirmed_faces(
    connection: Connection,
    collection_id: int,
    resolved: _ResolvedLabels,
    name_by_face: dict[int, str],
    photo_counts: Counter[str | None],
) -> set[int]:
    """Enroll the new people and insert an example for each face. Return the people's ids."""
    new_names = list(resolved.new_name_by_key.values())
    new_ids = classifiers.insert_label_classifiers(
        connection,
        collection_id,
        new_names,
        list(resolved.new_name_by_key),
        [photo_counts[name] for name in new_names],
    )
    id_by_name = resolved.id_by_name | dict(zip(new_names, new_ids, strict=True))
    classifier_ids = [id_by_name[name] for name in name_by_face.values()]
    labels.insert_confirmed_faces(connection, list(name_by_face), classifier_ids)
    return set(classifier_ids)
