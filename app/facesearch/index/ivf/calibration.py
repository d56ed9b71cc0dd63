"""Calibrates how many IVF cells to probe, by measuring recall on the collection's own faces."""

import math
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.fit import fit_classifier, make_similarity_classifier
from facesearch.core.pool import Classifier, Pool
from facesearch.index.candidates import Candidates
from facesearch.index.fast_scan.searcher import ScanSearcher
from facesearch.index.ivf.coarse_quantizer import CoarseQuantizer
from facesearch.index.ivf.decoding import CodeDecoder
from facesearch.index.ivf.prefilter import Prefilter
from facesearch.index.packing import PackedCodes

CALIBRATION_K = 10
_TOP_K_QUERY_COUNT = 300
_TOP_K_RECALL = 0.99

_MATCH_QUERY_COUNT = 300
_MATCH_QUERY_K = 100
_MAX_MATCHES_PER_QUERY = 4  # so that people with many photos, who are easy to find, do not dominate
_MIN_MATCH_SAMPLES = 300  # with fewer, `match_probes` equals `top_k_probes`
_MATCH_RECALL = 0.997  # above the documented 0.99, because the sample of matches is small
_MIN_TOP_K_RECALL_AT_MATCH_PROBES = 0.93  # in case the collection has only easy matches

_MIN_PROBES = 8
_FULL_SCAN_PROBE_RATIO = 0.7  # above this fraction of the cells, the speedup is not worth any miss
# `min_explained_variance_ratio` is this quantile over the calibration queries, times the margin.
_VARIANCE_RATIO_QUANTILE = 0.005
_VARIANCE_RATIO_MARGIN = 0.8


class ProbeSettings(NamedTuple):
    top_k_probes: int  # for `CALIBRATION_K` or more results
    match_probes: int  # for fewer results, as when few faces reach `min_score`
    # A query with a lower ratio is unlike the calibration queries, and probes all cells.
    min_explained_variance_ratio: float = 0.0


def calibrate_probes(
    pool: Pool, packed: PackedCodes, prefilter: Prefilter, quantizer: CoarseQuantizer
) -> ProbeSettings:
    """Return the lowest probe counts that reach the target recalls."""
    sampler = _QuerySampler(pool, packed, prefilter.lists.extract_assignments(), quantizer)
    queries = [sampler.run_top_k_query(by_example=n % 2 == 1) for n in range(_TOP_K_QUERY_COUNT)]
    top_k_ranks = np.concatenate([ranks for ranks, _ in queries])
    match_ranks = np.concatenate([sampler.run_match_query() for _ in range(_MATCH_QUERY_COUNT)])

    top_k_probes = match_probes = _count_probes(top_k_ranks, _TOP_K_RECALL)
    if len(match_ranks) >= _MIN_MATCH_SAMPLES:
        min_probes = _count_probes(top_k_ranks, _MIN_TOP_K_RECALL_AT_MATCH_PROBES)
        match_probes = min(max(_count_probes(match_ranks, _MATCH_RECALL), min_probes), top_k_probes)
    cell_count = len(prefilter.lists.sizes)
    top_k_probes, match_probes = (
        cell_count if probe_count > _FULL_SCAN_PROBE_RATIO * cell_count else probe_count
        for probe_count in (top_k_probes, match_probes)
    )
    low_ratio = float(np.quantile([ratio for _, ratio in queries], _VARIANCE_RATIO_QUANTILE))
    return ProbeSettings(top_k_probes, match_probes, _VARIANCE_RATIO_MARGIN * low_ratio)


def _count_probes(cell_ranks: Ids, recall: float) -> int:
    """Return the probe count that covers the fraction `recall` of `cell_ranks`."""
    return max(_MIN_PROBES, int(np.quantile(cell_ranks, recall, method="higher")))


class _QuerySampler:
    """Runs random queries as full scans, and returns the cell rank of each true result.

    A result whose cell has rank r (from 1) is found by any search with at least r probes.
    """

    def __init__(
        self, pool: Pool, packed: PackedCodes, assignments: Ids, quantizer: CoarseQuantizer
    ) -> None:
        self._pool, self._packed, self._quantizer = pool, packed, quantizer
        self._scan = ScanSearcher.from_codes(packed)
        self._decoder = CodeDecoder(pool)
        self._assignments = assignments
        self._rng = np.random.default_rng(0)
        self._mean_features = self._sample_faces(1000)[1].mean(axis=0)

    def run_top_k_query(self, by_example: bool) -> tuple[Ids, float]:
        """Return the cell ranks and the explained variance ratio of a hard query.

        The query combines two random faces, so its top results are weak matches and impostors.
        """
        rows, examples = self._sample_faces(2)
        if by_example:
            classifier = make_similarity_classifier(self._pool, examples.mean(axis=0))[0]
        else:
            classifier = fit_classifier(self._pool, examples, examples[:0])
        candidates = self._scan_all_cells(classifier, CALIBRATION_K + len(rows))
        return self._rank_results(classifier, np.setdiff1d(candidates.ids, rows))

    def run_match_query(self) -> Ids:
        """Return the cell ranks of a random face's matches."""
        rows, example = self._sample_faces(1)
        # The face reflected about the mean is nobody's, so its top score is an impostor score.
        reflected = fit_classifier(self._pool, 2 * self._mean_features - example, example[:0])
        threshold = self._scan_all_cells(reflected, 1).scores[0]
        classifier = fit_classifier(self._pool, example, example[:0])
        candidates = self._scan_all_cells(classifier, _MATCH_QUERY_K)
        matches = self._rng.permutation(
            np.setdiff1d(candidates.ids[candidates.scores > threshold], rows)
        )
        return self._rank_results(classifier, matches[:_MAX_MATCHES_PER_QUERY])[0]

    def _sample_faces(self, count: int) -> tuple[Ids, Floats]:
        rows = self._rng.integers(len(self._packed), size=count)
        return rows, self._decoder.decode_features(self._packed[rows])

    def _scan_all_cells(self, classifier: Classifier, k: int) -> Candidates:
        return self._scan.search(classifier, k, -math.inf, None)

    def _rank_results(self, classifier: Classifier, rows: Ids) -> tuple[Ids, float]:
        cells, explained_variance_ratio = self._quantizer.rank_cells(classifier)
        return cells.argsort()[self._assignments[rows]] + 1, explained_variance_ratio
