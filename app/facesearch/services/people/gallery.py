"""A collection's people as one gallery, which matches probe faces against all of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.fit import fit_classifier
from facesearch.core.identification import PersonExamples, PersonGallery
from facesearch.core.matching import ImpostorModel, round_face_count, select_sample_ids
from facesearch.services.collections.state import CollectionState
from facesearch.store.repositories.classifiers import StoredClassifier


class Candidate(NamedTuple):
    classifier: StoredClassifier
    score: float


class GalleryEntry(NamedTuple):
    classifier: StoredClassifier
    examples: PersonExamples


@dataclass(frozen=True)
class Gallery:
    generation_id: int
    classifiers_version: int
    collection_model: ImpostorModel  # the collection's, when the gallery was built
    entries: Sequence[GalleryEntry]
    people: PersonGallery  # a `person_index` is an index in `entries`

    @classmethod
    def from_entries(cls, state: CollectionState, entries: Sequence[GalleryEntry]) -> Self:
        """Calibrate on the enrolled people if they outnumber the collection's sampled people."""
        model = collection_model = state.impostor_model
        sample_rows = select_sample_ids(np.arange(len(entries)))
        if len(sample_rows) > model.person_count and len(entries) > len(model.sample):
            sample = np.array([entries[row].examples.positives[0] for row in sample_rows])
            model = state.fit_impostor_model(sample, len(entries))
        return cls(
            state.generation.id,
            state.collection.classifiers_version,
            collection_model,
            entries,
            PersonGallery.from_people(model, [entry.examples for entry in entries]),
        )

    def apply_changes(
        self, state: CollectionState, obsolete_ids: Collection[int], added: Sequence[GalleryEntry]
    ) -> Self:
        """Replace the people `obsolete_ids` with `added`, and keep the others' prototypes."""
        rows = [
            row for row, entry in enumerate(self.entries) if entry.classifier.id not in obsolete_ids
        ]
        entries = [*(self.entries[row] for row in rows), *added]
        has_same_count = round_face_count(len(entries)) == round_face_count(len(self.entries))
        if self.collection_model is not state.impostor_model or not has_same_count:
            return self.from_entries(state, entries)
        model = self.people.model
        added_people = PersonGallery.from_people(model, [entry.examples for entry in added])
        prototypes = np.concatenate([self.people.prototypes[rows], added_people.prototypes])
        return replace(
            self,
            classifiers_version=state.collection.classifiers_version,
            entries=entries,
            people=PersonGallery(model, [entry.examples for entry in entries], prototypes),
        )

    def match_faces(
        self, face_features: Sequence[Floats], false_match_rate: float
    ) -> list[list[Candidate]]:
        """Return the matching classifiers of each face of one photo, by descending score."""
        if not face_features:
            return []
        features = np.stack(face_features)
        photo_ids = np.zeros(len(features), np.int64)
        matches_by_face = self.people.match_faces(features, photo_ids, false_match_rate)
        return [
            sorted(
                (self._score_candidate(match.person_index, row) for match in matches),
                key=lambda candidate: -candidate.score,
            )
            for row, matches in zip(features, matches_by_face, strict=True)
        ]

    def _score_candidate(self, index: int, features: Floats) -> Candidate:
        """Return H(x) of the person's examples alone, as a search without mining would."""
        classifier, examples = self.entries[index]
        pool = self.people.model.pool
        scores = fit_classifier(pool, *examples).score(pool.encode(features[None]))
        return Candidate(classifier, float(scores[0]))
