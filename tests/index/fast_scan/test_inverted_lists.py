import faiss
import numpy as np
import pytest

from facesearch.index.fast_scan.inverted_lists import InvertedLists
from facesearch.index.fast_scan.quantized_table import QuantizedTable
from facesearch.index.packing import from_blocks, pack_codes, to_blocks, unpack_codes


def test_block_layout_matches_faiss():
    packed = np.random.default_rng(0).integers(0, 256, (96, 3), dtype=np.uint8)
    pq_index = faiss.IndexPQ(6, 6, 4)
    pq_index.is_trained = True
    pq_index.add_sa_codes(packed)
    fast_scan_index = faiss.IndexPQFastScan(pq_index)
    blocks = to_blocks(packed)
    assert np.array_equal(blocks.ravel(), faiss.AlignedTable_to_array(fast_scan_index.codes))
    assert np.array_equal(from_blocks(blocks), packed)


@pytest.mark.parametrize("group_count", [1, 2, 3, 128, 257, 2000])
@pytest.mark.parametrize("has_equal_tables", [False, True])
def test_scores_do_not_overflow_and_are_within_error_bound(group_count, has_equal_tables):
    rng = np.random.default_rng(group_count)
    table = np.sort(rng.standard_normal((1 if has_equal_tables else group_count, 16)))
    table = np.broadcast_to(table, (group_count, 16))
    codes = rng.binomial(15, 0.5, (200, group_count)).astype(np.uint8)
    codes[0], codes[1] = 15, 0  # the maximum and the minimum possible score
    lists = InvertedLists.from_codes(pack_codes(codes), rng.integers(3, size=200))
    assert np.array_equal(unpack_codes(lists.extract_codes(), group_count), codes)

    rows, scores, error_bound, _ = lists.search(
        QuantizedTable.from_scores(table, 2.0), 200, np.arange(3), None
    )
    exact_scores = table[np.arange(group_count), codes].sum(axis=1) + 2.0
    assert (rows[0], rows[-1], len(rows)) == (0, 1, 200)
    assert np.abs(scores - exact_scores[rows]).max() <= error_bound
    assert error_bound < 0.01 * np.ptp(exact_scores)
