"""Builds the k-nearest-neighbour graph that face grouping uses.

Large inputs are divided into overlapping cells, and faces are compared only within a cell. The
number of comparisons per face is bounded up to two million faces, so the time is nearly linear.
"""

import math
from collections.abc import Callable

import faiss
import numpy as np
from more_itertools import sliced
from numpy.typing import NDArray

from facesearch.core.arrays import Floats, Ids

# A face is compared with every centroid, and then with about as many faces.
_MAX_CELL_COUNT = 16_384
_MAX_EXACT_COUNT = 40_000  # faces; up to this size, brute force is about as fast
_MIN_CELLS_PER_FACE, _MAX_CELLS_PER_FACE = 12, 28
_MAX_CELL_SIZE = 8192  # Duplicates share all their cells, so a larger cell is split.
_NEIGHBOURS_PER_CELL = 8
_BATCH_SIZE = 4096  # faces between two progress reports

# A neighbour as its squared distance's float32 bits, then its row, so that one sort ranks them.
_NeighbourKeys = NDArray[np.uint64]
_NO_NEIGHBOUR = np.iinfo(np.uint64).max  # Its row is -1 as an int32.

ProgressCallback = Callable[[float], None]  # takes the completed fraction, and may raise to cancel


def find_nearest_neighbours(
    features: Floats,
    k: int,
    max_exact_count: int = _MAX_EXACT_COUNT,
    report_progress: ProgressCallback = lambda _: None,
) -> Ids:
    """Return the (n, k) nearest other rows of (n, dimension) `features`, padded with -1.

    Neighbours are sorted by distance, and are approximate if n exceeds `max_exact_count`.
    """
    face_count = len(features)
    faiss.omp_set_num_threads(1)
    keys = np.full((face_count, k), _NO_NEIGHBOUR, np.uint64)
    if face_count <= max_exact_count:
        all_rows = np.arange(face_count)
        for rows in sliced(all_rows, _BATCH_SIZE):
            report_progress(rows[0] / face_count)
            _update_neighbours(keys, rows, features[rows], all_rows, features, k)
    else:
        cells = _assign_cells(features, lambda fraction: report_progress(fraction / 2))
        for cell_index, cell in enumerate(cells):
            report_progress((1 + cell_index / len(cells)) / 2)
            for rows in sliced(cell, _MAX_CELL_SIZE):
                members = features[rows]
                _update_neighbours(keys, rows, members, rows, members, _NEIGHBOURS_PER_CELL)
    return keys.astype(np.int32).astype(np.int64)


def _assign_cells(features: Floats, report_progress: ProgressCallback) -> list[Ids]:
    """Return the rows of each cell. Centroids are random faces, which balances the cells."""
    face_count = len(features)
    cell_count = min(
        _MAX_CELL_COUNT, _MAX_CELLS_PER_FACE * math.isqrt(face_count), face_count // 3 + 1
    )
    cells_per_face = max(round(cell_count / math.sqrt(face_count)), _MIN_CELLS_PER_FACE)
    cells_per_face = min(cells_per_face, cell_count)
    centroids = features[np.random.default_rng(0).choice(face_count, cell_count, replace=False)]
    # With unit-length centroids, those near the mean do not attract most of the faces.
    mean = centroids.mean(axis=0)
    centroids = np.ascontiguousarray(centroids - mean, np.float32)
    faiss.normalize_L2(centroids)
    assignments = np.empty((face_count, cells_per_face), np.uint16)
    for start in range(0, face_count, _BATCH_SIZE):
        report_progress(start / face_count)
        batch = slice(start, start + _BATCH_SIZE)
        assignments[batch] = faiss.knn(
            features[batch] - mean, centroids, cells_per_face, faiss.METRIC_INNER_PRODUCT
        )[1]
    rows = np.argsort(assignments, axis=None, kind="stable")
    rows //= cells_per_face
    return np.split(rows, np.cumsum(np.bincount(assignments.ravel()))[:-1])


def _update_neighbours(
    keys: _NeighbourKeys,
    probe_rows: Ids,
    probes: Floats,
    gallery_rows: Ids,
    gallery: Floats,
    count: int,
) -> None:
    """Merge each probe's `count` nearest other faces in `gallery` into its row of `keys`."""
    distances, positions = faiss.knn(probes, gallery, min(count + 1, len(gallery)))
    rows, known_keys = gallery_rows[positions], keys[probe_rows]
    new_keys = np.abs(distances).view(np.uint32).astype(np.uint64) << 32 | rows.astype(np.uint64)
    is_known = rows == probe_rows[:, None]
    for known_rows in known_keys.astype(np.int32).T:
        is_known |= rows == known_rows[:, None]
    new_keys[is_known] = _NO_NEIGHBOUR
    keys[probe_rows] = np.sort(np.hstack([known_keys, new_keys]))[:, : keys.shape[1]]
