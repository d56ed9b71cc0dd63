"""An exhaustive search of a large collection gives the same page as scoring every face."""

import math
from unittest.mock import patch

import numpy as np
import pytest

from facesearch.core.basis import make_isotropic_basis
from facesearch.core.fit import fit_classifier
from facesearch.core.starter import make_starter_pool
from facesearch.evaluation.gallery import ArrayFeatureSource, Gallery
from facesearch.index.options import IndexOptions
from facesearch.services.search import ranking
from facesearch.services.search.options import RankingCriteria
from facesearch.services.search.ranking import (
    FilterResult,
    MatchRule,
    Query,
    RankingOptions,
    rank_faces,
)
from harness.synthetic import generate_faces

FEATURES = generate_faces(300, 20, dimension=32)[0]
POOL = make_starter_pool(make_isotropic_basis(32))
CLASSIFIER = fit_classifier(POOL, FEATURES[:2], FEATURES[:0])
QUERIES = [
    Query(CLASSIFIER, MatchRule(CLASSIFIER)),
    Query.from_example(FEATURES[0], MatchRule(CLASSIFIER)),
]


@pytest.mark.parametrize(
    "index_options",
    [
        IndexOptions("coarse-to-fine", cells=40, probes=1),
        IndexOptions("pca", dimensions=2, refine=0),
    ],
    ids=lambda options: options.kind,
)
def test_exhaustive_search_misses_nothing_with_a_lossy_index(index_options, monkeypatch):
    gallery = Gallery.build(POOL, FEATURES, index_options)
    most_faces = FilterResult(gallery.index.select_faces(np.arange(3, len(FEATURES))))
    for query in QUERIES:
        for matches_only, filter_result in [(True, None), (False, None), (False, most_faces)]:
            criteria = RankingCriteria(matches_only=matches_only, exhaustive=True)
            options = RankingOptions(60, criteria, filter_result)
            actual = rank_faces(gallery, query, options)
            with monkeypatch.context() as direct_scoring:
                direct_scoring.setattr(ranking, "_MAX_DIRECTLY_SCORED_FACES", math.inf)
                expected = rank_faces(gallery, query, options)
            assert actual.ids.tolist() == expected.ids.tolist()
            assert actual.matches.tolist() == expected.matches.tolist()
    pages = [
        rank_faces(
            gallery, QUERIES[0], RankingOptions(60, RankingCriteria(**criteria))
        ).ids.tolist()
        for criteria in ({"matches_only": False}, {"matches_only": False, "exhaustive": True})
    ]
    assert pages[0] != pages[1]


def test_exhaustive_search_with_a_narrow_filter_reads_only_its_faces():
    gallery = Gallery.build(POOL, FEATURES, IndexOptions())
    filter_result = FilterResult(gallery.index.select_faces(np.array([5, 900])))
    options = RankingOptions(9, RankingCriteria(matches_only=False, exhaustive=True), filter_result)
    load_faces = ArrayFeatureSource.load_faces
    with patch.object(
        ArrayFeatureSource, "load_faces", autospec=True, side_effect=load_faces
    ) as spy:
        assert rank_faces(gallery, QUERIES[1], options).ids.tolist() == [5, 900]
    assert [call.args[1].tolist() for call in spy.call_args_list] == [[5, 900]]
