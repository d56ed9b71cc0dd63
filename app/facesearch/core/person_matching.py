"""Matches faces with people for suggestions. No person's result depends on another's examples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.matching import (
    DEFAULT_FALSE_MATCH_RATE,
    PAIR_FALSE_MATCH_RATE,
    ImpostorModel,
    is_nearer_to_negative,
)
from facesearch.core.pool import Classifier

# The expected false matches per person in the whole collection, and per face of an unknown person.
FALSE_MATCHES_PER_PERSON = 0.1
FALSE_MATCHES_PER_FACE = 0.002
# The index approximates the similarity, so candidates are taken this far below the threshold.
_CANDIDATE_Z_SCORE = -0.75
_MAX_SIMILARITY_COUNT = 2**21  # in one matrix product


class CalibratedPerson(NamedTuple):
    prototype: Floats  # (axes,)
    threshold: float
    negatives: Floats  # (n, axes) embeddings


def compute_pair_rate(face_count: int, person_count: int) -> float:
    """Return the fraction of the impostor (face, person) pairs that may match."""
    return min(
        PAIR_FALSE_MATCH_RATE,
        FALSE_MATCHES_PER_PERSON / max(face_count, 1),
        FALSE_MATCHES_PER_FACE / max(person_count, 1),
    )


def calibrate_person(
    model: ImpostorModel, positives: Floats, negatives: Floats, pair_rate: float
) -> CalibratedPerson:
    """Fit a person to (n, dimension) `positives`, with n >= 1, and (m, dimension) `negatives`."""
    template = model.fit_template(model.space.embed_faces(positives))
    trial_count = DEFAULT_FALSE_MATCH_RATE / pair_rate
    threshold = model.compute_threshold(template, DEFAULT_FALSE_MATCH_RATE, trial_count)
    return CalibratedPerson(template.prototype, threshold, model.space.embed_faces(negatives))


def build_candidate_classifier(model: ImpostorModel, person: CalibratedPerson) -> Classifier:
    """Return a classifier that is non-negative on the faces that may match `person`."""
    threshold = model.shift_similarity(person.threshold, _CANDIDATE_Z_SCORE)
    return model.space.build_classifier(person.prototype, threshold)


class PersonMatcher:
    def __init__(self, model: ImpostorModel, people: Sequence[CalibratedPerson]) -> None:
        self._model = model
        self._people = people
        self._prototypes = np.array([person.prototype for person in people], np.float32)
        self._thresholds = np.array([person.threshold for person in people], np.float32)

    def iter_matches(self, features: Floats) -> Iterator[tuple[int, int, float]]:
        """Yield the row in (n, dimension) `features`, person index and similarity of each match."""
        if not self._people or not len(features):
            return
        usable_rows = np.flatnonzero(self._model.is_usable(features))
        embeddings = self._model.space.embed_faces(features[usable_rows])
        person_count = len(self._people)
        step = _MAX_SIMILARITY_COUNT // person_count + 1
        for start in range(0, len(embeddings), step):
            similarities = embeddings[start : start + step] @ self._prototypes.T
            for position in np.flatnonzero(similarities >= self._thresholds).tolist():
                row, index = divmod(position, person_count)
                similarity, negatives = similarities[row, index], self._people[index].negatives
                embedding = embeddings[start + row]
                if len(negatives) and is_nearer_to_negative(embedding[None], similarity, negatives):
                    continue
                yield int(usable_rows[start + row]), index, float(similarity)
