"""Ranks scattered rows of a row-major code array by their whole codes."""

import faiss
import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids
from facesearch.core.pool import GROUP_STATES, Classifier
from facesearch.index.candidates import Candidates, merge_candidates
from facesearch.index.packing import PackedCodes, add_group_pairs

_BITS_PER_BYTE = 8
_BATCH_SIZE = 65_536  # rows; bounds the memory of their copy


def rank_rows(packed: PackedCodes, classifier: Classifier, rows: Ids, k: int) -> Candidates:
    """Return the top `k` of `rows` of `packed`. The only error is that of float32 sums."""
    code_size = packed.shape[1]
    table = np.zeros((2 * code_size, GROUP_STATES), np.float32)
    table[: len(classifier.table)] = classifier.table / classifier.table_scale
    error_bound = 2 * code_size**2 * float(np.finfo(np.float32).eps) * classifier.table_scale
    # With each byte's score as a one-dimensional centroid, the product with ones is the sum.
    quantizer = faiss.ProductQuantizer(code_size, code_size, _BITS_PER_BYTE)
    centroids = faiss.rev_swig_ptr(quantizer.centroids.data(), quantizer.centroids.size())
    centroids[:] = add_group_pairs(table[0::2], table[1::2]).ravel()
    parts = []
    for batch in sliced(rows, _BATCH_SIZE):
        positions, sums = _search_codes(quantizer, packed.take(batch, axis=0), min(k, len(batch)))
        scores = sums.astype(np.float64) * classifier.table_scale + classifier.bias
        parts.append(Candidates(batch[positions], scores, error_bound, len(batch) <= k))
    return merge_candidates(parts, k)


def _search_codes(
    quantizer: faiss.ProductQuantizer, codes: PackedCodes, k: int
) -> tuple[Ids, Floats]:
    positions, sums = np.empty(k, np.int64), np.empty(k, np.float32)
    heap = faiss.float_minheap_array_t()
    heap.nh, heap.k, heap.ids, heap.val = 1, k, faiss.swig_ptr(positions), faiss.swig_ptr(sums)
    ones = np.ones(quantizer.d, np.float32)
    faiss.omp_set_num_threads(1)
    quantizer.search_ip(faiss.swig_ptr(ones), 1, faiss.swig_ptr(codes), len(codes), heap)
    return positions, sums
