"""Finds or counts the matches on all pages of a search."""

import math

from facesearch.services.search.exhaustive import SearchableFaces
from facesearch.services.search.options import RankingCriteria
from facesearch.services.search.ranking import (
    FilterResult,
    Query,
    RankingOptions,
    ScoredFaces,
    rank_faces,
)

# Counting ranks every match, so it stops at these limits. Raw weights have a lower one, because
# they may match most of a collection.
_MAX_COUNTED_MATCHES = 100_000
_MAX_COUNTED_WEIGHT_MATCHES = 100
# A larger k makes a scan of the index slower, so k grows only until it exceeds the match count.
_INITIAL_K = 101
_K_GROWTH_FACTOR = 32


def find_all_matches(
    faces: SearchableFaces,
    query: Query,
    criteria: RankingCriteria,
    filter_result: FilterResult | None = None,
    limit: float = math.inf,
) -> ScoredFaces:
    """Return the best `limit` matches that satisfy `criteria`, whose `matches_only` is ignored."""
    criteria = criteria.model_copy(update={"matches_only": True})
    k = int(min(_INITIAL_K, limit))
    while True:
        matches = rank_faces(faces, query, RankingOptions(k, criteria, filter_result))
        if len(matches.ids) < k or k >= limit:
            return matches
        k = int(min(k * _K_GROWTH_FACTOR, limit))


def count_matches(faces: SearchableFaces, query: Query, options: RankingOptions) -> int | None:
    """Return the number of matches that satisfy `options`, or None if it is over the limit."""
    limit = _MAX_COUNTED_MATCHES if query.match_rule.decision else _MAX_COUNTED_WEIGHT_MATCHES
    matches = find_all_matches(faces, query, options.criteria, options.filter_result, limit + 1)
    return len(matches.ids) if len(matches.ids) <= limit else None
