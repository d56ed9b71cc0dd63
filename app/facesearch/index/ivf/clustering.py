"""Assigns faces to IVF cells by k-means, in nearly linear time."""

import math
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids
from facesearch.core.pca import Pca
from facesearch.index.ivf.decoding import CodeDecoder
from facesearch.index.packing import PackedCodes

# A cell number encodes only about 10 bits of a face, so k-means uses the highest-variance axes.
_PCA_DIMENSIONS = 64
_MAX_PCA_SAMPLES = 10_000  # faces
_TRAINING_FACES_PER_CELL = 200
_KMEANS_ITERATIONS = 15
MAX_FLAT_CENTROIDS = 1024  # above this, the nearest centroid is found with a second-level IVF
_CENTROID_PROBES = 8  # nprobe of that IVF
_PROJECTION_BATCH_SIZE = 4096  # rows; bounds the memory of decoded points


def cluster_faces(decoder: CodeDecoder, packed: PackedCodes, cell_count: int) -> Ids:
    """Train `cell_count` centroids, and return the cell number of each row of `packed`."""
    faiss.omp_set_num_threads(1)
    pca = _fit_weighted_pca(decoder, packed)
    sample = _sample_codes(packed, _TRAINING_FACES_PER_CELL * cell_count)
    points = np.concatenate(list(_iter_projections(decoder, pca, sample)))
    centroid_index = _create_centroid_index(points, cell_count)
    kmeans = faiss.Clustering(points.shape[1], cell_count)
    kmeans.niter = _KMEANS_ITERATIONS
    kmeans.min_points_per_centroid = 1
    kmeans.max_points_per_centroid = len(points)
    kmeans.train(points, centroid_index)
    return _find_nearest_cells(centroid_index, _iter_projections(decoder, pca, packed))


def assign_to_cells(
    decoder: CodeDecoder, packed: PackedCodes, rows_by_cell: list[Ids], added_codes: PackedCodes
) -> Ids:
    """Return the nearest cell of each of `added_codes`. `rows_by_cell` indexes `packed`."""
    if not len(added_codes):
        return np.empty(0, np.int64)
    faiss.omp_set_num_threads(1)
    pca = _fit_weighted_pca(decoder, packed)
    means = [decoder.decode_points(packed[rows]).mean(axis=0) for rows in rows_by_cell]
    centroids = pca.project(np.array(means))
    centroid_index = _create_centroid_index(centroids, len(centroids))
    centroid_index.add(centroids)
    return _find_nearest_cells(centroid_index, _iter_projections(decoder, pca, added_codes))


def _sample_codes(packed: PackedCodes, count: int) -> PackedCodes:
    rows = np.random.default_rng(0).choice(len(packed), min(count, len(packed)), replace=False)
    return packed[rows]


def _fit_weighted_pca(decoder: CodeDecoder, packed: PackedCodes) -> Pca:
    """Weight the axes as classifiers do, so that the faces of a cell get similar scores."""
    weights = decoder.axis_weights
    points = decoder.decode_points(_sample_codes(packed, _MAX_PCA_SAMPLES)) * weights
    pca = Pca.fit(points, min(_PCA_DIMENSIONS, points.shape[1]))
    return Pca(pca.mean / weights, pca.axes * weights[:, None])


def _iter_projections(decoder: CodeDecoder, pca: Pca, packed: PackedCodes) -> Iterator[Floats]:
    for batch in sliced(packed, _PROJECTION_BATCH_SIZE):
        yield pca.project(decoder.decode_points(batch))


def _create_centroid_index(training_points: Floats, cell_count: int) -> Any:
    """Create an empty FAISS index for nearest-centroid queries."""
    dimension = training_points.shape[1]
    if cell_count <= MAX_FLAT_CENTROIDS:
        return faiss.IndexFlatL2(dimension)
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(dimension), dimension, 2 * math.isqrt(cell_count))
    index.cp.min_points_per_centroid = 1
    index.nprobe = _CENTROID_PROBES
    index.train(training_points)
    return index


def _find_nearest_cells(centroid_index: Any, batches: Iterator[Floats]) -> Ids:
    cells: Ids = np.concatenate([centroid_index.assign(points, 1).ravel() for points in batches])
    return cells.clip(0)  # FAISS returns -1 if the probed lists contain no centroid
