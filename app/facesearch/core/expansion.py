"""The match decision: query expansion from the faces that match the user's examples alone.

Those faces are the anchors. Without one nothing is expanded, so their threshold alone sets the
false match rate for an absent person. A z-score here is a number of impostor standard deviations.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facesearch.core.arrays import Floats, Ids, Mask, is_in_sorted
from facesearch.core.basis import normalize_rows
from facesearch.core.candidates import CandidateSet, FaceBatch, SearchFunction
from facesearch.core.matching import (
    DEFAULT_FALSE_MATCH_RATE,
    ImpostorModel,
    Template,
    is_nearer_to_negative,
)
from facesearch.core.pool import Classifier

MAX_FACE_WEIGHT = 0.7  # of a face that the search found; a user's example has weight 1

# Successive values of k. A larger search runs only if near-duplicates filled the previous one.
_SEED_SEARCH_SIZES = (24, 192, 1536)
_MIN_NOVEL_SEEDS = 5
_MAX_CANDIDATES = 256
_ROUND_COUNT = 4

# The following z-scores are relative to the anchors' threshold.
_SEED_FLOOR_Z, _CANDIDATE_FLOOR_Z = -1.8, -2.8
_MIN_CONSENSUS_Z = 0.0  # for the similarity of the matches' mean to the examples
_CONFIDENT_Z = -0.25  # the faces above it describe the person's scores
_CERTAIN_Z = 2.0  # a face above it matches regardless of the other candidates

# A candidate's z-score moves towards its neighbours', and falls with the z-score of its similarity
# to its rivals and with the offset of its own impostor tail.
_SMOOTHING_WEIGHT, _RIVAL_WEIGHT, _TAIL_OFFSET_WEIGHT = 0.3, 0.38, 0.7
_MIN_RIVAL_Z = -1.0

# The expanded threshold is linear in a low quantile of the person's z-scores: their mean less this
# many standard deviations. Both statistics start from one face with the prior's values.
_GENUINE_DEVIATIONS = 1.5
_GENUINE_PRIOR_MEAN, _GENUINE_PRIOR_VARIANCE = 3.0, 1.0
_THRESHOLD_SLOPE, _THRESHOLD_INTERCEPT = 0.2, -0.28
_RELAXED_MATCH_COUNTS = (8, 32)  # over this range, more matches lower the threshold
_SINGLE_EXAMPLE_DISCOUNT = 0.2  # of that relaxation: an expansion from one example drifts more
_INDEX_ERROR_Z = 0.5  # a bound on the error of the index's order


@dataclass(frozen=True, eq=False)
class MatchDecision:
    """Which faces show a person: the examined faces by id, and any other by `classifier`."""

    model: ImpostorModel
    template: Template
    threshold: float
    negative_embeddings: Floats
    examined_ids: Ids  # ascending
    matches: FaceBatch  # the examined faces that match, by ascending id
    is_complete: bool  # whether the index found no possible match outside `examined_ids`
    min_candidate_similarity: float

    @cached_property
    def classifier(self) -> Classifier:
        """Return the classifier for which H(x) is a face's margin over `threshold`."""
        return self.model.space.build_classifier(self.template.prototype, self.threshold)

    def match_faces(self, faces: FaceBatch, margins: Floats) -> Mask:
        """Return which `faces` match, given their (n,) `margins`: the scores of `classifier`."""
        is_match = margins >= 0
        if len(self.negative_embeddings) and is_match.any():
            is_match[is_match] = ~is_nearer_to_negative(
                self.model.space.embed_faces(faces.features[is_match]),
                margins[is_match] + self.threshold,
                self.negative_embeddings,
            )
        is_examined = is_in_sorted(faces.ids, self.examined_ids)
        return np.where(is_examined, is_in_sorted(faces.ids, self.matches.ids), is_match)

    def is_affected_by(self, new_features: Floats) -> bool:
        """Return whether the decision must be made again once these faces are added."""
        similarities = self.model.space.embed_faces(new_features) @ self.template.prototype
        return bool((similarities >= self.min_candidate_similarity).any())


class PersonQuery:
    """A person's (n, dimension) `examples` and (m, dimension) `negatives` in one collection."""

    def __init__(
        self, model: ImpostorModel, examples: Floats, negatives: Floats, search: SearchFunction
    ) -> None:
        self.model = model
        self.examples = examples
        self.negatives = negatives
        self.example_embeddings = model.space.embed_faces(examples)
        self.template = model.fit_template(self.example_embeddings)
        self._negative_embeddings = model.space.embed_faces(negatives)
        self._search = search

    @cached_property
    def seeds(self) -> CandidateSet:
        """Return the faces that are most similar to the examples alone."""
        threshold = self.model.compute_threshold(self.template, DEFAULT_FALSE_MATCH_RATE)
        for k in _SEED_SEARCH_SIZES:
            seeds = self._find_candidates(self.template, threshold, _SEED_FLOOR_Z, k)
            if seeds.is_complete or seeds.novelty.sum() >= _MIN_NOVEL_SEEDS:
                break
        return seeds

    def is_vetoed(self, candidates: CandidateSet, similarities: Floats) -> Mask:
        return is_nearer_to_negative(candidates.embeddings, similarities, self._negative_embeddings)

    def decide_matches(self, false_match_rate: float) -> MatchDecision:
        """Decide with one index search for an absent person, and two otherwise."""
        threshold = self.model.compute_threshold(self.template, false_match_rate)
        similarities = self.seeds.embeddings @ self.template.prototype
        is_anchor = (similarities >= threshold) & ~self.is_vetoed(self.seeds, similarities)
        weights = _weigh_matches(self.seeds, is_anchor)
        if weights.any() and (decision := self._expand(weights, threshold)):
            return decision
        # Until there is an anchor, only a new anchor can change the decision.
        floor_z = _SEED_FLOOR_Z if weights.any() else -_INDEX_ERROR_Z
        floor = self.model.shift_similarity(threshold, floor_z)
        return self._build_decision(self.template, threshold, self.seeds, is_anchor, floor)

    def _expand(self, seed_weights: Floats, anchor_threshold: float) -> MatchDecision | None:
        """Refit and accept in turn. Return None if the matches drift away from the examples."""
        model, example_count = self.model, len(self.examples)
        template = model.fit_template(
            np.concatenate([self.example_embeddings, self.seeds.embeddings]),
            np.concatenate([np.ones(example_count, np.float32), seed_weights]),
        )
        candidates = self._find_candidates(
            template, anchor_threshold, _CANDIDATE_FLOOR_Z, _MAX_CANDIDATES
        )
        weights = (candidates.faces.ids[:, None] == self.seeds.faces.ids) @ seed_weights
        smoothing = candidates.build_smoothing_matrix(model)
        example_sum = self.example_embeddings.sum(axis=0)
        scores = candidates.score_leave_one_out(example_sum, weights)
        penalties = self._compute_penalties(candidates, scores, template, anchor_threshold)
        for _ in range(_ROUND_COUNT):
            z_scores = model.compute_z_scores(scores, anchor_threshold)
            smoothed = model.compute_z_scores(smoothing @ scores, anchor_threshold)
            evidence = z_scores + _SMOOTHING_WEIGHT * (smoothed - z_scores) - penalties
            threshold_z = self._compute_threshold_z(z_scores, candidates.novelty)
            is_match = (evidence >= threshold_z) | (z_scores >= _CERTAIN_Z)
            is_match &= ~self.is_vetoed(candidates, scores)
            previous_weights, weights = weights, _weigh_matches(candidates, is_match)
            if np.array_equal(weights, previous_weights):
                break
            scores = candidates.score_leave_one_out(example_sum, weights)

        # A wrong anchor brings in a look-alike, whose mean face is not close to the examples.
        consensus = _normalize(weights @ candidates.embeddings) @ self.template.prototype
        if consensus < model.shift_similarity(anchor_threshold, _MIN_CONSENSUS_Z):
            return None
        prototype = _normalize(example_sum + weights @ candidates.embeddings)
        template = Template(prototype, example_count + weights.sum(), template.tail_level)
        # If the person fills the candidate list, it shows only their best scores.
        if np.count_nonzero(z_scores >= 0) == _MAX_CANDIDATES:
            threshold_z = min(threshold_z, 0)
        threshold = model.shift_similarity(anchor_threshold, threshold_z)
        floor = model.shift_similarity(anchor_threshold, _CANDIDATE_FLOOR_Z)
        return self._build_decision(template, threshold, candidates, is_match, floor)

    def _compute_penalties(
        self, candidates: CandidateSet, scores: Floats, template: Template, anchor_threshold: float
    ) -> Floats:
        """Return the (n,) z-scores to subtract from the candidates that resemble other people."""
        model = self.model
        z_scores = model.compute_z_scores(scores, anchor_threshold)
        rival_similarities = candidates.measure_rival_similarities(z_scores)
        rival_z_scores = model.compute_z_scores(rival_similarities, anchor_threshold)
        unit_vectors = normalize_rows(candidates.embeddings)
        tail_offsets = model.measure_tail_offsets(unit_vectors, template.prototype)
        penalties: Floats = _RIVAL_WEIGHT * np.maximum(rival_z_scores, _MIN_RIVAL_Z)
        return penalties + _TAIL_OFFSET_WEIGHT * tail_offsets

    def _compute_threshold_z(self, z_scores: Floats, novelty: Floats) -> float:
        """Return a threshold that is lower for a person with many matches and with low scores."""
        weights = novelty * (z_scores >= _CONFIDENT_Z)
        count = float(weights.sum())
        mean = (weights @ z_scores + _GENUINE_PRIOR_MEAN) / (count + 1)
        variance = (weights @ np.square(z_scores - mean) + _GENUINE_PRIOR_VARIANCE) / (count + 1)
        low_quantile = float(mean - _GENUINE_DEVIATIONS * math.sqrt(variance))
        min_count, max_count = _RELAXED_MATCH_COUNTS
        count_ratio = min(max(count + len(self.examples), min_count), max_count) / min_count
        relaxation = self.model.relaxation_z_score * math.log(count_ratio)
        relaxation *= 1 - _SINGLE_EXAMPLE_DISCOUNT / len(self.examples)
        return min(_THRESHOLD_INTERCEPT + _THRESHOLD_SLOPE * low_quantile - relaxation, _CERTAIN_Z)

    def _find_candidates(
        self, template: Template, threshold: float, floor_z: float, k: int
    ) -> CandidateSet:
        floor = self.model.shift_similarity(threshold, floor_z)
        classifier = self.model.space.build_classifier(template.prototype, floor)
        faces, is_complete = self._search(classifier, k, 0.0)
        return CandidateSet.from_faces(
            self.model, faces, is_complete, template.prototype, self.example_embeddings
        )

    def _build_decision(
        self,
        template: Template,
        threshold: float,
        candidates: CandidateSet,
        is_match: Mask,
        floor: float,
    ) -> MatchDecision:
        is_complete = candidates.is_complete
        if not is_complete:
            lowest = float((candidates.embeddings @ template.prototype).min(initial=1))
            safe_bound = self.model.shift_similarity(threshold, -_INDEX_ERROR_Z)
            is_complete, floor = lowest < safe_bound, max(floor, lowest)
            floor = min(floor, safe_bound) if is_complete else floor
        ids = candidates.faces.ids
        order = np.argsort(ids)
        matches = candidates.faces.select_rows(order[is_match[order]])
        return MatchDecision(
            self.model,
            template,
            threshold,
            self._negative_embeddings,
            ids[order],
            matches,
            is_complete,
            floor,
        )


def _weigh_matches(candidates: CandidateSet, is_match: Mask) -> Floats:
    return MAX_FACE_WEIGHT * candidates.novelty * is_match


def _normalize(vector: Floats) -> Floats:
    unit_vector: Floats = normalize_rows(vector[None])[0]
    return unit_vector
