"""An in-memory collection scored without an index, so that accuracy excludes index error."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats, Mask
from facesearch.core.candidates import FaceBatch
from facesearch.core.expansion import PersonQuery
from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE, ImpostorModel, select_sample_ids
from facesearch.core.pool import Classifier
from facesearch.core.starter import make_starter_pool
from facesearch.vision.pack import Pack
from scripts.benchmarks.labelled_faces import LabelledFaces

# Photos that a person needs in order to be searched for: five examples and one to retrieve.
MIN_PHOTOS_PER_PERSON = 6


class ExactCollection:
    def __init__(self, faces: LabelledFaces, pack: Pack) -> None:
        self.faces = faces
        self.pool = make_starter_pool(pack.basis)
        self._one_hot_codes = self.pool.to_one_hot(self.pool.encode(faces.features))
        rows = np.arange(len(faces))
        self.batch = FaceBatch(rows, faces.features, rows)  # Face and photo ids are row numbers.
        sample = faces.features[select_sample_ids(rows)]
        self.impostor_model = ImpostorModel.from_sample(
            self.pool, pack.match_threshold, len(faces), sample, pack.quality_model
        )

    def score_faces(self, classifier: Classifier) -> Floats:
        return self._one_hot_codes @ classifier.table.astype(np.float32).ravel() + classifier.bias

    def create_query(
        self, examples: Floats, negatives: Floats | None = None, excluded: Mask | bool = False
    ) -> PersonQuery:
        """Return the query of (count, dimension) `examples`, which ignores the `excluded` faces."""

        def search(classifier: Classifier, k: int, min_score: float) -> tuple[FaceBatch, bool]:
            scores = np.where(excluded, -np.inf, self.score_faces(classifier))
            return self.batch.select_top(scores, k, min_score)

        negatives = examples[:0] if negatives is None else negatives
        return PersonQuery(self.impostor_model, examples, negatives, search)

    def predict_matches(
        self,
        examples: Floats,
        negatives: Floats | None = None,
        false_match_rate: float = DEFAULT_FALSE_MATCH_RATE,
    ) -> Mask:
        """Return the `match` decision for each face."""
        decision = self.create_query(examples, negatives).decide_matches(false_match_rate)
        if decision.is_complete:
            return np.isin(self.batch.ids, decision.matches.ids)
        return decision.match_faces(self.batch, self.score_faces(decision.classifier))


@dataclass(frozen=True)
class MatchCounts:
    """Face counts, which can be summed over searches."""

    true_matches: int = 0
    false_matches: int = 0
    genuine_faces: int = 0  # faces of the person searched for, matched or not

    @classmethod
    def from_masks(cls, is_match: Mask, is_genuine: Mask) -> Self:
        masks = (is_match & is_genuine, is_match & ~is_genuine, is_genuine)
        return cls(*(int(mask.sum()) for mask in masks))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.true_matches + other.true_matches,
            self.false_matches + other.false_matches,
            self.genuine_faces + other.genuine_faces,
        )

    @property
    def precision(self) -> float:
        return self.true_matches / max(self.true_matches + self.false_matches, 1)

    @property
    def recall(self) -> float:
        return self.true_matches / max(self.genuine_faces, 1)
