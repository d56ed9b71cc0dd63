"""An in-memory gallery that is searched with the service's own index and ranking code."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.basis import Basis
from facesearch.core.candidates import FaceBatch
from facesearch.core.fit import make_similarity_classifier
from facesearch.core.pool import Classifier, Pool
from facesearch.core.starter import make_starter_pool
from facesearch.index.index import Index
from facesearch.index.options import IndexOptions
from facesearch.services.search.options import RankingCriteria
from facesearch.services.search.ranking import MatchRule, Query, RankingOptions, rank_faces

_ALL_FACES = RankingCriteria(matches_only=False)


@dataclass(frozen=True, eq=False)
class ArrayFeatureSource:
    rows: Floats  # (n, dimension)

    def load_faces(self, face_ids: Ids) -> FaceBatch:
        return FaceBatch(face_ids, self.rows[face_ids], np.full(len(face_ids), -1))

    def list_face_ids_in_photos(self, photo_ids: Ids) -> Ids:
        return np.empty(0, np.int64)

    def iter_faces(self, face_ids: Ids | None = None) -> Iterator[FaceBatch]:
        yield self.load_faces(np.arange(len(self.rows)) if face_ids is None else face_ids)


@dataclass(frozen=True, eq=False)
class Gallery:
    """Faces without photos, as a source for the service's ranking. A face's id is its row."""

    features: ArrayFeatureSource
    index: Index

    @classmethod
    def build(cls, pool: Pool, features: Floats, options: IndexOptions) -> Self:
        return cls(
            ArrayFeatureSource(features),
            Index.build(pool, options, [(np.arange(len(features)), features)]),
        )

    def search_by_classifier(self, classifier: Classifier, k: int) -> Ids:
        return rank_faces(
            self, Query(classifier, MatchRule(classifier)), RankingOptions(k, _ALL_FACES)
        ).ids

    def search_by_example(self, row: int, k: int) -> Ids:
        classifier, rms_error = make_similarity_classifier(self.index.pool, self.features.rows[row])
        query = Query(classifier, self._trivial_match_rule, self.features.rows[row], rms_error)
        return rank_faces(self, query, RankingOptions(k, _ALL_FACES)).ids

    def search_without_rescoring(self, classifier: Classifier, k: int) -> Ids:
        return self.index.search(classifier, k).ids

    @cached_property
    def _trivial_match_rule(self) -> MatchRule:
        """Return a one-axis rule of negligible cost, for searches that measure only the order."""
        basis = self.index.pool.basis
        pool = make_starter_pool(
            Basis(basis.centre, basis.projection[:, :1], np.ones(1), np.ones(1))
        )
        return MatchRule(Classifier(pool, np.zeros(pool.stump_count), 0))
