"""Synthetic faces with a brute-force search, which is the oracle of the index tests."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from more_itertools import sliced

from facesearch.core.basis import make_isotropic_basis
from facesearch.core.fit import fit_classifier
from facesearch.core.pool import Pool
from facesearch.core.starter import make_starter_pool
from facesearch.index.index import Index
from harness.synthetic import generate_faces

NO_IDS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Faces:
    pool: Pool
    features: np.ndarray
    ids: np.ndarray

    @classmethod
    def from_features(cls, features, pool=None):
        """Assign ids 7, 10, 13, ..., so that confusing a row with an id fails a test."""
        pool = pool or make_starter_pool(make_isotropic_basis(features.shape[1]))
        return cls(pool, features, 7 + 3 * np.arange(len(features)))

    @classmethod
    def generate(cls, person_count, photos_per_person=5, dimension=32, pool=None):
        return cls.from_features(
            generate_faces(person_count, photos_per_person, dimension)[0], pool
        )

    def __getitem__(self, rows):
        return Faces(self.pool, self.features[rows], self.ids[rows])

    @cached_property
    def codes(self):
        return self.pool.encode(self.features)

    def build_index(self, options, milvus=None):
        batches = zip(sliced(self.ids, 700), sliced(self.features, 700), strict=True)
        return Index.build(self.pool, options, batches, milvus)

    def add_to(self, index: Index) -> Index:
        return index.apply_changes(self.ids, self.features, NO_IDS)

    def remove_from(self, index: Index) -> Index:
        return index.apply_changes(NO_IDS, self.features[:0], self.ids)

    def fit_classifier(self, rows):
        return fit_classifier(self.pool, self.features[rows], self.features[:0])

    def score_exactly(self, classifier, ids):
        assert np.isin(ids, self.ids).all()
        return classifier.score(self.codes[np.searchsorted(self.ids, ids)])

    def find_top_k(self, classifier, k):
        """Return the true top `k` ids, by brute force over the stump outputs."""
        return self.ids[
            np.argsort(-(self.pool.decode_outputs(self.codes) @ classifier.weights))[:k]
        ]

    def search_index(self, index: Index, classifier, k, min_score=-math.inf, selection=None):
        """Return the top `k` ids, fetching and rescoring candidates until no other can win."""
        candidate_count = 2 * k
        while True:
            ids, scores, error_bound, is_complete = index.search(
                classifier, candidate_count, min_score, selection
            )
            exact_scores = self.score_exactly(classifier, ids)
            top = np.argsort(-exact_scores)[:k]
            if is_complete or exact_scores[top[-1]] >= scores[-1] + error_bound:
                return ids[top[exact_scores[top] >= min_score]]
            candidate_count *= 4
