"""The IVF searcher: ranks the k-means cells, prefilters the best ones, and rescores the result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.pool import Classifier, Pool
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import Candidates, merge_candidates
from facesearch.index.fast_scan.searcher import ScanSearcher
from facesearch.index.ivf.calibration import CALIBRATION_K, ProbeSettings, calibrate_probes
from facesearch.index.ivf.clustering import assign_to_cells, cluster_faces
from facesearch.index.ivf.coarse_quantizer import CoarseQuantizer
from facesearch.index.ivf.decoding import CodeDecoder
from facesearch.index.ivf.prefilter import Prefilter
from facesearch.index.ivf.row_codes import rank_rows
from facesearch.index.packing import PackedCodes, unpack_codes
from facesearch.index.searcher import MergePlan, Searcher, TrainingState

_MAX_SAMPLES_PER_CELL = 4096  # rows used to estimate a cell's mean
_MAX_RESULTS_AT_BASE_PROBES = 40  # above this, probes grow with the square root of the results
_MIN_SCANNED_PER_RESULT = 4  # rows
# A filter that allows a smaller fraction of the rows scans all cells: probes are calibrated without
# a filter, and the best filtered faces may be in any cell.
_MIN_ALLOWED_RATIO = 0.9
_MAX_DIRECTLY_RANKED_RATIO = 0.05  # Scoring so few rows is faster than prefiltering all cells.
# The prefilter passes this many rows for k results. With a million faces, 400 rows hold 99.7% of
# the top ten, and 1,000 hold all.
_BASE_PREFILTER_COUNT, _PREFILTER_COUNT_PER_RESULT = 400, 7
# More rows are passed until the k-th score exceeds the last row's by this share of the error bound,
# which it does not among near-duplicates. Past the maximum, ranking every row is faster.
_PREFILTER_MARGIN_RATIO = 0.35
_PREFILTER_GROWTH_FACTOR = 4
_MAX_PREFILTER_COUNT = 65_536


@dataclass(frozen=True, eq=False)
class IvfSearcher:
    pool: Pool
    packed: PackedCodes  # every row's whole code
    prefilter: Prefilter  # one non-empty list per cell
    quantizer: CoarseQuantizer
    probes: ProbeSettings
    has_fixed_probes: bool  # set by the user rather than calibrated
    training: TrainingState

    @classmethod
    def train(
        cls, pool: Pool, packed: PackedCodes, cell_count: int, fixed_probes: int | None
    ) -> Self:
        assignments = cluster_faces(CodeDecoder(pool), packed, cell_count)
        cells = _build_cells(packed, assignments)
        if fixed_probes:
            probes = ProbeSettings(fixed_probes, fixed_probes)
        else:
            probes = calibrate_probes(pool, packed, *cells)
        return cls(pool, packed, *cells, probes, bool(fixed_probes), TrainingState(len(packed)))

    @property
    def cell_count(self) -> int:
        return len(self.prefilter.lists.sizes)

    @property
    def nbytes(self) -> int:
        return self.packed.nbytes + self.prefilter.lists.nbytes + self.quantizer.nbytes

    def describe(self) -> dict[str, Any]:
        return {
            "in_use": "coarse-to-fine",
            "cells": self.cell_count,
            "probes": min(self.probes.top_k_probes, self.cell_count),
            "match_probes": min(self.probes.match_probes, self.cell_count),
        }

    def search(
        self, classifier: Classifier, k: int, min_score: float, allowed: RowBitmap | None
    ) -> Candidates:
        """Probe cells in rank order until the probe count suffices for the number of results.

        The probe count does not depend on `k`, so a result shorter than `k` is complete.
        """
        cells, explained_variance_ratio = self.quantizer.rank_cells(classifier)
        allowed_count = len(self.packed) if allowed is None else allowed.count
        if (
            allowed_count < _MIN_ALLOWED_RATIO * len(self.packed)
            or explained_variance_ratio < self.probes.min_explained_variance_ratio
        ):
            scanned = None
            if allowed_count > _MAX_DIRECTLY_RANKED_RATIO * len(self.packed):
                scanned = self._search_cells(classifier, k, min_score, cells, allowed)
            return scanned or self.search_exhaustively(classifier, k, allowed)
        expected_count = min(k, allowed_count) if min_score == -math.inf else 0
        probed_count, probe_count = 0, self._compute_probe_count(expected_count)
        results = merge_candidates([], k)
        while probed_count < probe_count:
            next_cells = cells[probed_count:probe_count]
            scanned = self._search_cells(classifier, k, min_score, next_cells, allowed)
            if scanned is None:
                return self.search_exhaustively(classifier, k, allowed)
            passed = scanned.drop_below(min_score)
            results = merge_candidates([results, passed], k) if probed_count else passed
            probed_count, probe_count = probe_count, self._compute_probe_count(len(results.ids))
            if len(results.ids) < k and passed is scanned:  # the probed cells had too few rows
                probe_count = max(probe_count, min(2 * probed_count, len(cells)))
        is_complete = len(results.ids) < k or k >= allowed_count
        return Candidates(results.ids, results.scores, results.error_bound, is_complete)

    def search_exhaustively(
        self, classifier: Classifier, k: int, allowed: RowBitmap | None
    ) -> Candidates:
        """Return the top `k` rows in `allowed`, with a worst-case error bound."""
        rows = np.arange(len(self.packed)) if allowed is None else allowed.to_rows()
        return rank_rows(self.packed, classifier, rows, k)

    def score_rows(self, classifier: Classifier, rows: Ids) -> Floats:
        """Return the exact scores of `rows`."""
        return classifier.score(unpack_codes(self.packed[rows], self.pool.group_count))

    def apply_merge(self, plan: MergePlan) -> Searcher:
        packed = plan.merge_rows(self.packed, plan.added_codes)
        if len(packed) < self.cell_count:
            return ScanSearcher.from_codes(packed)
        assignments = self.prefilter.lists.extract_assignments()
        added_assignments = assign_to_cells(
            CodeDecoder(self.pool), self.packed, _sample_cell_rows(assignments), plan.added_codes
        )
        # The quantizer is rebuilt because a cell's mean can identify an erased person.
        cells = _build_cells(packed, plan.merge_rows(assignments, added_assignments))
        training = self.training.record_merge(plan)
        return IvfSearcher(self.pool, packed, *cells, self.probes, self.has_fixed_probes, training)

    def extract_codes(self) -> PackedCodes:
        return self.packed

    def to_arrays(self) -> dict[str, Any]:
        """Omit the quantizer: a cell's mean could identify a face that is erased from the file."""
        cells = self.prefilter.lists.extract_assignments().astype(
            np.min_scalar_type(self.cell_count)
        )
        state = {"probes": self.probes, "fixed": self.has_fixed_probes, "training": self.training}
        return {"codes": self.packed, "cells": cells} | state

    @classmethod
    def from_arrays(cls, pool: Pool, arrays: Mapping[str, Any]) -> Self:
        top_k_probes, match_probes, min_explained_variance_ratio = arrays["probes"].tolist()
        return cls(
            pool,
            arrays["codes"],
            *_build_cells(arrays["codes"], arrays["cells"]),
            ProbeSettings(int(top_k_probes), int(match_probes), min_explained_variance_ratio),
            bool(arrays["fixed"]),
            TrainingState(*arrays["training"].tolist()),
        )

    def _search_cells(
        self,
        classifier: Classifier,
        k: int,
        min_score: float,
        cells: Ids,
        allowed: RowBitmap | None,
    ) -> Candidates | None:
        """Return the top `k` rows of `cells`, or None if the prefilter cannot single them out."""
        count = _BASE_PREFILTER_COUNT + _PREFILTER_COUNT_PER_RESULT * k
        while count <= _MAX_PREFILTER_COUNT:
            passed = self.prefilter.search(classifier, count, cells, allowed)
            if passed is None:
                break
            top = rank_rows(self.packed, classifier, passed.ids, k)
            if passed.is_complete or max(top.scores[-1], min_score) > (
                passed.scores[-1] + _PREFILTER_MARGIN_RATIO * passed.error_bound
            ):
                return top
            count *= _PREFILTER_GROWTH_FACTOR
        return None

    def _compute_probe_count(self, result_count: int) -> int:
        """Return the cells to probe. A longer result list is spread over more cells."""
        is_short = result_count < CALIBRATION_K
        probe_count = self.probes.match_probes if is_short else self.probes.top_k_probes
        if result_count > _MAX_RESULTS_AT_BASE_PROBES and not self.has_fixed_probes:
            growth = math.sqrt(result_count / _MAX_RESULTS_AT_BASE_PROBES)
            probe_count = math.ceil(probe_count * growth)
        cell_count = self.cell_count
        min_scanned_count = _MIN_SCANNED_PER_RESULT * result_count
        min_probe_count = math.ceil(min_scanned_count * cell_count / len(self.packed))
        return min(max(probe_count, min_probe_count), cell_count)


def _build_cells(packed: PackedCodes, assignments: Ids) -> tuple[Prefilter, CoarseQuantizer]:
    """Build the prefilter and quantizer from each row's cell, renumbering to skip empty cells."""
    is_occupied = np.bincount(assignments) > 0
    cell_numbers = (np.cumsum(is_occupied) - 1).astype(np.min_scalar_type(len(is_occupied)))
    assignments = cell_numbers[assignments]
    quantizer = CoarseQuantizer.from_cells(packed, _sample_cell_rows(assignments))
    prefilter = Prefilter.from_codes(packed, assignments, quantizer.state_frequencies)
    return prefilter, quantizer


def _sample_cell_rows(assignments: Ids) -> list[Ids]:
    """Return up to `_MAX_SAMPLES_PER_CELL` evenly spaced rows of each cell."""
    boundaries = np.cumsum(np.bincount(assignments))[:-1]
    rows_by_cell = np.split(np.argsort(assignments, kind="stable"), boundaries)
    return [rows[:: math.ceil(len(rows) / _MAX_SAMPLES_PER_CELL)] for rows in rows_by_cell]
