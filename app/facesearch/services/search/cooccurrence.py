"""Implements `together_with`: restricts a search to photos that also show other people."""

from collections.abc import Sequence

import numpy as np

from facesearch.services.search.all_matches import find_all_matches
from facesearch.services.search.exhaustive import SearchableFaces
from facesearch.services.search.options import RankingCriteria
from facesearch.services.search.ranking import FilterResult, Query


def filter_by_cooccurrence(
    faces: SearchableFaces,
    query: Query,
    other_queries: Sequence[Query],
    exhaustive: bool,
    filter_result: FilterResult | None,
) -> FilterResult:
    """Return the matches of `query` in whose photo each of `other_queries` matches another face."""
    criteria = RankingCriteria(exhaustive=exhaustive)
    matches = find_all_matches(faces, query, criteria, filter_result)
    matches = matches.take(matches.photo_ids >= 0)
    for other_query in other_queries:
        other_matches = find_all_matches(faces, other_query, criteria)
        photo_ids = np.sort(other_matches.photo_ids)
        starts = photo_ids.searchsorted(matches.photo_ids)
        counts_in_photo = photo_ids.searchsorted(matches.photo_ids, "right") - starts
        # A face that matches both queries does not count as the second person.
        matches = matches.take(counts_in_photo > np.isin(matches.ids, other_matches.ids))
    return FilterResult(faces.index.select_faces(matches.ids))
