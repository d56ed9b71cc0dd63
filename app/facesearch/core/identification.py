"""One-to-many identification: faces against the templates of many people."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.basis import normalize_rows
from facesearch.core.matching import (
    DEFAULT_FALSE_MATCH_RATE,
    ImpostorModel,
    Template,
    is_nearer_to_negative,
    select_photo_matches,
)

# No person's threshold is this many impostor standard deviations below a typical person's.
_PREFILTER_Z = -1.5


class PersonExamples(NamedTuple):
    positives: Floats  # (n, dimension), with at least one row
    negatives: Floats  # (m, dimension)


class PersonMatch(NamedTuple):
    person_index: int
    similarity: float
    margin: float  # over the person's threshold


@dataclass(frozen=True, eq=False)
class PersonGallery:
    model: ImpostorModel
    people: Sequence[PersonExamples]
    prototypes: Floats  # (people, axes)
    _templates: dict[int, Template] = field(default_factory=dict)  # calibrated on first use

    @classmethod
    def from_people(cls, model: ImpostorModel, people: Sequence[PersonExamples]) -> Self:
        if not people:
            return cls(model, people, model.sample[:0])
        embeddings = model.space.embed_faces(np.concatenate([row.positives for row in people]))
        starts = np.cumsum([0, *(len(person.positives) for person in people[:-1])])
        return cls(model, people, normalize_rows(np.add.reduceat(embeddings, starts)))

    def match_faces(
        self,
        features: Floats,
        photo_ids: Ids,
        false_match_rate: float = DEFAULT_FALSE_MATCH_RATE,
        max_candidates: int = 5,
    ) -> list[list[PersonMatch]]:
        """Return the people who match each of the (n, dimension) `features`, most similar first.

        `false_match_rate` is the probability that the face of an unknown person matches anyone.
        `photo_ids` is (n,), with -1 for a face without a photo.
        """
        matches: list[list[PersonMatch]] = [[] for _ in features]
        if not self.people:
            return matches
        model, person_count = self.model, len(self.people)
        embeddings = model.space.embed_faces(features)
        similarities = embeddings @ self.prototypes.T
        typical = model.compute_threshold(model.typical_template, false_match_rate, person_count)
        is_candidate = similarities >= model.shift_similarity(typical, _PREFILTER_Z)
        is_candidate &= model.is_usable(features)[:, None]
        for index in np.flatnonzero(is_candidate.any(axis=0)).tolist():
            scores = similarities[:, index]
            threshold = model.compute_threshold(
                self._get_template(index), false_match_rate, person_count
            )
            rows = np.flatnonzero(is_candidate[:, index] & (scores >= threshold))
            if len(negatives := self.people[index].negatives):
                negatives = model.space.embed_faces(negatives)
                rows = rows[~is_nearer_to_negative(embeddings[rows], scores[rows], negatives)]
            for row in self._select_per_photo(rows, scores, features, photo_ids):
                score = float(scores[row])
                matches[row].append(PersonMatch(index, score, score - threshold))
        return [
            sorted(face_matches, key=lambda match: -match.similarity)[:max_candidates]
            for face_matches in matches
        ]

    def _get_template(self, index: int) -> Template:
        if index not in self._templates:
            embeddings = self.model.space.embed_faces(self.people[index].positives)
            self._templates[index] = self.model.fit_template(embeddings)
        return self._templates[index]

    def _select_per_photo(
        self, rows: Ids, scores: Floats, features: Floats, photo_ids: Ids
    ) -> list[int]:
        """Return `rows` without the faces that a better match in the same photo suppresses."""
        row_photo_ids = photo_ids[rows]
        selected: list[int] = rows[row_photo_ids < 0].tolist()
        for photo_id in set(row_photo_ids[row_photo_ids >= 0].tolist()):
            photo_rows = rows[row_photo_ids == photo_id]
            is_match = select_photo_matches(scores[photo_rows], features[photo_rows], self.model)
            selected += photo_rows[is_match].tolist()
        return selected
