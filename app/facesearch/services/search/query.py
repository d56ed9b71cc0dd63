"""Builds the query for each kind of search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.mining import train_classifiers
from facesearch.core.pool import Classifier, Pool
from facesearch.errors import ConflictError, InvalidInputError
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.training import build_match_rule, create_person_query
from facesearch.services.search.ranking import MatchRule, Query
from facesearch.store.repositories.examples import Example

_MAX_WEIGHT = 1e30  # Keeps the sum over all stumps within the range of float32.


class RawWeights(NamedTuple):
    """A classifier sent in the request, with one weight per stump of the pool `pool_id`."""

    weights: Sequence[float]
    bias: float
    pool_id: str


def build_classifier_query(
    state: CollectionState, examples: Sequence[Example], mine: bool, false_match_rate: float
) -> Query:
    """Return a query that ranks by a classifier trained on `examples`."""
    person_query = create_person_query(state, examples)
    ranker = train_classifiers(person_query, mine).ranking_classifier
    return Query(ranker, build_match_rule(person_query, examples, false_match_rate))


def build_similarity_query(
    state: CollectionState, features: Floats, face_id: int | None, false_match_rate: float
) -> Query:
    """Return a query that ranks by similarity to `features`, of shape (dimension,).

    `face_id` is set if the example is a stored face, which then always matches.
    """
    examples = [Example(True, features, face_id)]
    match_rule = build_match_rule(create_person_query(state, examples), examples, false_match_rate)
    return Query.from_example(features, match_rule)


def build_weights_query(pool: Pool, model: RawWeights) -> Query:
    """Return a query that matches where H(x) >= 0, since there are no examples to calibrate on."""
    if model.pool_id != pool.id:
        detail = (
            f"`pool_id` is {model.pool_id[:100]!r}, but this collection's pool is {pool.id!r}. "
            "Fit the weights again on the collection's pool."
        )
        raise ConflictError("pool_mismatch", detail)
    weights = np.array(model.weights, np.float64)
    if len(weights) != pool.stump_count:
        detail = f"`weights` has {len(weights)} values, but the pool has {pool.stump_count} stumps."
        raise InvalidInputError("wrong_dimension", detail)
    if not (magnitude := np.abs(np.append(weights, model.bias)).max()) < _MAX_WEIGHT:
        detail = (
            f"`weights` or `bias` has a value of magnitude {magnitude:g}. "
            f"Each must be finite, with a magnitude below {_MAX_WEIGHT:g}."
        )
        raise InvalidInputError("not_finite", detail)
    if not weights.any():
        raise InvalidInputError("bad_weights", "`weights` are all 0. At least one must be nonzero.")
    classifier = Classifier(pool, weights, model.bias)
    return Query(classifier, MatchRule(classifier))
