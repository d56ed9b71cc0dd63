"""Training of the ranking classifier: confident matches are mined as additional examples."""

from dataclasses import dataclass

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.expansion import MAX_FACE_WEIGHT, PersonQuery
from facesearch.core.fit import fit_classifier, fit_weighted_classifier
from facesearch.core.pool import Classifier

MAX_MINED_FACES = 10
_MAX_EXAMPLES_FOR_MINING = 4  # with more, mining had no net gain in the accuracy benchmark
_MINING_FALSE_MATCH_RATE = 0.2  # A wrongly mined face changes only the order, so this is lenient.
# A mined face's weight rises linearly over this similarity range, below and above that threshold.
_RAMP_BELOW_THRESHOLD, _RAMP_ABOVE_THRESHOLD = 0.06, 0.12
_MAX_SUPPORT = 0.1  # the largest similarity that a candidate gains from the other candidates


@dataclass(frozen=True, eq=False)
class TrainingResult:
    ranking_classifier: Classifier  # fitted to the examples and mined faces; a search's score
    match_classifier: Classifier  # fitted to the examples only
    mined_ids: Ids


def train_classifiers(query: PersonQuery, mine: bool) -> TrainingResult:
    pool, examples = query.model.pool, query.examples
    classifier = fit_classifier(pool, examples, query.negatives)
    if not mine or len(examples) > _MAX_EXAMPLES_FOR_MINING:
        return TrainingResult(classifier, classifier, np.empty(0, np.int64))
    weights = _weigh_seeds(query)
    mined = query.seeds.faces.select_rows(weights > 0)
    if not len(mined.ids):
        return TrainingResult(classifier, classifier, mined.ids)
    features = np.concatenate([examples, mined.features])
    weights = np.concatenate([np.ones(len(examples)), weights[weights > 0]])
    ranking_classifier = fit_weighted_classifier(pool, features, weights, query.negatives)
    return TrainingResult(ranking_classifier, classifier, mined.ids)


def _weigh_seeds(query: PersonQuery) -> Floats:
    """Return the (n,) example weights of `query.seeds`, at most `MAX_MINED_FACES` of them not 0."""
    seeds = query.seeds
    similarities = seeds.embeddings @ query.template.prototype
    is_eligible = (seeds.novelty > 0) & ~np.tril(seeds.is_duplicate, -1).any(axis=1)
    is_eligible &= ~query.is_vetoed(seeds, similarities)
    # Fewer examples gain more from mining, which justifies accepting less certain faces.
    threshold = query.model.compute_threshold(query.template, _MINING_FALSE_MATCH_RATE)
    ramp_start = threshold - _RAMP_BELOW_THRESHOLD / len(query.examples)

    def compute_weights(scores: Floats) -> Floats:
        ratios = (scores - ramp_start) / (_RAMP_BELOW_THRESHOLD + _RAMP_ABOVE_THRESHOLD)
        weights: Floats = MAX_FACE_WEIGHT * np.clip(ratios, 0, 1) * is_eligible
        weights[np.argsort(-ratios * is_eligible)[MAX_MINED_FACES:]] = 0
        return weights

    example_sum = query.example_embeddings.sum(axis=0)
    supported = seeds.score_leave_one_out(example_sum, compute_weights(similarities))
    return compute_weights(np.minimum(supported, similarities + _MAX_SUPPORT))
