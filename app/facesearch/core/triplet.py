"""Training of the projection W' on the triplet loss: equation 2 of the second paper."""

from collections.abc import Iterator

import numpy as np

from facesearch.core.arrays import Floats, Ids

_TRIPLETS_PER_STEP = 256
_MARGIN_RATIO = 0.5  # the loss's margin over the mean squared impostor distance
_LEARNING_RATE = 0.002  # the step length over the initial norm of W'
_MOMENTUM = 0.8


def apply_projection(projection: Floats, features: Floats) -> Floats:
    """Map (n, dimension) `features` through (outputs, dimension) `projection` to unit vectors."""
    projected = features @ projection.T
    return np.asarray(projected / np.linalg.norm(projected, axis=1, keepdims=True))


def iter_projections(features: Floats, labels: Ids) -> Iterator[Floats]:
    """Yield the identity, then W' after each step of stochastic gradient descent, without end."""
    order = np.argsort(labels, kind="stable")
    features, labels = features[order].astype(np.float32), labels[order]
    rng = np.random.default_rng(0)
    projection: Floats = np.eye(features.shape[1], dtype=np.float32)
    margin = _MARGIN_RATIO * 2 * float(apply_projection(projection, features).var(axis=0).sum())
    step_length = _LEARNING_RATE * float(np.linalg.norm(projection))
    velocity = np.zeros_like(projection)
    while True:
        yield projection
        anchors, positives = _sample_genuine_pairs(labels, rng)
        negatives = _find_hardest_negatives(projection, features, labels, anchors, rng)
        triplets = features[[anchors, positives, negatives]]
        _, gradient = compute_triplet_loss(projection, triplets, margin)
        velocity = _MOMENTUM * velocity + gradient / float(np.linalg.norm(gradient) or 1)
        projection = projection - step_length * velocity


def compute_triplet_loss(
    projection: Floats, triplets: Floats, margin: float
) -> tuple[float, Floats]:
    """Return the loss and its gradient with respect to `projection`.

    `triplets` is (3, n, dimension): the features of the anchors, positives and negatives.
    """
    projected = triplets @ projection.T
    norms = np.linalg.norm(projected, axis=2, keepdims=True)
    anchor, positive, negative = unit_vectors = projected / norms
    losses = margin + 2 * np.sum(anchor * (negative - positive), axis=1)
    unit_gradients = 2 * np.stack([negative - positive, -anchor, anchor]) * (losses > 0)[:, None]
    # Backpropagation through the normalization removes the radial component.
    radial = unit_vectors * np.sum(unit_gradients * unit_vectors, axis=2, keepdims=True)
    gradient = np.concatenate((unit_gradients - radial) / norms).T @ np.concatenate(triplets)
    return float(losses[losses > 0].sum()), gradient


def _sample_genuine_pairs(sorted_labels: Ids, rng: np.random.Generator) -> tuple[Ids, Ids]:
    """Return the anchor rows and, for each, a different row with the same label."""
    _, starts, counts = np.unique(sorted_labels, return_index=True, return_counts=True)
    people = rng.choice(np.flatnonzero(counts > 1), _TRIPLETS_PER_STEP)
    starts, counts = starts[people], counts[people]
    offsets = rng.integers(counts)
    return starts + offsets, starts + (offsets + rng.integers(1, counts)) % counts


def _find_hardest_negatives(
    projection: Floats, features: Floats, labels: Ids, anchors: Ids, rng: np.random.Generator
) -> Ids:
    """Return the row of each anchor's nearest impostor, among `anchors` and as many random rows."""
    batch = np.concatenate([anchors, rng.integers(len(labels), size=len(anchors))])
    unit_vectors = apply_projection(projection, features[batch])
    similarities = unit_vectors[: len(anchors)] @ unit_vectors.T
    similarities[labels[anchors, None] == labels[batch]] = -np.inf
    return np.asarray(batch[similarities.argmax(axis=1)])
