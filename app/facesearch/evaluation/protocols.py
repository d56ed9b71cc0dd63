"""The two retrieval protocols: classifiers fitted on the fly, and trained jointly with the pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.fit import fit_classifier
from facesearch.core.jointboost import Booster, build_classifiers
from facesearch.core.labels import MIN_PERSON_COUNT, find_frequent_labels
from facesearch.core.pool import Classifier, Pool
from facesearch.core.pool_learning import MAX_CLASSES, LearnedPool, learn_pool
from facesearch.core.starter import make_starter_pool
from facesearch.evaluation.dataset import Dataset, FittedFeatures
from facesearch.evaluation.gallery import Gallery
from facesearch.evaluation.learning_curve import measure_learning_curve
from facesearch.evaluation.methods import (
    RetrievalTask,
    add_speedups,
    evaluate_brute_force,
    evaluate_classifier_methods,
    evaluate_distance_filter,
    evaluate_example_methods,
    make_euclidean_search,
)
from facesearch.evaluation.split import Split, split_by_photo
from facesearch.index.options import IndexOptions

_MAX_QUERY_PEOPLE = 500
_DISTANCE_FILTER_DIMENSIONS = 200  # as in the first paper
# The size of the GentleBoost baseline.
_BOOSTING_ROUND_COUNT = 300
_MAX_BOOSTING_NEGATIVES = 6000
_PREFERRED_JOINT_FACE_COUNT = 10  # per person


def run_on_the_fly_protocol(
    dataset: Dataset, split: Split, rng: np.random.Generator
) -> dict[str, Any]:
    """Fit the recipe and pool to the training faces, and evaluate classifiers from the examples."""
    fitted = dataset.fit_features(split.training)
    features, labels = fitted.features, dataset.labels
    learned = _learn_training_pool(fitted, labels, split)
    pool = learned.pool
    query_labels = rng.permutation(split.find_query_labels(labels))[:_MAX_QUERY_PEOPLE]
    examples = [features[split.examples & (labels == label)] for label in query_labels]
    negative_rows = rng.permutation(np.flatnonzero(split.training & ~np.isin(labels, query_labels)))
    boosted = _boost_classifiers(pool, examples, features[negative_rows[:_MAX_BOOSTING_NEGATIVES]])

    def truncate_classifiers(max_stumps: int) -> list[Classifier]:
        return _fit_classifiers(learned.truncate_rounds(max_stumps).pool, examples)

    task = RetrievalTask(features[split.gallery], labels[split.gallery], query_labels)
    held_out_features, held_out_labels = features[split.held_out], labels[split.held_out]
    held_out_gallery = Gallery.build(pool, held_out_features, IndexOptions("coarse-to-fine"))
    results = [
        *evaluate_classifier_methods(task, _fit_classifiers(pool, examples), truncate_classifiers),
        evaluate_brute_force(task, boosted, "boosted-on-the-fly"),
        *evaluate_example_methods(held_out_gallery, held_out_labels),
    ]
    starter_classifiers = _fit_classifiers(make_starter_pool(fitted.basis), examples)
    starter_map = evaluate_brute_force(task, starter_classifiers, "starter")["map"]
    return {
        "methods": add_speedups(results),
        "split": _summarize_split(split, labels),
        "fitted": fitted.recipe_report,
        "pool": {"stumps": pool.stump_count, "starter_map": starter_map},
        "examples": measure_learning_curve(
            pool, fitted.match_threshold, held_out_features, held_out_labels, rng
        ),
    }


def run_joint_protocol(
    dataset: Dataset, split: Split, rng: np.random.Generator
) -> dict[str, Any] | None:
    """Evaluate JointBoost's classifiers on other photos of their people, as in the first paper.

    If `split` is by person, its faces are split again by photo. Return None if too few people have
    two training faces and one gallery face.
    """
    labels = dataset.labels
    if not split.has_overlapping_people(labels):
        included = split.training | split.held_out
        split = split_by_photo(labels, _select_joint_people(labels[included]), included, rng)
    class_labels = find_frequent_labels(labels[split.training], 2)[:MAX_CLASSES]
    if len(np.intersect1d(class_labels, labels[split.gallery])) < MIN_PERSON_COUNT:
        return None
    fitted = dataset.fit_features(split.training)
    features = fitted.features
    learned = _learn_training_pool(fitted, labels, split)
    query_labels = np.intersect1d(learned.class_labels, labels[split.gallery])

    def truncate_classifiers(max_stumps: int) -> list[Classifier]:
        classifier_by_label = learned.truncate_rounds(max_stumps).classifiers
        return [classifier_by_label[label] for label in query_labels.tolist()]

    task = RetrievalTask(features[split.gallery], labels[split.gallery], query_labels)
    examples = [features[split.training & (labels == label)] for label in query_labels]
    probes = np.array([person_examples[0] for person_examples in examples])
    classifiers = truncate_classifiers(learned.pool.stump_count)
    results = [
        *evaluate_classifier_methods(task, classifiers, truncate_classifiers),
        evaluate_distance_filter(task, classifiers, _DISTANCE_FILTER_DIMENSIONS),
        evaluate_brute_force(task, _fit_classifiers(learned.pool, examples), "closed-form"),
        task.evaluate_search("by-example", make_euclidean_search(task.features, probes)),
    ]
    return {
        "methods": add_speedups(results),
        "split": _summarize_split(split, labels),
        "pool": {"stumps": classifiers[0].pool.stump_count},
    }


def _select_joint_people(labels: Ids) -> Ids:
    """Return the most frequent labels, lowering the minimum face count until there are enough."""
    for min_faces in range(_PREFERRED_JOINT_FACE_COUNT, 2, -1):
        frequent_labels = find_frequent_labels(labels, min_faces)
        if len(frequent_labels) >= 2 * MIN_PERSON_COUNT:
            break
    return frequent_labels[:MAX_CLASSES]


def _learn_training_pool(fitted: FittedFeatures, labels: Ids, split: Split) -> LearnedPool:
    """Learn a pool with the starter pool's stump count, as the service does by default."""
    features, labels = fitted.features[split.training], labels[split.training]
    stump_count = make_starter_pool(fitted.basis).stump_count
    return learn_pool(features, labels, stump_count, lambda completed, total: None, fitted.basis)


def _fit_classifiers(pool: Pool, examples: Sequence[Floats]) -> list[Classifier]:
    return [
        fit_classifier(pool, person_examples, person_examples[:0]) for person_examples in examples
    ]


def _boost_classifiers(
    pool: Pool, examples: Sequence[Floats], negatives: Floats
) -> list[Classifier]:
    """Run GentleBoost for each person, against `negatives` and the other people's `examples`."""
    classes = np.repeat([*range(len(examples)), -1], [*map(len, examples), len(negatives)])
    booster = Booster(pool, pool.encode(np.concatenate([*examples, negatives])), classes)
    rounds = [booster.run_independent_round() for _ in range(_BOOSTING_ROUND_COUNT)]
    return build_classifiers(pool, booster.initial_biases, rounds)


def _summarize_split(split: Split, labels: Ids) -> dict[str, Any]:
    return {
        "training_faces": int(split.training.sum()),
        "training_people": len(np.unique(labels[split.training])),
        "database_faces": int(split.gallery.sum()),
        "same_people": split.has_overlapping_people(labels),
    }
