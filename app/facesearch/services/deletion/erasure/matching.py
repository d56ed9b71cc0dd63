"""Decides which faces show the person to erase."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.basis import normalize_rows
from facesearch.core.candidates import FaceBatch
from facesearch.core.expansion import MatchDecision, PersonQuery
from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE
from facesearch.core.pool import Classifier, Pool
from facesearch.core.quality import LOW_QUALITY
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.training import create_person_query
from facesearch.services.search.exhaustive import scan_by_classifier
from facesearch.store.repositories.examples import Example

# Margins are relative to the match threshold, in units of similarity.
CONFIDENT_MARGIN = 0.05  # erased or blocked without further evidence
NEAR_MISS_MARGIN = -0.2  # listed for review
# A deletion is irreversible, so a match that fails this stricter rate is only listed for review.
_PLAN_FALSE_MATCH_RATE = 0.001
WEAK_MATCH_MARGIN = -1e-4
_CANDIDATE_MARGIN = -0.4  # scored in full, which can raise the margin of a degraded face
_MAX_NON_MATCH_CANDIDATES = 8192
_CANDIDATE_GROWTH_FACTOR = 8
_NON_MATCH_MARGIN = -1e-3  # the highest margin of a face that does not match
# A degraded face keeps little of its identity, so it is listed for review on weaker evidence.
_LOW_QUALITY_ALLOWANCE = 0.1
_MAX_VETOES = 200


@dataclass(frozen=True, eq=False)
class PersonMatcher:
    """A face matches where `classifier` and all of `vetoes` score it 0 or more.

    It carries its own pool, so it stays valid when the collection's pool changes.
    """

    classifier: Classifier
    vetoes: Sequence[Classifier]  # each is negative where a face is nearer to a negative example
    positives: Floats  # (n, dimension): the examples that are not faces of the collection
    negatives: Floats  # (m, dimension): all negative examples

    def compute_margins(self, features: Floats) -> Floats:
        """Return the (n,) margins of (n, dimension) `features` over the match threshold."""
        codes = self.classifier.pool.encode(features)
        margins = self.classifier.score(codes)
        for veto in self.vetoes:
            margins = np.where(
                veto.score(codes) < 0, np.minimum(margins, _NON_MATCH_MARGIN), margins
            )
        return margins

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(
            buffer,
            pool=np.frombuffer(self.classifier.pool.to_bytes(), np.uint8),
            weights=[
                np.append(classifier.weights, classifier.bias)
                for classifier in (self.classifier, *self.vetoes)
            ],
            positives=self.positives,
            negatives=self.negatives,
        )
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = np.load(io.BytesIO(data))
        pool = Pool.from_bytes(arrays["pool"].tobytes())
        classifier, *vetoes = [
            Classifier(pool, row[:-1], float(row[-1])) for row in arrays["weights"]
        ]
        return cls(classifier, vetoes, arrays["positives"], arrays["negatives"])


class Candidates(NamedTuple):
    matcher: PersonMatcher
    face_ids: Ids
    margins: Floats


def match_person(state: CollectionState, examples: Sequence[Example]) -> Candidates:
    """Decide as a search does, but on exhaustive scans, which can miss no face."""
    example_ids = np.array([example.face_id for example in examples if example.face_id], np.int64)
    search = partial(_search_exactly, state, example_ids)
    query = create_person_query(state, examples, search)
    decision = query.decide_matches(DEFAULT_FALSE_MATCH_RATE)
    faces = _collect_candidates(state, decision, example_ids)
    uploaded = [row.features for row in examples if row.positive and not row.face_id]
    matcher = PersonMatcher(
        decision.classifier,
        _build_vetoes(query, decision.template.prototype),
        _stack_rows(state, uploaded),
        query.negatives,
    )
    return Candidates(matcher, faces.ids, _compute_plan_margins(decision, faces))


def fit_matcher(state: CollectionState, examples: Sequence[Example]) -> PersonMatcher:
    """Return a matcher of `examples` alone, which holds classifiers and no example's features."""
    query = create_person_query(state, examples)
    threshold = query.model.compute_threshold(query.template, DEFAULT_FALSE_MATCH_RATE)
    prototype, no_features = query.template.prototype, _stack_rows(state, [])
    classifier = query.model.space.build_classifier(prototype, threshold)
    return PersonMatcher(classifier, _build_vetoes(query, prototype), no_features, no_features)


def _build_vetoes(query: PersonQuery, prototype: Floats) -> list[Classifier]:
    space = query.model.space
    negatives = space.embed_faces(query.negatives)
    hardest = negatives[np.argsort(-negatives @ prototype)[:_MAX_VETOES]]
    return [space.build_classifier(prototype - negative, 0) for negative in hardest]


def _compute_plan_margins(decision: MatchDecision, faces: FaceBatch) -> Floats:
    """Return margins that are at least 0 only for the strong matches of `decision`."""
    model = decision.model
    margins = decision.classifier.score(model.pool.encode(faces.features))
    is_match = decision.match_faces(faces, margins)
    is_degraded = model.measure_quality(faces.features) < LOW_QUALITY
    embeddings = model.space.embed_faces(faces.features)
    lenient = normalize_rows(embeddings) @ decision.template.prototype - decision.threshold
    review_margins = np.where(is_degraded, lenient + _LOW_QUALITY_ALLOWANCE, margins)
    strict_threshold = model.compute_threshold(decision.template, _PLAN_FALSE_MATCH_RATE)
    is_strong = embeddings @ decision.template.prototype >= strict_threshold
    match_margins = np.where(is_strong, np.maximum(margins, 0), WEAK_MATCH_MARGIN)
    return np.where(is_match, match_margins, np.minimum(review_margins, _NON_MATCH_MARGIN))


def _collect_candidates(
    state: CollectionState, decision: MatchDecision, example_ids: Ids
) -> FaceBatch:
    """Return every face that `decision` may match, the best of the others, and the examples."""
    k = _MAX_NON_MATCH_CANDIDATES
    while True:
        candidates = scan_by_classifier(state, decision.classifier, k, _CANDIDATE_MARGIN)
        if candidates.drop_below(0.0).is_complete:
            face_ids = np.concatenate([candidates.ids, decision.matches.ids, example_ids])
            return state.features.load_faces_in_batches(face_ids)
        k *= _CANDIDATE_GROWTH_FACTOR


def _search_exactly(
    state: CollectionState, excluded_ids: Ids, classifier: Classifier, k: int, min_score: float
) -> tuple[FaceBatch, bool]:
    """Implement `SearchFunction`. Twice `k` candidates cover the scan's rounding of the order."""
    candidates = scan_by_classifier(state, classifier, 2 * k + len(excluded_ids), min_score)
    faces = state.features.load_faces(np.setdiff1d(candidates.ids, excluded_ids))
    scores = classifier.score(state.pool.encode(faces.features))
    top_faces, is_complete = faces.select_top(scores, k, min_score)
    return top_faces, is_complete and candidates.is_complete


def _stack_rows(state: CollectionState, rows: Sequence[Floats]) -> Floats:
    return np.array(rows, np.float32).reshape(-1, state.pool.dimension)
