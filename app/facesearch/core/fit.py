"""Closed-form fitting of a classifier's weights over a pool.

A classifier is the PLDA log likelihood ratio of "same person" to "impostor", rescaled to a
similarity: 0 for the average impostor and 1 for a duplicate of the examples. Its score H is that
similarity minus `compute_score_offset(pool)`.
"""

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.basis import MAX_SIMILARITY_THRESHOLD, PAIR_Z_SCORE
from facesearch.core.pool import Classifier, Pool

_MAX_NEGATIVES = 200  # only the highest-scoring negatives enter the regression
# The ridge penalty per unit of impostor variance, so it is stronger with fewer effective axes.
_NEGATIVE_RIDGE = 135
# The negatives' target similarity over the score offset. A lower target reduces genuine recall.
_NEGATIVE_TARGET_RATIO = 0.8
_MIN_NEGATIVE_EXCESS = 0.02  # in similarity, so that a negative below the target still has effect


def compute_score_offset(pool: Pool) -> float:
    """Return the similarity at which H is 0, where the false match rate is about 1 in 10,000."""
    return min(float(np.tanh(PAIR_Z_SCORE * pool.impostor_std)), MAX_SIMILARITY_THRESHOLD)


def fit_classifier(pool: Pool, examples: Floats, negatives: Floats) -> Classifier:
    """Fit a classifier to (n, dimension) `examples` of a person and (m, dimension) `negatives`."""
    return fit_weighted_classifier(pool, examples, np.ones(len(examples)), negatives)


def fit_weighted_classifier(
    pool: Pool, examples: Floats, example_weights: Floats, negatives: Floats
) -> Classifier:
    """Fit a classifier in which example i counts as `example_weights[i]` photos."""
    basis = pool.basis
    axis_std = basis.axis_std
    standardized = basis.project(examples) / axis_std
    photo_count = example_weights.sum()
    mean = example_weights @ standardized / photo_count

    # On each standardized axis an impostor is N(0, 1) and a genuine face is
    # N(reliability * mean, genuine_variance), so the log likelihood ratio is quadratic.
    reliability = photo_count * basis.between / (photo_count * basis.between + basis.within)
    genuine_variance = 1 - reliability * basis.identity_ratio
    linear, quadratic = reliability * mean / genuine_variance, (1 - 1 / genuine_variance) / 2

    # The prototype, which gets similarity 1, is the mean rescaled to the examples' own norm.
    squared_norms = np.square(np.vstack([mean, standardized])) @ basis.identity_ratio
    mean_squared_norm = example_weights @ squared_norms[1:] / photo_count
    prototype = mean * np.sqrt(mean_squared_norm / (squared_norms[0] or 1.0))
    if len(negatives):
        negatives = basis.project(negatives) / axis_std
        linear = linear - _compute_correction(pool, linear, quadratic, prototype, negatives)

    def compute_terms(coordinates: Floats, axes: Ids) -> Floats:
        z_scores = coordinates / axis_std[axes]
        terms: Floats = (linear[axes] + quadratic[axes] * z_scores) * z_scores
        return terms

    weights = pool.tabulate_terms(compute_terms).weights
    outputs = np.where((prototype * axis_std)[pool.stump_axes] > pool.thresholds, 1.0, -1.0)
    weights = weights / (abs(weights @ (outputs - pool.mean_outputs)) or 1.0)
    bias = -float(weights @ pool.mean_outputs) - compute_score_offset(pool)
    return Classifier(pool, weights, bias)


def _compute_correction(
    pool: Pool, linear: Floats, quadratic: Floats, prototype: Floats, negatives: Floats
) -> Floats:
    """Return the (axes,) vector to subtract from `linear` to lower the scores of `negatives`.

    It is a kernel ridge regression on the negatives' components orthogonal to `prototype`, so the
    prototype's score does not change. Both are in standardized coordinates.
    """
    faces = np.vstack([prototype, negatives])
    scores = faces @ linear + (faces**2 - 1) @ quadratic
    excess = scores[1:] / (scores[0] or 1.0) - _NEGATIVE_TARGET_RATIO * compute_score_offset(pool)
    hardest = np.argsort(-excess)[:_MAX_NEGATIVES]
    excess, negatives = np.maximum(excess[hardest], _MIN_NEGATIVE_EXCESS), negatives[hardest]

    axis_weights = pool.basis.identity_ratio * pool.retained_variance
    parallel = negatives @ (axis_weights * prototype) / (axis_weights @ prototype**2 or 1.0)
    orthogonal = negatives - np.outer(parallel, prototype)
    kernel = (orthogonal * axis_weights) @ orthogonal.T
    # The penalty grows with the number of hard negatives, so each further one has less effect.
    hard_count = max(int(np.count_nonzero(excess > _MIN_NEGATIVE_EXCESS)), 1)
    ridge = _NEGATIVE_RIDGE * pool.impostor_std**2 * np.sqrt(hard_count) * axis_weights.sum()
    coefficients = np.linalg.solve(kernel + ridge * np.eye(len(kernel)), excess * scores[0])
    correction: Floats = axis_weights * (coefficients @ orthogonal)
    return correction


def make_similarity_classifier(pool: Pool, example: Floats) -> tuple[Classifier, float]:
    """Return a classifier that approximates `1 - |example - x|^2/2`, and its RMS error."""
    basis = pool.basis
    centred = example - basis.centre
    linear, squared_norms = basis.inverse_projection @ centred, basis.squared_axis_norms

    def compute_terms(coordinates: Floats, axes: Ids) -> Floats:
        terms: Floats = (linear[axes] - squared_norms[axes] * coordinates / 2) * coordinates
        return terms

    term_sum = pool.tabulate_terms(compute_terms)
    bias = term_sum.bias + 1 - float(centred @ centred) / 2
    classifier = Classifier(pool, term_sum.weights, bias)

    variances = basis.between + basis.within
    lost_variance = variances * (1 - pool.retained_variance)
    noise = (linear**2 + squared_norms**2 * variances) @ lost_variance + basis.cross_term_variance
    # Quantization also biases impostor scores upwards and the example's own score downwards.
    impostor_error = squared_norms @ lost_variance / 2
    example_error = 1 - float(classifier.score(pool.encode(example[None]))[0])
    return classifier, float(np.sqrt(noise + impostor_error**2 + (example_error / 2) ** 2))
