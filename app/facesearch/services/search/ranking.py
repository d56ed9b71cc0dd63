"""Rescores an index's approximate candidates exactly, and returns one page of ranked faces."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids, Mask, is_in_sorted
from facesearch.core.candidates import FaceBatch
from facesearch.core.expansion import MatchDecision
from facesearch.core.fit import make_similarity_classifier
from facesearch.core.matching import ImpostorModel, select_photo_matches
from facesearch.core.pool import Classifier
from facesearch.index.candidates import Candidates
from facesearch.index.selection import Selection
from facesearch.services.search.exhaustive import (
    SearchableFaces,
    scan_by_classifier,
    scan_by_similarity,
)
from facesearch.services.search.options import RankingCriteria

# The candidate counts are heuristics that affect only speed: the scan is repeated with
# `_CANDIDATE_GROWTH_FACTOR` times as many candidates until the page is final.
_EXTRA_CANDIDATES = 20
_MAX_INITIAL_CANDIDATES = 16_384  # A forged cursor can claim any `returned_count`.
_CANDIDATE_GROWTH_FACTOR = 4
_EXTRA_RESCORED_FACES = 16  # added to each batch, because a row costs less than another query
_MAX_DIRECTLY_SCORED_FACES = 4096  # An exhaustive search of more faces selects candidates first.
_MAX_ROWS_PER_LOAD = 16_384  # bounds the memory for features during rescoring
# The error bound of a similarity search, in standard deviations of `Query.ranker_error`.
_RANKER_ERROR_DEVIATIONS = 3


def _make_empty_ids() -> Ids:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class MatchRule:
    """A face matches if `classifier` scores it at least 0, or as `decision` says if there is one.

    `confirmed_ids` and `rejected_ids`, both ascending, override that. With a `decision`, a match
    is suppressed by a better one of another person in the same photo.
    """

    classifier: Classifier
    decision: MatchDecision | None = None
    confirmed_ids: Ids = field(default_factory=_make_empty_ids)
    rejected_ids: Ids = field(default_factory=_make_empty_ids)


@dataclass(frozen=True, eq=False)
class Query:
    """Faces are ranked by `ranker`, or by similarity to `example`, which `ranker` approximates."""

    ranker: Classifier
    match_rule: MatchRule
    example: Floats | None = None  # (dimension,)
    ranker_error: float = 0.0  # standard deviation of that approximation's error
    # The confirmed faces and the decision's matches, scored once for all searches by this query.
    known_matches: list["ScoredFaces"] = field(default_factory=list, init=False)
    # The same in their final order, by the value of `one_per_photo`, if they are all the matches.
    ranked_matches: dict[bool, "ScoredFaces"] = field(default_factory=dict, init=False)

    @classmethod
    def from_example(cls, example: Floats, match_rule: MatchRule) -> Self:
        ranker, ranker_error = make_similarity_classifier(match_rule.classifier.pool, example)
        return cls(ranker, match_rule, example, ranker_error)

    @property
    def ranks_by_match_classifier(self) -> bool:
        return self.ranker is self.match_rule.classifier


class FilterResult(NamedTuple):
    """The faces that satisfy a filter."""

    selection: Selection
    splits_photos: bool = False  # whether it may contain only some of a photo's faces


class Position(NamedTuple):
    """The last face of the previous page, and the number of faces on all previous pages."""

    score: float = math.inf
    face_id: int = 0
    returned_count: int = 0


_FIRST_PAGE = Position()
_DEFAULT_CRITERIA = RankingCriteria()


@dataclass(frozen=True, eq=False)
class RankingOptions:
    """Selects the top `k` faces after `after` that satisfy `criteria` and `filter_result`."""

    k: int
    criteria: RankingCriteria = field(default_factory=lambda: _DEFAULT_CRITERIA)
    filter_result: FilterResult | None = None
    after: Position = _FIRST_PAGE

    @property
    def min_score(self) -> float:
        return -math.inf if self.criteria.min_score is None else self.criteria.min_score


class ScoredFaces(NamedTuple):
    """Parallel arrays of shape (face_count,)."""

    ids: Ids
    scores: Floats  # the ranking scores
    matches: Mask
    photo_ids: Ids  # negative for a face without a photo
    match_scores: Floats  # the scores of the match rule's classifier

    def take(self, rows: Ids | Mask | slice) -> "ScoredFaces":
        return ScoredFaces._make([column[rows] for column in self])


_NO_FACES = ScoredFaces(
    _make_empty_ids(), np.empty(0), np.empty(0, bool), _make_empty_ids(), np.empty(0)
)


def compute_similarity(features: Floats, example: Floats) -> Floats:
    """Return 1 - |features - example|^2 / 2 over the last axis: the cosine, for unit vectors."""
    scores: Floats = 1 - np.square(features - example).sum(axis=-1, dtype=np.float64) / 2
    return scores


def rank_faces(faces: SearchableFaces, query: Query, options: RankingOptions) -> ScoredFaces:
    """Return the top `options.k` faces, by descending score and then by ascending id."""
    subset = options.filter_result.selection if options.filter_result else faces.index
    if options.criteria.exhaustive and len(subset) <= _MAX_DIRECTLY_SCORED_FACES:
        scored = _load_and_score(faces, query, subset.get_ids())
        return _select_page(faces, query, options, scored, -math.inf)

    known_matches = _score_known_matches(faces, query)
    decision = query.match_rule.decision
    are_matches_known = decision and decision.is_complete and not options.criteria.exhaustive
    if options.filter_result is not None:
        # The scan of a subset can find faces that an approximate index missed for the decision.
        known_matches = known_matches.take(subset.contains_faces(known_matches.ids))
    elif options.criteria.matches_only and are_matches_known:
        return _select_known_page(faces, query, options, known_matches)
    elif are_matches_known and (page := _rank_by_codes(faces, query, options)):
        return page
    return _rank_candidates(faces, query, options, known_matches)


def _rank_candidates(
    faces: SearchableFaces, query: Query, options: RankingOptions, known_matches: ScoredFaces
) -> ScoredFaces:
    """Rescore more and more of the index's candidates, until no other face can enter the page."""
    required_count = min(options.after.returned_count, len(faces.index)) + options.k
    candidate_count = get_initial_candidate_count(required_count)
    if options.criteria.matches_only or options.criteria.one_per_photo:
        candidate_count *= _CANDIDATE_GROWTH_FACTOR  # Some candidates will be dropped.
    elif query.ranker_error > 0:
        candidate_count *= _CANDIDATE_GROWTH_FACTOR**2  # An approximate ranker has a wider bound.
    candidate_count = min(candidate_count, _MAX_INITIAL_CANDIDATES)
    # The known matches match at any score, so the index may not return them.
    batches = [known_matches] if len(known_matches.ids) else []
    while True:
        candidates = _search_candidates(faces, query, options, candidate_count)
        for ids, max_remaining_score in _iter_rescore_batches(candidates, required_count):
            if batches:
                scored_ids = np.sort(np.concatenate([batch.ids for batch in batches]))
                ids = ids[~is_in_sorted(ids, scored_ids)]
            batches.append(_load_and_score(faces, query, ids))
            page = _select_page(faces, query, options, _concatenate(batches), max_remaining_score)
            if len(page.ids) == options.k or max_remaining_score == -math.inf:
                return page
        candidate_count *= _CANDIDATE_GROWTH_FACTOR


def get_initial_candidate_count(required_count: int) -> int:
    """Return a count that covers the index's error bound, since a second scan costs more."""
    return 3 * required_count // 2 + _EXTRA_CANDIDATES


def _rank_by_codes(
    faces: SearchableFaces, query: Query, options: RankingOptions
) -> ScoredFaces | None:
    """Return a first page without reading features, given that the query's matches are known.

    Return None if the page depends on the faces' photos or features, or on a second scan.
    """
    index, k = faces.index, options.k
    if (
        options.after.returned_count
        or query.example is not None
        or not index.supports_exhaustive_search
    ):
        return None
    if options.criteria.one_per_photo or options.criteria.min_score is not None:
        return None
    ids, scores, error_bound, is_complete = index.search(
        query.ranker, get_initial_candidate_count(k)
    )
    max_remaining_score = -math.inf if is_complete else scores[-1] + error_bound
    # The index may have missed a match, so the best matches are added to its candidates.
    matches = _rank_known_matches(faces, query, one_per_photo=False).take(slice(k))
    is_other = (ids[:, None] != matches.ids).all(axis=1)
    ids = np.concatenate([matches.ids, ids[is_other]])
    scores = np.concatenate(
        [matches.scores, index.score_faces(query.ranker, ids[len(matches.ids) :])]
    )
    rows = np.lexsort((ids, -scores))[:k]
    if not is_complete and scores[rows[-1]] <= max_remaining_score:
        return None
    unknown = np.full(len(rows), -1)
    return ScoredFaces(ids[rows], scores[rows], rows < len(matches.ids), unknown, unknown)


def _search_candidates(
    faces: SearchableFaces, query: Query, options: RankingOptions, candidate_count: int
) -> Candidates:
    """Return candidates whose `error_bound` is relative to the exact ranking score."""
    selection = options.filter_result.selection if options.filter_result else None
    rule, is_exhaustive = query.match_rule, options.criteria.exhaustive
    search = partial(scan_by_classifier, faces) if is_exhaustive else faces.index.search
    ranker_error_bound = _RANKER_ERROR_DEVIATIONS * query.ranker_error
    min_score = options.min_score - ranker_error_bound
    if options.criteria.matches_only and query.ranks_by_match_classifier:
        min_score = max(min_score, 0.0)
    elif options.criteria.matches_only:
        matches = search(rule.classifier, candidate_count, 0.0, selection)
        if matches.is_complete:
            # Match scores do not bound ranking scores, so every candidate must be rescored.
            return matches._replace(error_bound=math.inf)
    if is_exhaustive and query.example is not None:
        return scan_by_similarity(
            faces, query.example, candidate_count, options.min_score, selection
        )
    candidates = search(query.ranker, candidate_count, min_score, selection)
    # The two errors are independent, so they add in quadrature.
    return candidates._replace(error_bound=math.hypot(candidates.error_bound, ranker_error_bound))


def _iter_rescore_batches(
    candidates: Candidates, required_count: int
) -> Iterator[tuple[Ids, float]]:
    """Yield growing batches of ids, best first, each with a bound on the remaining exact scores."""
    ids, scores, error_bound, is_complete = candidates
    start, end = 0, len(ids)
    if end > required_count:
        # Candidates within one `error_bound` of the k-th score usually suffice. Going up to
        # 1.5 bounds avoids a second query, and is done if it adds only about a quarter more.
        kth_score = scores[required_count - 1]
        narrow_count = int(np.sum(scores >= kth_score - error_bound))
        wide_count = int(np.sum(scores >= kth_score - 1.5 * error_bound))
        end = min(wide_count, narrow_count + narrow_count // 4 + _EXTRA_RESCORED_FACES)
    while 0 < end < len(ids):
        yield ids[start:end], float(scores[end]) + error_bound
        start, end = end, 2 * end + _EXTRA_RESCORED_FACES
    if is_complete:
        yield ids[start:], -math.inf
    else:
        yield ids[start:], float(scores[-1]) + error_bound if len(scores) else math.inf


def _score_known_matches(faces: SearchableFaces, query: Query) -> ScoredFaces:
    if not query.known_matches:
        rule = query.match_rule
        batches = (
            [_load_and_score(faces, query, rule.confirmed_ids)] if len(rule.confirmed_ids) else []
        )
        if rule.decision is not None:
            batches.append(_score_batch(query, rule.decision.matches))
        query.known_matches.append(_concatenate(batches) if batches else _NO_FACES)
    return query.known_matches[0]


def _load_and_score(faces: SearchableFaces, query: Query, ids: Ids) -> ScoredFaces:
    id_batches = sliced(ids, _MAX_ROWS_PER_LOAD) if len(ids) > _MAX_ROWS_PER_LOAD else [ids]
    batches = map(faces.features.load_faces, id_batches)
    return _concatenate([_score_batch(query, batch) for batch in batches])


def _score_batch(query: Query, batch: FaceBatch) -> ScoredFaces:
    rule = query.match_rule
    codes = rule.classifier.pool.encode(batch.features)
    match_scores = rule.classifier.score(codes)
    if query.example is not None:
        scores = compute_similarity(batch.features, query.example)
    else:
        scores = match_scores if query.ranks_by_match_classifier else query.ranker.score(codes)
    matches = rule.decision.match_faces(batch, match_scores) if rule.decision else match_scores >= 0
    if len(rule.confirmed_ids):
        matches |= is_in_sorted(batch.ids, rule.confirmed_ids)
    if len(rule.rejected_ids):
        matches &= ~is_in_sorted(batch.ids, rule.rejected_ids)
    return ScoredFaces(batch.ids, scores, matches, batch.photo_ids, match_scores)


def _concatenate(batches: list[ScoredFaces]) -> ScoredFaces:
    if len(batches) == 1:
        return batches[0]
    return ScoredFaces._make(np.concatenate(column) for column in zip(*batches, strict=True))


def _select_known_page(
    faces: SearchableFaces, query: Query, options: RankingOptions, matches: ScoredFaces
) -> ScoredFaces:
    """Return a page of `matches`, which are all of the query's."""
    if options.criteria.min_score is not None:
        return _select_page(faces, query, options, matches, -math.inf)
    return _slice_page(_rank_known_matches(faces, query, options.criteria.one_per_photo), options)


def _rank_known_matches(faces: SearchableFaces, query: Query, one_per_photo: bool) -> ScoredFaces:
    if one_per_photo not in query.ranked_matches:
        matches = _score_known_matches(faces, query)
        all_pages = RankingOptions(len(matches.ids), RankingCriteria(one_per_photo=one_per_photo))
        ranked = _select_page(faces, query, all_pages, matches, -math.inf)
        query.ranked_matches[one_per_photo] = ranked
    return query.ranked_matches[one_per_photo]


def _select_page(
    faces: SearchableFaces,
    query: Query,
    options: RankingOptions,
    scored: ScoredFaces,
    max_remaining_score: float,
) -> ScoredFaces:
    """Apply `options` to the faces whose rank is final: those above `max_remaining_score`."""
    is_final = scored.scores > max_remaining_score
    rows = np.flatnonzero(is_final & (scored.scores >= options.min_score))
    ranked = scored.take(rows[np.lexsort((scored.ids[rows], -scored.scores[rows]))])
    rule = query.match_rule
    if rule.decision is not None:
        photo_faces = ranked
        if options.filter_result and options.filter_result.splits_photos:
            # A face that the filter excludes can still suppress another face of its photo.
            face_ids = faces.features.list_face_ids_in_photos(ranked.photo_ids[ranked.matches])
            photo_faces = _load_and_score(faces, query, face_ids)
        if suppressed_ids := _find_suppressed_matches(faces, rule.decision.model, photo_faces):
            unconfirmed_ids = np.setdiff1d(suppressed_ids, rule.confirmed_ids)
            ranked.matches[np.isin(ranked.ids, unconfirmed_ids)] = False
    if options.criteria.matches_only:
        ranked = ranked.take(ranked.matches)
    if options.criteria.one_per_photo:
        # A face without a photo forms its own group.
        group_ids = np.where(ranked.photo_ids < 0, -ranked.ids, ranked.photo_ids)
        ranked = ranked.take(np.sort(np.unique(group_ids, return_index=True)[1]))
    return _slice_page(ranked, options)


def _slice_page(ranked: ScoredFaces, options: RankingOptions) -> ScoredFaces:
    if options.after.returned_count:
        last_score, last_face_id, _ = options.after
        is_later_tie = (ranked.scores == last_score) & (ranked.ids > last_face_id)
        ranked = ranked.take((ranked.scores < last_score) | is_later_tie)
    return ranked.take(slice(options.k))


def _find_suppressed_matches(
    faces: SearchableFaces, impostor_model: ImpostorModel, scored: ScoredFaces
) -> list[int]:
    """Return the ids of matches that are a different person from their photo's best match."""
    rows_by_photo: dict[int, list[int]] = {}
    match_rows = np.flatnonzero(scored.matches & (scored.photo_ids >= 0))
    photo_ids = scored.photo_ids[match_rows]
    for row, photo_id in zip(match_rows.tolist(), photo_ids.tolist(), strict=True):
        rows_by_photo.setdefault(photo_id, []).append(row)
    row_groups = [rows for rows in rows_by_photo.values() if len(rows) > 1]
    if not row_groups:
        return []
    batch = faces.features.load_faces(scored.ids[np.concatenate(row_groups)])
    features_by_id = dict(zip(batch.ids.tolist(), batch.features, strict=True))
    suppressed_ids = []
    for rows in row_groups:
        ids = scored.ids[rows]
        if all(face_id in features_by_id for face_id in ids):  # False after a concurrent delete.
            features = np.stack([features_by_id[face_id] for face_id in ids])
            is_match = select_photo_matches(scored.match_scores[rows], features, impostor_model)
            suppressed_ids += ids[~is_match].tolist()
    return suppressed_ids
