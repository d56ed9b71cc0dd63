"""Assigns a name in group photos to the faces that match the person.

A photo's name is deferred until a face matches, so the order of uploads does not matter. While the
person has no confirmed face, a clear main face gets the name provisionally.
"""

from collections.abc import Mapping

import numpy as np

from facesearch.core.identification import PersonExamples, PersonGallery
from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE
from facesearch.formats.names import compute_name_digest, compute_name_key
from facesearch.services.collections.state import CollectionState
from facesearch.services.people import labels
from facesearch.store.db.database import Connection
from facesearch.store.repositories import deferred_labels, examples
from facesearch.store.repositories.deferred_labels import CandidateFace, DeferredLabel
from facesearch.store.repositories.examples import Example

# Beyond this many photos, more of them barely change a person's template.
_STABLE_PHOTO_COUNT = 100
_MAX_CONSENSUS_CANDIDATES = 8


class NameMatcher:
    """Resolves the deferred labels of one name, in the caller's transaction."""

    def __init__(self, connection: Connection, state: CollectionState, name: str) -> None:
        self._connection = connection
        self._state = state
        self._name = name

    def resolve_rows(
        self,
        name_digest: str,
        fallback_by_new_row: Mapping[DeferredLabel, int | None],
    ) -> list[tuple[DeferredLabel, bool]]:
        """Store the outcome. Return each row examined, and whether its photo now has the name."""
        stored_rows = deferred_labels.list_rows(self._connection, name_digest)
        person = labels.find_person(self._connection, self._state.collection.id, self._name)
        is_stable = person is not None and person.photo_count > _STABLE_PHOTO_COUNT
        provisional_ids = {row.face_id for row in stored_rows if row.face_id}
        if is_stable and not (provisional_ids or fallback_by_new_row):
            return []
        person_examples = self._load_examples()
        confirmed = [row for row in person_examples if row.face_id not in provisional_ids]
        is_known = any(example.positive for example in confirmed)
        row_by_image = {
            row.image_id: row for row in stored_rows if not is_stable or (is_known and row.face_id)
        }
        stored_row_by_image = {row.image_id: row for row in stored_rows}
        for row in fallback_by_new_row:
            row_by_image[row.image_id] = stored_row_by_image.get(row.image_id, row)
        if not row_by_image:
            return []
        if is_known:
            outcomes = self._apply_matches(list(row_by_image.values()), confirmed)
        else:
            fallback_by_image = {row.image_id: id_ for row, id_ in fallback_by_new_row.items()}
            outcomes = self._apply_provisionally(list(row_by_image.values()), fallback_by_image)
        remaining_rows = [row for row, is_applied in outcomes if not (is_known and is_applied)]
        deferred_labels.replace_rows(self._connection, name_digest, row_by_image, remaining_rows)
        return outcomes

    def replace_label(self, image_id: int, fallback_face_id: int | None) -> bool:
        """Label the photo's matching face, whatever its label. Return whether a face got the name.

        While the person has no confirmed face, `fallback_face_id` takes precedence over a match.
        """
        digest = compute_name_digest(self._state.collection.id, self._name)
        stored_rows = deferred_labels.list_rows(self._connection, digest)
        provisional_ids = {row.face_id for row in stored_rows if row.face_id}
        person_examples = self._load_examples()
        confirmed = [row for row in person_examples if row.face_id not in provisional_ids]
        is_known = any(example.positive for example in confirmed)
        face_id = None if is_known else fallback_face_id
        if face_id is None:
            rows = [DeferredLabel(image_id, digest, is_label=True)]
            query_examples = confirmed if is_known else person_examples
            face_id = self._match_photos(rows, query_examples, include_labelled=True).get(image_id)
        if face_id is None:
            return False
        label_by_face: dict[int, str | None] = {
            row.face_id: None for row in stored_rows if row.face_id and row.image_id == image_id
        }
        label_by_face[face_id] = self._name
        labels.set_labels(self._connection, self._state.collection.id, label_by_face)
        deferred_labels.replace_rows(self._connection, digest, [image_id], [])
        return True

    def _apply_matches(
        self, rows: list[DeferredLabel], confirmed: list[Example]
    ) -> list[tuple[DeferredLabel, bool]]:
        """Move each provisional label to the face that matches, or withdraw it."""
        face_by_image = self._match_photos(rows, confirmed)
        labelled_ids = self._move_labels(rows, face_by_image)
        return [
            (row._replace(face_id=None), face_by_image.get(row.image_id) in labelled_ids)
            for row in rows
        ]

    def _apply_provisionally(
        self, rows: list[DeferredLabel], fallback_by_image: Mapping[int, int | None]
    ) -> list[tuple[DeferredLabel, bool]]:
        """Label the clear main faces, then the faces in the other photos that match those."""
        rows = self._apply_consensus(self._label_open_rows(rows, fallback_by_image))
        if open_rows := [row for row in rows if not row.face_id]:
            face_by_image = self._match_photos(open_rows, self._load_examples())
            rows = self._label_open_rows(rows, face_by_image)
        return [(row, row.face_id is not None) for row in rows]

    def _apply_consensus(self, rows: list[DeferredLabel]) -> list[DeferredLabel]:
        """If a provisional face recurs in other photos, move the labels to the commonest one."""
        if len(rows) < 2:
            return rows
        person_examples = self._load_examples()
        negatives = [example for example in person_examples if not example.positive]
        positives = [example for example in person_examples if example.positive]
        face_by_image: dict[int, int] = {}
        for candidate in positives[-_MAX_CONSENSUS_CANDIDATES:]:
            matches = self._match_photos(rows, [candidate, *negatives])
            face_by_image = max(face_by_image, matches, key=len)
            if len(face_by_image) == len(rows):
                break
        if len(face_by_image) < 2:
            return rows
        labelled_ids = self._move_labels(rows, face_by_image)
        face_ids = (face_by_image.get(row.image_id) for row in rows)
        return [
            row._replace(face_id=face_id if face_id in labelled_ids else None)
            for row, face_id in zip(rows, face_ids, strict=True)
        ]

    def _move_labels(self, rows: list[DeferredLabel], face_by_image: dict[int, int]) -> set[int]:
        old_labels: dict[int, str | None] = {row.face_id: None for row in rows if row.face_id}
        return self._set_labels(old_labels | dict.fromkeys(face_by_image.values(), self._name))

    def _label_open_rows(
        self, rows: list[DeferredLabel], face_by_image: Mapping[int, int | None]
    ) -> list[DeferredLabel]:
        face_by_row = {row: face_by_image.get(row.image_id) for row in rows if not row.face_id}
        face_ids = list(filter(None, face_by_row.values()))
        taken_ids = deferred_labels.list_provisional_face_ids(self._connection, face_by_image)
        labelled_ids = self._set_labels(dict.fromkeys(set(face_ids) - taken_ids, self._name))
        return [
            row._replace(face_id=face_by_row[row]) if face_by_row.get(row) in labelled_ids else row
            for row in rows
        ]

    def _match_photos(
        self,
        rows: list[DeferredLabel],
        person_examples: list[Example],
        include_labelled: bool = False,
    ) -> dict[int, int]:
        """Return the id of the person's face in each photo that has one, by image id.

        A face with another confirmed label is omitted, unless `include_labelled` is true.
        """
        positives = [example.features for example in person_examples if example.positive]
        negatives = [example.features for example in person_examples if not example.positive]
        if not positives:
            return {}
        person = PersonExamples(
            np.stack(positives[:_STABLE_PHOTO_COUNT]),
            np.array(negatives, np.float32).reshape(-1, len(positives[0])),
        )
        gallery = PersonGallery.from_people(self._state.impostor_model, [person])
        faces_by_image = deferred_labels.list_candidate_faces(
            self._connection, self._state.generation, [row.image_id for row in rows]
        )
        provisional_ids = deferred_labels.list_provisional_face_ids(
            self._connection, faces_by_image
        )
        confirmed_ids = {example.face_id for example in person_examples if example.positive}
        face_by_image = {}
        for image_id, faces in faces_by_image.items():
            confirmed_face = next((face for face in faces if face.id in confirmed_ids), None)
            face = confirmed_face or _select_best_match(gallery, faces)
            if face and (
                include_labelled or face.id in provisional_ids or self._accepts_name(face)
            ):
                face_by_image[image_id] = face.id
        return face_by_image

    def _accepts_name(self, face: CandidateFace) -> bool:
        return face.label is None or compute_name_key(face.label) == compute_name_key(self._name)

    def _load_examples(self) -> list[Example]:
        person = labels.find_person(self._connection, self._state.collection.id, self._name)
        if person is None:
            return []
        generation = self._state.generation
        return examples.list_examples_by_classifier(self._connection, [person.id], generation)[
            person.id
        ]

    def _set_labels(self, label_by_face: Mapping[int, str | None]) -> set[int]:
        """Return the faces that now have the name. A face that was rejected does not get it."""
        if not label_by_face:
            return set()
        stored_labels = labels.set_labels(
            self._connection, self._state.collection.id, label_by_face, override_rejections=False
        )
        key = compute_name_key(self._name)
        return {
            face_id
            for face_id, label in stored_labels.items()
            if label and compute_name_key(label) == key
        }


def _select_best_match(gallery: PersonGallery, faces: list[CandidateFace]) -> CandidateFace | None:
    if not faces:
        return None
    matches = gallery.match_faces(
        np.stack([face.features for face in faces]),
        np.zeros(len(faces), np.int64),
        DEFAULT_FALSE_MATCH_RATE / len(faces),  # so that the rate is per photo
    )
    similarities = {index: match[0].similarity for index, match in enumerate(matches) if match}
    return faces[max(similarities, key=similarities.__getitem__)] if similarities else None
