import numpy as np
import pytest

from facesearch.core.basis import make_isotropic_basis, normalize_rows
from facesearch.core.candidates import FaceBatch
from facesearch.core.expansion import PersonQuery
from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE, ImpostorModel, select_sample_ids
from facesearch.core.quality import QualityModel
from facesearch.core.starter import make_starter_pool
from harness.synthetic import generate_faces

POOL = make_starter_pool(make_isotropic_basis(128))


class Degradation:
    """Moves features towards one direction, as blur does with a real encoder."""

    def __init__(self):
        self._direction = generate_faces(1, 1, seed=77)[0]
        references = generate_faces(60, 1, seed=78)[0]
        clean = normalize_rows(references[:12] + 0.45 * self._direction)
        self.quality_model = QualityModel.fit(POOL.basis, clean, self.apply(references[12:]))

    def apply(self, features, strength=2.0):
        return normalize_rows(features + strength * self._direction)


@pytest.fixture(scope="session")
def degradation():
    return Degradation()


@pytest.fixture(scope="session")
def predict_matches():
    """Return a function that gives the match mask of a collection's `features`."""

    def predict(
        features,
        examples,
        negatives=None,
        false_match_rate=DEFAULT_FALSE_MATCH_RATE,
        pool=POOL,
        match_threshold=0.4,
        quality_model=None,
    ):
        rows, codes = np.arange(len(features)), pool.encode(features)
        faces, sample = FaceBatch(rows, features, rows), features[select_sample_ids(rows)]
        model = ImpostorModel.from_sample(pool, match_threshold, len(rows), sample, quality_model)

        def search(classifier, k, min_score):
            return faces.select_top(classifier.score(codes), k, min_score)

        query = PersonQuery(
            model, examples, examples[:0] if negatives is None else negatives, search
        )
        decision = query.decide_matches(false_match_rate)
        is_match = decision.match_faces(faces, decision.classifier.score(codes))
        if decision.is_complete:
            assert np.array_equal(rows[is_match], decision.matches.ids)
        return is_match

    return predict
