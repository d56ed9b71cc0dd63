"""Retrieval error against the number of examples, for the classifier and for two baselines."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.expansion import PersonQuery
from facesearch.core.labels import find_frequent_labels, shuffle_within_person
from facesearch.core.matching import SAMPLE_SIZE, ImpostorModel
from facesearch.core.metrics import compute_mean_average_precision, compute_score_ranks
from facesearch.core.mining import train_classifiers
from facesearch.core.pool import Pool
from facesearch.evaluation.gallery import Gallery
from facesearch.evaluation.split import MAX_EXAMPLES
from facesearch.index.options import IndexOptions
from facesearch.services.search.expansion import search_candidates

_MIN_QUERY_PEOPLE = 10
# These limits bound the running time.
_MAX_QUERY_PEOPLE = 200
_MAX_IMPOSTOR_FACES = 20_000


def measure_learning_curve(
    pool: Pool, match_threshold: float, features: Floats, labels: Ids, rng: np.random.Generator
) -> dict[str, Any]:
    """Return 1 - mAP by method and example count, with fixed query people and a fixed gallery."""
    max_examples = _select_max_examples(labels)
    query_labels = rng.permutation(find_frequent_labels(labels, max_examples + 1))[
        :_MAX_QUERY_PEOPLE
    ]
    is_used = np.isin(labels, query_labels) | (rng.permutation(len(labels)) < _MAX_IMPOSTOR_FACES)
    features, labels = features[is_used], labels[is_used]
    is_example = np.isin(labels, query_labels) & (shuffle_within_person(labels, rng) < max_examples)
    gallery = Gallery.build(pool, features[~is_example], IndexOptions("scan"))
    codes = pool.encode(gallery.features.rows)
    sample = rng.permutation(gallery.features.rows)[:SAMPLE_SIZE]
    impostor_model = ImpostorModel.from_sample(pool, match_threshold, len(codes), sample)
    search = partial(search_candidates, gallery, np.empty(0, np.int64))
    half_squared_norms = np.square(gallery.features.rows).sum(axis=1) / 2

    def score_gallery(examples: Floats) -> dict[str, Floats]:
        query = PersonQuery(impostor_model, examples, examples[:0], search)
        result = train_classifiers(query, mine=True)
        # Minus half the squared distance from each example to each face.
        similarities = examples @ gallery.features.rows.T - half_squared_norms
        similarities -= np.square(examples).sum(axis=1, keepdims=True) / 2
        return {
            "classifier with mining": result.ranking_classifier.score(codes),
            "classifier": result.match_classifier.score(codes),
            "mean of examples": similarities.mean(axis=0),
            "nearest example": similarities.max(axis=0),
        }

    example_counts = list(range(1, max_examples + 1))
    ranks = defaultdict[str, list[list[Floats]]](lambda: [[] for _ in example_counts])
    for label in query_labels:
        examples = rng.permutation(features[is_example & (labels == label)])
        relevant = labels[~is_example] == label
        for count in example_counts:
            for method, scores in score_gallery(examples[:count]).items():
                ranks[method][count - 1].append(compute_score_ranks(scores, relevant))
    errors = {
        method: [1 - compute_mean_average_precision(query_ranks) for query_ranks in ranks_by_count]
        for method, ranks_by_count in ranks.items()
    }
    return {"counts": example_counts, "people": len(query_labels), "error": errors}


def _select_max_examples(labels: Ids) -> int:
    """Return the largest example count that leaves enough people with a face to retrieve."""
    min_people = min(_MIN_QUERY_PEOPLE, len(find_frequent_labels(labels, 2)))
    counts = range(1, MAX_EXAMPLES + 1)
    return max(
        count for count in counts if len(find_frequent_labels(labels, count + 1)) >= min_people
    )
