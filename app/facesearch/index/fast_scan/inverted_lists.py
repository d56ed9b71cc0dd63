"""Stores and scans 4-bit codes in the inverted lists of a FAISS `IndexIVFPQFastScan`."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Self

import faiss
import numpy as np

from facesearch.core.arrays import Codes, Floats, Ids
from facesearch.core.pool import GROUP_STATES, GROUP_STUMPS
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import Candidates
from facesearch.index.fast_scan.quantized_table import QuantizedTable
from facesearch.index.packing import BLOCK_SIZE, PackedCodes, from_blocks, to_blocks

_BITS_PER_CODE = 4
# Values of FAISS's `implem`. Its default kernel is for batches, and half as fast for one query.
HEAP_KERNEL = 10
RESERVOIR_KERNEL = 11  # faster from a few hundred results
_BLOCKS_PER_CHUNK = 128  # layout conversions work on chunks that fit the CPU cache


class InvertedLists:
    """One list per IVF cell, or a single list for a full scan. Immutable once filled."""

    def __init__(self, sizes: Ids, code_size: int, kernel: int = HEAP_KERNEL) -> None:
        self.sizes = sizes  # rows per list
        self.code_size = code_size
        self.row_count = int(sizes.sum())
        self._index = _create_faiss_index(len(sizes), 2 * code_size)
        self._index.implem = kernel
        self._index.ntotal = self.row_count
        self._lists = self._index.invlists
        for list_number, size in enumerate(sizes.tolist()):
            self._lists.resize(list_number, size)

    @classmethod
    def from_codes(
        cls, packed: PackedCodes, assignments: Ids | None = None, kernel: int = HEAP_KERNEL
    ) -> Self:
        """Put row r of `packed` in list `assignments[r]`, or by default in list 0."""
        if assignments is None:
            assignments = np.zeros(len(packed), np.int64)
        lists = cls(np.bincount(assignments, minlength=1), packed.shape[1], kernel)
        order = np.argsort(assignments, kind="stable")
        start = 0
        for _, rows, blocks in lists._iter_chunks():
            rows[:] = order[start : start + len(rows)]
            start += len(rows)
            padded = np.zeros((len(blocks) * BLOCK_SIZE, lists.code_size), np.uint8)
            padded[: len(rows)] = packed.take(rows, axis=0)
            blocks[:] = to_blocks(padded)
        return lists

    @property
    def nbytes(self) -> int:
        block_count = int((-(-self.sizes // BLOCK_SIZE)).sum())
        return block_count * BLOCK_SIZE * self.code_size + 8 * self.row_count + self.sizes.nbytes

    def extract_codes(self) -> PackedCodes:
        """Return the codes of all rows, in row order."""
        packed = np.empty((self.row_count, self.code_size), np.uint8)
        for _, rows, blocks in self._iter_chunks():
            packed[rows] = from_blocks(blocks)[: len(rows)]
        return packed

    def extract_assignments(self) -> Ids:
        """Return the list number of each row."""
        assignments = np.empty(self.row_count, np.int64)
        for list_number, rows, _ in self._iter_chunks():
            assignments[rows] = list_number
        return assignments

    def get_blocks(self, list_number: int) -> Codes:
        """Return a non-empty list's (blocks, code_size, 32) codes, as a view into FAISS."""
        block_count = -(-int(self.sizes[list_number]) // BLOCK_SIZE)
        byte_count = block_count * BLOCK_SIZE * self.code_size
        memory: Codes = faiss.rev_swig_ptr(self._lists.get_codes(list_number), byte_count)
        return memory.reshape(block_count, self.code_size, BLOCK_SIZE)

    def search(
        self, table: QuantizedTable, k: int, list_numbers: Ids, allowed: RowBitmap | None
    ) -> Candidates:
        """Return the top `k` rows in `list_numbers`; `is_complete` refers to those lists only."""
        allowed_count = self.row_count if allowed is None else allowed.count
        k = min(k, allowed_count)
        rows, sums = self._scan_lists(table.level_deltas, k, list_numbers, allowed)
        hit_count = int(np.count_nonzero(rows >= 0))
        scores = np.multiply(sums[:hit_count], table.step, dtype=np.float64) + table.offset
        is_complete = hit_count < k or k == allowed_count
        return Candidates(rows[:hit_count], scores, table.error_bound, is_complete)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Load the lists of a snapshot of release 0.1.0."""
        source_rows, source_blocks = arrays["rows"], arrays["blocks"]
        lists = cls(arrays["sizes"], source_blocks.shape[1])
        for _, rows, blocks in lists._iter_chunks():
            rows[:], source_rows = source_rows[: len(rows)], source_rows[len(rows) :]
            blocks[:], source_blocks = source_blocks[: len(blocks)], source_blocks[len(blocks) :]
        return lists

    def _scan_lists(
        self, level_deltas: Floats, k: int, list_numbers: Ids, allowed: RowBitmap | None
    ) -> tuple[Ids, Floats]:
        """Return the top `k` rows, padded with -1, and their level sums."""
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = len(list_numbers)
        if allowed is not None:
            parameters.sel = allowed.selector
        list_numbers = np.ascontiguousarray(list_numbers, np.int64)
        sums, rows = np.empty(k, np.float32), np.empty(k, np.int64)
        pointer = faiss.swig_ptr
        faiss.omp_set_num_threads(1)  # applies to the calling thread only
        self._index.search_preassigned_c(
            1, pointer(level_deltas), k, pointer(list_numbers), None, pointer(sums),
            pointer(rows), False, parameters,
        )  # fmt: skip
        return rows, sums

    def _iter_chunks(self) -> Iterator[tuple[int, Ids, Codes]]:
        """Yield `list_number, rows, blocks`, where the arrays are writable views into FAISS."""
        for list_number, size in enumerate(self.sizes.tolist()):
            if not size:
                continue
            rows = faiss.rev_swig_ptr(self._lists.get_ids(list_number), size)
            blocks = self.get_blocks(list_number)
            for start in range(0, len(blocks), _BLOCKS_PER_CHUNK):
                stop = start + _BLOCKS_PER_CHUNK
                yield list_number, rows[start * BLOCK_SIZE : stop * BLOCK_SIZE], blocks[start:stop]


def _create_faiss_index(list_count: int, group_count: int) -> Any:
    """Create an empty index that takes `QuantizedTable.level_deltas` as its query vector."""
    dimension = group_count * GROUP_STUMPS
    quantizer = faiss.IndexFlatIP(dimension)  # never queried: callers pass the list numbers
    index = faiss.IndexIVFPQFastScan(
        quantizer, dimension, list_count, group_count, _BITS_PER_CODE, faiss.METRIC_INNER_PRODUCT
    )
    index.by_residual = False
    faiss.copy_array_to_vector(_build_codebook(group_count), index.pq.centroids)
    index.is_trained = True
    return index


@cache
def _build_codebook(group_count: int) -> Floats:
    """Return one-hot PQ centroids (state 0 is zero), so an inner product is a table lookup."""
    centroids = np.eye(GROUP_STATES, GROUP_STUMPS, k=-1, dtype=np.float32)
    return np.tile(centroids.ravel(), group_count)
