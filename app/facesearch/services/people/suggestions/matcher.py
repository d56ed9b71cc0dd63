"""Computes the matches of new faces with all people, and of one person with all faces."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.candidates import FaceBatch
from facesearch.core.matching import ImpostorModel
from facesearch.core.person_matching import (
    CalibratedPerson,
    PersonMatcher,
    build_candidate_classifier,
    calibrate_person,
)
from facesearch.services.collections.state import CollectionState
from facesearch.store.db.database import Database
from facesearch.store.repositories import classifiers, examples, person_matches
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.person_matches import Calibration, Match, PersonCursor

_LOAD_BATCH_SIZE = 500  # people
_INITIAL_CANDIDATE_COUNT = 1024


class _Person(NamedTuple):
    calibrated: CalibratedPerson
    rejected_face_ids: frozenset[int | None]


class CollectionMatcher:
    """Holds one impostor model, and one prototype per person. It is not thread-safe."""

    def __init__(
        self, database: Database, state: CollectionState, calibration: Calibration
    ) -> None:
        self.calibration = calibration
        self._database = database
        self._model = state.impostor_model
        self._people: dict[int, _Person | None] = {}  # None without a positive example
        self._cursor = PersonCursor()
        self._loaded_version = -1
        self._gallery: _Gallery | None = None

    def load_changed_people(self, state: CollectionState) -> bool:
        """Load one batch of the people who changed. Return whether all people are now current."""
        collection = state.collection
        if self._loaded_version == collection.classifiers_version:
            return True
        with self._database.connect() as connection:
            changed = person_matches.list_changed_people(
                connection, collection, self._cursor, _LOAD_BATCH_SIZE
            )
        self._people |= self._load_people(state, [row.classifier_id for row in changed])
        self._cursor, self._gallery = max(changed, default=self._cursor), None
        if len(changed) == _LOAD_BATCH_SIZE:
            return False
        with self._database.connect() as connection:
            existing_ids = classifiers.list_classifier_ids(connection, collection.id)
        for deleted_id in self._people.keys() - existing_ids:
            del self._people[deleted_id]
        self._loaded_version = collection.classifiers_version
        return True

    def match_faces(self, state: CollectionState, face_ids: Sequence[int]) -> list[Match]:
        """Return the matches of `face_ids` with the people that `load_changed_people` loaded."""
        self._gallery = self._gallery or _Gallery(self._model, self._people)
        return self._gallery.match_faces(state.features.load_faces(np.array(face_ids, np.int64)))

    def match_people(self, state: CollectionState, classifier_ids: Sequence[int]) -> list[Match]:
        """Return the matches of `classifier_ids`, with one index search each."""
        matches = []
        for classifier_id, person in self._load_people(state, classifier_ids).items():
            if person is not None:
                candidates = self._load_candidates(state, person.calibrated)
                matches += _Gallery(self._model, {classifier_id: person}).match_faces(candidates)
        return matches

    def _load_candidates(self, state: CollectionState, person: CalibratedPerson) -> FaceBatch:
        classifier = build_candidate_classifier(self._model, person)
        count = _INITIAL_CANDIDATE_COUNT
        while not (candidates := state.index.search(classifier, count, 0.0)).is_complete:
            if count >= len(state.index):
                break
            count *= 8
        with self._database.connect() as connection:
            face_ids = person_matches.select_unlabelled_ids(connection, candidates.ids.tolist())
        return state.features.load_faces_in_batches(np.array(face_ids, np.int64))

    def _load_people(
        self, state: CollectionState, classifier_ids: Sequence[int]
    ) -> dict[int, _Person | None]:
        with self._database.connect() as connection:
            examples_by_id = examples.list_examples_by_classifier(
                connection, classifier_ids, state.generation
            )
        return {row_id: self._fit_person(rows) for row_id, rows in examples_by_id.items()}

    def _fit_person(self, person_examples: list[Example]) -> _Person | None:
        is_positive = np.array([example.positive for example in person_examples], bool)
        if not is_positive.any():
            return None
        features: Floats = np.array([example.features for example in person_examples])
        calibrated = calibrate_person(
            self._model, features[is_positive], features[~is_positive], self.calibration.pair_rate
        )
        rejected_ids = (example.face_id for example in person_examples if not example.positive)
        return _Person(calibrated, frozenset(rejected_ids))


class _Gallery:
    def __init__(self, model: ImpostorModel, people: Mapping[int, _Person | None]) -> None:
        self._entries = [(row_id, person) for row_id, person in people.items() if person]
        self._matcher = PersonMatcher(model, [person.calibrated for _, person in self._entries])

    def match_faces(self, batch: FaceBatch) -> list[Match]:
        matches = []
        for row, index, score in self._matcher.iter_matches(batch.features):
            face_id, (classifier_id, person) = int(batch.ids[row]), self._entries[index]
            if face_id not in person.rejected_face_ids:
                matches.append(Match(face_id, classifier_id, score))
        return matches
