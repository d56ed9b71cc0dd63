"""Calibration of match thresholds on a sample of the collection's own faces.

The pool's basis and the 1:1 `match_threshold` are the prior, which decides where the sample has
few people. A level is arctanh(similarity): on that scale, impostor scores are close to normal.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr, ndtri

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.basis import MAX_SIMILARITY_THRESHOLD, PAIR_Z_SCORE, normalize_rows
from facesearch.core.face_space import FaceSpace
from facesearch.core.pool import Pool
from facesearch.core.quality import MIN_QUALITY, QualityModel

DEFAULT_FALSE_MATCH_RATE = 0.02
SAMPLE_SIZE = 1024
_FACE_COUNT_BITS = 5
_HASH_MULTIPLIER = 0x9E3779B9  # Fibonacci hashing, which spreads consecutive ids evenly
_MAX_FACES_PER_PERSON = 24
# `match_threshold` is taken to accept this fraction of impostor pairs.
PAIR_FALSE_MATCH_RATE = 1e-4
SAME_PERSON_Z_SCORE = 6.0  # faces this many impostor standard deviations apart are one person

# The weight of the prior, in people: for a statistic, and for the threshold in a small collection.
_PRIOR_PEOPLE = 50
_PRIOR_STD_RATIO = 0.9  # measured over predicted, since the basis's estimate covers the tail too
# The upper-tail quantile range of impostor scores. It omits the top scores, which may be genuine.
_TAIL_QUANTILES = (0.005, 0.04)
_TAIL_Z_SCORE = 2.05  # the mean of a standard normal variable over that range
_MAX_PAIR_RATE = 0.02  # at that z-score
# Look-alikes make the tail heavier than normal: z becomes z + tail_weight * z^4. An encoder with
# fewer effective axes has more of them, and its expansion admits them more easily. The ranges are
# the values fitted for MobileFaceNet and for dlib's encoder, and others are interpolated.
_PRIOR_STD_RANGE = (0.104, 0.136)
_TAIL_WEIGHT_RANGE = (0.002, 0.003)
_RELAXATION_RANGE = (1.15, 0.3)
_MAX_FITTED_Z_SCORE = 4.7  # beyond it, the tail is extrapolated in proportion to z
_AVERAGING_TAIL_GAIN = 0.4  # Averaging examples removes only the normal part of the error.
# Relative to the predicted tail, in standard deviations: sampled faces above the first expand the
# prototype, and those above the second for the expanded prototype are genuine.
_SEED_Z_MARGIN, _GENUINE_Z_MARGIN = 1.5, 2.5
_MIN_SEED_COUNT = 6  # fewer may be a look-alike's best photos
_DEGRADATION_Z_PENALTY = 6.0  # on the tail level, per unit by which the examples are amplified
# Faces above the first z-score share false matches. The overlap is evaluated at the second.
_CLUMP_Z_SCORE, _OVERLAP_Z_SCORE = 4.0, 5.0
# A photo's second match must be this similar to its best match, after subtracting their score gap
# or, for the higher value, regardless of the gap.
_REPEAT_Z_SCORE, _CERTAIN_REPEAT_Z_SCORE = 3.1, 6.2


class Template(NamedTuple):
    """A person in a collection's face space. A face's similarity is `prototype @ embedding`."""

    prototype: Floats  # (axes,) of unit length
    example_count: float
    tail_level: float  # of this person's impostors


@dataclass(frozen=True, eq=False)
class ImpostorModel:
    space: FaceSpace
    quality_model: QualityModel | None  # None where features do not indicate quality
    sample: Floats  # (n, axes) embeddings
    cluster_ids: Ids  # (n,) equal for sampled faces that are probably one person
    person_count: float  # in the sample
    # The collection's size, discounted for faces so similar that they fail together.
    independent_face_count: float
    impostor_median: float  # a level
    impostor_std: float  # of levels
    tail_weight: float
    # The z-score by which an expansion's threshold falls per e-fold of matches. A look-alike can
    # be refused only by their other photos, so it is proportional to the share of repeated people.
    relaxation_z_score: float
    prior_level: float  # of `match_threshold`

    @classmethod
    def from_sample(
        cls,
        pool: Pool,
        match_threshold: float,
        face_count: int,
        sample: Floats,
        quality_model: QualityModel | None = None,
    ) -> Self:
        """Fit the model to (n, dimension) `sample`, drawn uniformly from `face_count` faces."""
        sample = sample.reshape(-1, pool.dimension)
        degraded_features = sample[:0]
        if quality_model is not None:
            degraded_features = quality_model.extend_degraded_features(sample)
            sample = sample[quality_model.is_usable(sample)]
        weights = _weigh_by_person(sample, match_threshold)
        person_count = float(weights.sum())
        space = FaceSpace.fit(pool, sample, weights, degraded_features)
        prior_similarity = space.convert_similarity(match_threshold)
        prior_level = math.atanh(min(max(prior_similarity, 0), MAX_SIMILARITY_THRESHOLD))
        # Impostors spread less in the basis than on the features; preserve the z-score.
        prior_level *= min(pool.basis.estimate_impostor_std() / pool.basis.feature_impostor_std, 1)
        prior_std = _PRIOR_STD_RATIO * pool.basis.estimate_impostor_std()

        embeddings = space.embed_faces(sample)
        unit_vectors = normalize_rows(embeddings)
        similarities = unit_vectors @ unit_vectors.T
        np.fill_diagonal(similarities, -1)
        same_person = math.tanh(max(SAME_PERSON_Z_SCORE * prior_std, prior_level))
        rows = _limit_faces_per_person(weights)
        sample_similarities = similarities[np.ix_(rows, rows)]
        cluster_ids = _cluster_sample(unit_vectors[rows], sample_similarities, same_person)
        median, std = _estimate_impostor_levels(
            sample_similarities, cluster_ids, weights[rows], person_count, prior_std
        )
        independent_count = _count_independent_faces(
            similarities, math.tanh(_CLUMP_Z_SCORE * std), face_count
        )
        repeated_ratio = 1 - person_count / max(len(sample), 1)
        return cls(
            space,
            quality_model,
            embeddings[rows],
            cluster_ids,
            person_count,
            independent_count,
            median,
            std,
            float(np.interp(prior_std, _PRIOR_STD_RANGE, _TAIL_WEIGHT_RANGE)),
            float(np.interp(prior_std, _PRIOR_STD_RANGE, _RELAXATION_RANGE)) * repeated_ratio,
            prior_level,
        )

    @property
    def pool(self) -> Pool:
        return self.space.pool

    @cached_property
    def typical_template(self) -> Template:
        """Return a template of no one, for the threshold of a typical person with one example."""
        return Template(np.zeros_like(self.space.centre), 1, self._predicted_tail_level)

    def measure_quality(self, features: Floats) -> Floats:
        """Return the (n,) quality of `features`, which is 1 where they do not indicate it."""
        if self.quality_model is None:
            return np.ones(len(features))
        return self.quality_model.measure(features)

    def is_usable(self, features: Floats) -> Mask:
        """Return whether each face's quality permits mining, grouping and identifying it."""
        return self.measure_quality(features) >= MIN_QUALITY

    def fit_template(self, embeddings: Floats, weights: Floats | None = None) -> Template:
        """Return the template of a person's (n, axes) `embeddings`, with optional (n,) weights."""
        weights = np.ones(len(embeddings), np.float32) if weights is None else weights
        prototype = normalize_rows((weights @ embeddings)[None])[0]
        # Normalizing the short embeddings of degraded examples amplifies their common residue.
        best_norm = float(np.clip(np.linalg.norm(embeddings, axis=1).max(), 0.5, 1))
        penalty = _DEGRADATION_Z_PENALTY * self.impostor_std * (1 / best_norm - 1)
        tail_offset = float(self.measure_tail_offsets(prototype[None], prototype)[0])
        tail_level = self._predicted_tail_level + tail_offset * self.impostor_std + penalty
        return Template(prototype, float(weights.sum()), tail_level)

    def measure_tail_offsets(self, unit_vectors: Floats, prototype: Floats) -> Floats:
        """Return the (n,) z-scores by which each vector's impostor tail exceeds a typical one.

        The sampled faces that show the person of `prototype` are left out.
        """
        impostors = np.sort((unit_vectors @ self.sample.T)[:, ~self._find_genuine_faces(prototype)])
        if not (impostor_count := impostors.shape[1]):
            return np.zeros(len(unit_vectors))
        first, last = (int(quantile * impostor_count) for quantile in _TAIL_QUANTILES)
        measured = impostors[:, ::-1][:, first : last + 1].mean(axis=1)
        # If most of the sample is genuine, the rest includes the person's low-scoring faces.
        weight = impostor_count / len(self.sample) * _get_evidence_weight(self.person_count)
        offsets = self.compute_z_scores(measured, math.tanh(self._predicted_tail_level))
        return float(weight) * offsets

    def compute_threshold(
        self, template: Template, false_match_rate: float, trial_count: float | None = None
    ) -> float:
        """Return the similarity that some impostor reaches with probability `false_match_rate`.

        `trial_count` is the number of impostors: by default, the collection's faces.
        """
        pair_rate = false_match_rate / (trial_count or self.independent_face_count)
        level = template.tail_level + self._compute_margin(pair_rate, template.example_count)
        prior_rate = PAIR_FALSE_MATCH_RATE * false_match_rate / DEFAULT_FALSE_MATCH_RATE
        prior_shift = self._compute_margin(prior_rate) - self._compute_margin(PAIR_FALSE_MATCH_RATE)
        prior_weight = 1 / (1 + (self.person_count / _PRIOR_PEOPLE) ** 2)
        shortfall = max(self.prior_level + prior_shift - level, 0)
        # The sample never overrules `match_threshold` by more than one standard deviation.
        level += max(prior_weight * shortfall, shortfall - self.impostor_std)
        return min(math.tanh(level), MAX_SIMILARITY_THRESHOLD)

    def compute_pair_threshold(self, pair_rate: float = PAIR_FALSE_MATCH_RATE) -> float:
        """Return the similarity that a fraction `pair_rate` of impostor pairs reaches."""
        false_match_rate = DEFAULT_FALSE_MATCH_RATE * pair_rate / PAIR_FALSE_MATCH_RATE
        return self.compute_threshold(
            self.typical_template, false_match_rate, false_match_rate / pair_rate
        )

    def shift_similarity(self, similarity: float, z_score: float) -> float:
        """Return `similarity`, moved by `z_score` impostor standard deviations."""
        return math.tanh(_to_level(similarity) + z_score * self.impostor_std)

    def compute_z_scores(self, similarities: Floats, origin: float) -> Floats:
        """Return how many impostor standard deviations `similarities` lie above `origin`."""
        z_scores: Floats = (_to_levels(similarities) - _to_level(origin)) / self.impostor_std
        return z_scores

    @property
    def _predicted_tail_level(self) -> float:
        return self.impostor_median + _TAIL_Z_SCORE * self.impostor_std

    def _find_genuine_faces(self, prototype: Floats) -> Mask:
        """Return which sampled faces are in the person's cluster, or near their expanded mean.

        Unlike a limit on the score, this drops low-scoring genuine faces and keeps a lone impostor.
        """
        seed_threshold, genuine_threshold = (
            math.tanh(self._predicted_tail_level + z_score * self.impostor_std)
            for z_score in (_SEED_Z_MARGIN, _GENUINE_Z_MARGIN)
        )
        margins = self.sample @ prototype - seed_threshold
        cluster_margins = np.bincount(self.cluster_ids, margins)
        is_genuine: Mask = (cluster_margins == cluster_margins.max(initial=0))[self.cluster_ids]
        seeds = self.sample[margins >= 0]
        if len(seeds) < _MIN_SEED_COUNT:
            return is_genuine
        total = prototype + seeds.sum(axis=0)
        similarities = self.sample @ normalize_rows(total[None])[0]
        similarities[margins >= 0] = np.vecdot(normalize_rows(total - seeds), seeds)
        is_genuine |= similarities >= genuine_threshold
        return is_genuine

    def _compute_margin(self, pair_rate: float, example_count: float = 1) -> float:
        """Return how far above the tail level a fraction `pair_rate` of impostors lies."""
        z_score = -float(ndtri(min(pair_rate, _MAX_PAIR_RATE)))
        tail_weight = self.tail_weight * (1 + _AVERAGING_TAIL_GAIN * (1 - 1 / example_count))
        z_score *= 1 + tail_weight * min(z_score, _MAX_FITTED_Z_SCORE) ** 3
        return self.impostor_std * (z_score - _TAIL_Z_SCORE)


def round_face_count(face_count: int) -> int:
    """Round `face_count` down, so that the result changes once per 3% to 6% of growth."""
    shift = max(face_count.bit_length() - _FACE_COUNT_BITS, 0)
    return face_count >> shift << shift


def select_sample_ids(face_ids: Ids) -> Ids:
    """Return the ascending ids with the lowest hashes: a sample that few removals change."""
    if len(face_ids) <= SAMPLE_SIZE:
        return face_ids
    hashes = face_ids.astype(np.uint32) * np.uint32(_HASH_MULTIPLIER)
    return np.sort(face_ids[np.argpartition(hashes, SAMPLE_SIZE)[:SAMPLE_SIZE]])


def select_photo_matches(scores: Floats, features: Floats, impostor_model: ImpostorModel) -> Mask:
    """Return an (n,) mask that keeps one photo's best match and repeats of it, as in a collage.

    `scores` is (n,) and `features` is (n, dimension), for the photo's faces above the threshold.
    """
    if len(scores) < 2:
        return np.ones(len(scores), bool)
    unit_vectors = normalize_rows(impostor_model.space.embed_faces(features))
    std = max(impostor_model.pool.impostor_std, impostor_model.prior_level / PAIR_Z_SCORE)
    best_index = scores.argmax()
    similarities, score_gaps = unit_vectors @ unit_vectors[best_index], scores[best_index] - scores
    is_match: Mask = similarities - score_gaps >= math.tanh(_REPEAT_Z_SCORE * std)
    is_match |= similarities >= math.tanh(_CERTAIN_REPEAT_Z_SCORE * std)
    is_match[best_index] = True
    return is_match


def is_nearer_to_negative(embeddings: Floats, similarities: Floats, negatives: Floats) -> Mask:
    """Return whether each face is more similar to a negative than its `similarities` entry says.

    `embeddings` is (n, axes), and `negatives` is (m, axes).
    """
    is_nearer: Mask = (embeddings @ negatives.T).max(axis=1, initial=-math.inf) > similarities
    return is_nearer


def _to_level(similarity: float) -> float:
    return math.atanh(min(max(similarity, -0.99), 0.99))


def _to_levels(similarities: Floats) -> Floats:
    levels: Floats = np.arctanh(np.clip(similarities, -0.99, 0.99))
    return levels


def _get_evidence_weight(person_count: float) -> float:
    return person_count / (person_count + _PRIOR_PEOPLE)


def _weigh_by_person(features: Floats, match_threshold: float) -> Floats:
    """Return (n,) weights that sum to about 1 over the faces of each person."""
    shifted = features - features[:1]  # keeps float32 precise where the offset is large
    gram = shifted @ shifted.T
    half_squares = gram.diagonal() / 2
    is_match = gram - half_squares - half_squares[:, None] >= match_threshold - 1
    weights: Floats = 1 / np.maximum(is_match.sum(axis=1, dtype=np.float32), 1)
    return weights


def _limit_faces_per_person(weights: Floats) -> Ids:
    """Return the rows of a sample in which no person's faces dominate the impostor scores.

    The more faces a person has above the limit, the fewer are kept: clustering leaves some of them
    among the impostors, where they would raise that person's own threshold.
    """
    keep_rates = np.minimum(weights.astype(np.float64) * _MAX_FACES_PER_PERSON, 1) ** 2
    is_thinned = keep_rates < 1
    quota = np.floor(np.cumsum(keep_rates * is_thinned))
    return np.flatnonzero(~is_thinned | (np.diff(quota, prepend=0) > 0))


def _cluster_sample(unit_vectors: Floats, similarities: Floats, threshold: float) -> Ids:
    """Return (n,) labels that join each face to its nearest neighbour, then similar clusters.

    Two clusters are joined if their means reach `threshold`, which single faces often do not.
    """
    count = len(similarities)
    if not count:
        return np.zeros(0, np.int64)
    ones, rows = np.ones(count, np.float32), np.arange(count)
    graph = csr_array((ones, (rows, similarities.argmax(axis=1))), (count, count))
    labels = connected_components(graph)[1]
    means = normalize_rows(csr_array((ones, (labels, rows))) @ unit_vectors)
    is_same_person = (means @ means.T >= threshold).astype(np.int8)
    return connected_components(is_same_person)[1][labels].astype(np.int64)


def _estimate_impostor_levels(
    similarities: Floats, cluster_ids: Ids, weights: Floats, person_count: float, prior_std: float
) -> tuple[float, float]:
    """Return the median and standard deviation of the levels between different clusters.

    A person may form several clusters, whose pairs would dominate an album without `weights`.
    """
    rows = slice(None, None, len(similarities) // 128 + 1)
    is_impostor = cluster_ids[rows, None] != cluster_ids
    if not is_impostor.any():
        return 0.0, prior_std
    levels = _to_levels(similarities[rows][is_impostor])
    pair_weights = np.outer(weights[rows], weights)[is_impostor].astype(np.float64)
    quantiles = np.quantile(levels, (0.01, 0.5, 0.99), weights=pair_weights, method="inverted_cdf")
    low, median, high = quantiles.tolist()
    std, weight = (high - low) / (2 * float(ndtri(0.99))), _get_evidence_weight(person_count)
    # Genuine pairs cannot inflate the lower half, so a few people suffice to overrule the prior.
    lower_variance = 2 * np.average(np.minimum(levels - median, 0) ** 2, weights=pair_weights)
    min_std = math.sqrt(lower_variance) * (1 - 1 / max(person_count, 1))
    return weight * median, max(weight * std + (1 - weight) * prior_std, min_std)


def _count_independent_faces(similarities: Floats, min_similarity: float, face_count: int) -> float:
    """Estimate the number of independent trials by the Poisson clumping heuristic."""
    sample_size = len(similarities)
    if not sample_size:
        return max(face_count, 1)
    rows, columns = np.nonzero(similarities > min_similarity)
    correlations = np.minimum(similarities[rows, columns], 1)
    # The probability that an impostor who matches one face of a pair matches the other too.
    overlaps = 2 * ndtr(-_OVERLAP_Z_SCORE * np.sqrt((1 - correlations) / (1 + correlations)))
    clump_sizes = 1 + np.bincount(rows, overlaps, sample_size) * face_count / sample_size
    return max(face_count * float(np.mean(1 / clump_sizes)), 1)
