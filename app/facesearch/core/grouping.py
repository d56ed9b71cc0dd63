"""Agglomerative clustering of unlabelled faces by person.

Clusters that are joined by an edge of the nearest-neighbour graph merge, highest PLDA log
likelihood ratio (LLR) first. A cluster is represented by its mean, so the cost of scoring an edge
is independent of the clusters' sizes. A z-score is a multiple of `ImpostorModel.impostor_std`.
"""

import math
from collections.abc import Callable

import numpy as np
from more_itertools import sliced
from scipy.sparse import csr_array

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.basis import HEAVY_TAIL_FACTOR, normalize_rows
from facesearch.core.matching import SAME_PERSON_Z_SCORE, ImpostorModel
from facesearch.core.quality import LOW_QUALITY, MIN_QUALITY

NEIGHBOUR_COUNT = 16

# The minimum LLR per effective axis for a merge, in each successive stage.
_LLR_THRESHOLDS = (0.7, 0.45, 0.3, 0.2, 0.14, 0.1, 0.075)
_MAX_ROUNDS_PER_STAGE = 30
# The fraction of faces that may have an impostor above the minimum similarity for a merge.
_MERGE_FALSE_MATCH_RATE = 0.15
_MAX_PAIR_RATE = 2e-4
_MIN_MEAN_FACE_QUALITY = 0.68
# A cluster's similarities are multiplied by its reliability, which is 0 for an unusable face.
_RELIABILITY_BY_QUALITY = ((MIN_QUALITY, LOW_QUALITY), (0.6, 1.0))

# Photos from one session share pose and lighting, so averaging never removes all noise.
_IDENTITY_RATIO_DISCOUNT = 0.8
_IRREDUCIBLE_NOISE_RATIO = 0.2
_BURST_SIMILARITY = 0.8  # a cluster with a higher mean similarity counts as fewer photos

_CANNOT_LINK_Z_SCORE = 2.0  # less similar faces of one photo would not merge anyway
# Cannot-link pairs that block a merge, per face of the smaller cluster. Fewer may be collages.
_CANNOT_LINK_RATIO = 0.1
_MAX_LARGE_CLUSTERS = 10_000
_BATCH_SIZE = 1024
_EDGE_BATCH_SIZE = 1 << 18  # bounds the temporary memory of passes over all edges


def group_faces(
    features: Floats,
    photo_ids: Ids,
    impostor_model: ImpostorModel,
    neighbours: Ids,
    report_progress: Callable[[float], None] = lambda _: None,
) -> Ids:
    """Return (n,) consecutive cluster labels for (n, dimension) `features`.

    `photo_ids` is (n,), with -1 for a face without a photo. `neighbours` is (n, k): the rows of
    each face's nearest neighbours, padded with -1. `report_progress` gets the completed fraction
    before each round, and may raise to cancel.
    """
    if not len(features):
        return np.zeros(0, np.int64)
    graph = _ClusterGraph(features, photo_ids, impostor_model)
    graph.add_neighbour_edges(neighbours)
    effective_axes = (HEAVY_TAIL_FACTOR / impostor_model.pool.impostor_std) ** 2
    for stage, llr_threshold in enumerate(_LLR_THRESHOLDS):
        graph.connect_large_clusters()
        for _ in range(_MAX_ROUNDS_PER_STAGE):
            report_progress(stage / len(_LLR_THRESHOLDS))
            if not graph.merge_clusters(llr_threshold * effective_axes):
                break
    cluster_ids = _dissolve_degraded_clusters(graph.cluster_ids, features, impostor_model)
    return np.unique(cluster_ids, return_inverse=True)[1]


def _dissolve_degraded_clusters(
    cluster_ids: Ids, features: Floats, impostor_model: ImpostorModel
) -> Ids:
    """Split into single faces each cluster whose faces have mainly their degradation in common.

    Averaging keeps what is common, so such a cluster's mean has a lower quality than its faces.
    """
    rows = np.arange(len(features))
    _, labels, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    membership = csr_array(((1 / sizes[labels]).astype(np.float32), (labels, rows)))
    means = sliced(membership @ features, _BATCH_SIZE)
    qualities = np.concatenate([impostor_model.measure_quality(batch) for batch in means])
    return np.where(qualities[labels] >= _MIN_MEAN_FACE_QUALITY, cluster_ids, rows)


class _ClusterGraph:
    """Clusters and their candidate merges. A cluster's id is the row of one of its faces."""

    def __init__(self, features: Floats, photo_ids: Ids, impostor_model: ImpostorModel) -> None:
        face_count, space = len(features), impostor_model.space
        self.cluster_ids: Ids = np.arange(face_count)  # by face
        self._sizes = np.ones(face_count, np.float32)  # by cluster id; 0 once merged into another
        self._means = np.empty((face_count, len(space.centre)), np.float32)  # of unit vectors
        self._reliabilities = np.empty(face_count, np.float32)  # the mean over the cluster
        for start in range(0, face_count, _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            self._means[rows] = normalize_rows(space.embed_faces(features[rows]))
            quality = impostor_model.measure_quality(features[rows])
            self._reliabilities[rows] = np.interp(quality, *_RELIABILITY_BY_QUALITY, left=0)
        self._identity_ratio = space.pool.basis.identity_ratio.astype(np.float32)
        self._cannot_link = _find_cannot_link_pairs(
            self._means, photo_ids, impostor_model.impostor_std
        )
        self._edges = np.zeros((2, 0), np.int32)
        self._edge_llrs: Floats = np.zeros(0, np.float32)
        pair_rate = _MERGE_FALSE_MATCH_RATE / impostor_model.independent_face_count
        self._min_similarity = impostor_model.compute_pair_threshold(min(pair_rate, _MAX_PAIR_RATE))

    def add_neighbour_edges(self, neighbours: Ids) -> None:
        """Add an edge from each face to each of its (n, k) `neighbours` that is not -1."""
        keys = np.empty(neighbours.shape, np.int64)
        for rows in sliced(np.arange(len(neighbours)), _BATCH_SIZE):
            others = np.where(neighbours[rows] >= 0, neighbours[rows], rows[:, None])
            keys[rows] = self._encode_pairs(rows[:, None], others)
        self._add_edges(keys.ravel())

    def _add_edges(self, keys: Ids) -> None:
        """Add and score the distinct edges among the encoded pairs `keys`, which it sorts."""
        keys.sort()
        is_distinct = np.append(True, keys[1:] != keys[:-1])
        edges, llrs = [self._edges], [self._edge_llrs]
        for start in range(0, len(keys), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            pairs = np.stack(np.divmod(keys[batch][is_distinct[batch]], len(self._sizes)))
            pairs = pairs[:, pairs[0] != pairs[1]]
            edges.append(pairs.astype(np.int32))
            llrs.append(self._compute_llrs(*pairs))
        self._edges, self._edge_llrs = np.concatenate(edges, axis=1), np.concatenate(llrs)

    def connect_large_clusters(self) -> None:
        """Add edges between large clusters, whose faces' neighbours may all be internal."""
        largest = np.argsort(-self._sizes)[:_MAX_LARGE_CLUSTERS]
        clusters = largest[self._sizes[largest] > NEIGHBOUR_COUNT // 2]
        unit_means = normalize_rows(self._means[clusters])
        k = min(NEIGHBOUR_COUNT, len(clusters))
        for rows in sliced(np.arange(len(clusters)), _BATCH_SIZE):
            nearest = np.argpartition(-unit_means[rows] @ unit_means.T, k - 1)[:, :k]
            self._add_edges(self._encode_pairs(clusters[rows, None], clusters[nearest]).ravel())

    def merge_clusters(self, min_llr: float) -> bool:
        """Run one round of merges over edges of at least `min_llr`; return whether any exist."""
        eligible = np.flatnonzero(self._edge_llrs >= min_llr)
        eligible = eligible[~self._is_merge_blocked(*self._edges[:, eligible])]
        if not len(eligible):
            return False
        ascending = eligible[np.argsort(self._edge_llrs[eligible])]
        targets = self._select_merge_targets(self._edges[:, ascending].astype(np.int64))
        is_changed = np.bincount(targets, minlength=len(targets)) != 1
        self._merge_means(targets, np.flatnonzero(is_changed))
        self.cluster_ids = targets[self.cluster_ids]

        is_stale = is_changed[self._edges[0]] | is_changed[self._edges[1]]
        stale_batches = sliced(self._edges.T[is_stale], _EDGE_BATCH_SIZE)
        self._edges, self._edge_llrs = self._edges[:, ~is_stale], self._edge_llrs[~is_stale]
        keys = [self._encode_pairs(*targets[batch.T]) for batch in stale_batches]
        self._add_edges(np.concatenate([targets[:0], *keys]))
        return True

    def _select_merge_targets(self, edges: Ids) -> Ids:
        """Return each cluster's new id, given (2, m) `edges` in ascending order of LLR.

        Of two mutual best neighbours, the lower id is a root. A cluster merges into its best
        neighbour if that is a root, and otherwise keeps its id.
        """
        ids = np.arange(len(self._sizes))
        best_edges = np.full(len(ids), -1)
        for endpoints in edges:
            np.maximum.at(best_edges, endpoints, np.arange(len(endpoints)))
        targets = np.where(best_edges >= 0, edges.sum(axis=0)[best_edges] - ids, ids)
        is_root = (targets[targets] == ids) & (ids <= targets)
        targets = np.where(is_root[targets] & ~is_root, targets, ids)

        # If both clusters of a cannot-link pair target one root, only the higher LLR merges.
        first, second = self.cluster_ids[self._cannot_link]
        conflicts = (targets[first] == targets[second]) & (first != second)
        conflicts &= ~is_root[first] & ~is_root[second]
        excluded = np.where(best_edges[first] < best_edges[second], first, second)[conflicts]
        targets[excluded] = excluded
        return targets

    def _merge_means(self, targets: Ids, changed_ids: Ids) -> None:
        roots, root_indices = np.unique(targets[changed_ids], return_inverse=True)
        member_sizes = self._sizes[changed_ids]
        shape = len(roots), len(self._sizes)
        membership = csr_array((member_sizes, (root_indices, changed_ids)), shape)
        root_sizes = np.bincount(root_indices, member_sizes)
        sums = membership @ self._means
        self._means[roots] = np.divide(sums, root_sizes[:, None], out=sums)
        self._reliabilities[roots] = membership @ self._reliabilities / root_sizes
        self._sizes[changed_ids] = 0
        self._sizes[roots] = root_sizes

    def _compute_llrs(self, first: Ids, second: Ids) -> Floats:
        """Return each cluster pair's same-person LLR, or -inf below the minimum similarity."""
        x, y = self._means[first], self._means[second]
        norm_products = np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))
        reliabilities = self._reliabilities[first] * self._reliabilities[second]
        is_similar = reliabilities * np.vecdot(x, y) > self._min_similarity * norm_products
        x, x_correlation = self._standardize_means(first[is_similar])
        y, y_correlation = self._standardize_means(second[is_similar])
        # On each axis, (x, y) is bivariate normal with this correlation if they are one person.
        correlation = x_correlation * y_correlation
        determinant = 1 - correlation**2
        exponent = correlation * (2 * x * y - correlation * (x**2 + y**2)) / determinant
        llrs = np.full(len(first), -np.inf, np.float32)
        llrs[is_similar] = (exponent - np.log(determinant)).sum(axis=1) / 2
        return llrs

    def _standardize_means(self, clusters: Ids) -> tuple[Floats, Floats]:
        """Return the (clusters, axes) standardized means, and their correlation with identity."""
        means, ratio = self._means[clusters], self._identity_ratio
        redundancy = (np.vecdot(means, means) - _BURST_SIMILARITY) / (1 - _BURST_SIMILARITY)
        inverse_size = np.maximum(1 / self._sizes[clusters], redundancy)
        noise = _IRREDUCIBLE_NOISE_RATIO + (1 - _IRREDUCIBLE_NOISE_RATIO) * inverse_size
        identity_variance = _IDENTITY_RATIO_DISCOUNT * ratio
        variance = identity_variance + (1 - identity_variance) * noise[:, None]
        standardized = normalize_rows(means / np.sqrt(variance)) * np.sqrt(ratio.sum() / ratio)
        return standardized, np.sqrt(identity_variance / variance)

    def _is_merge_blocked(self, first: Ids, second: Ids) -> Mask:
        """Return whether each cluster pair shares too many photos to be one person."""
        cannot_link = np.sort(self._encode_pairs(*self.cluster_ids[self._cannot_link]))
        keys = self._encode_pairs(first, second)
        counts = np.searchsorted(cannot_link, keys, "right") - np.searchsorted(cannot_link, keys)
        smaller_sizes = np.minimum(self._sizes[first], self._sizes[second])
        is_blocked: Mask = counts >= _CANNOT_LINK_RATIO * smaller_sizes
        return is_blocked

    def _encode_pairs(self, first: Ids, second: Ids) -> Ids:
        """Return one integer key for each unordered pair of cluster ids."""
        lower = np.minimum(first, second, dtype=np.int64)
        keys: Ids = lower * len(self._sizes) + np.maximum(first, second)
        return keys


def _find_cannot_link_pairs(unit_vectors: Floats, photo_ids: Ids, impostor_std: float) -> Ids:
    """Return the (2, pairs) rows of faces in one photo that are similar, but not near-identical."""
    lower_bound = math.tanh(_CANNOT_LINK_Z_SCORE * impostor_std)
    upper_bound = math.tanh(SAME_PERSON_Z_SCORE * impostor_std)
    order = np.argsort(photo_ids)
    photos, starts, counts = np.unique(photo_ids[order], return_index=True, return_counts=True)
    is_multi_face = (photos >= 0) & (counts > 1)
    pairs = [np.zeros((2, 0), np.int64)]
    for start, count in zip(starts[is_multi_face], counts[is_multi_face], strict=True):
        rows = order[start : start + count]
        similarity = np.triu(unit_vectors[rows] @ unit_vectors[rows].T, 1)
        pairs.append(rows[np.argwhere((similarity > lower_bound) & (similarity < upper_bound)).T])
    return np.concatenate(pairs, axis=1)
