"""Creates, trains and loads the searcher for each index kind."""

import math
from collections.abc import Mapping
from typing import Any

from facesearch.core.pool import Pool
from facesearch.index.fast_scan.inverted_lists import InvertedLists
from facesearch.index.fast_scan.searcher import ScanSearcher
from facesearch.index.ivf.searcher import IvfSearcher
from facesearch.index.milvus import MilvusTarget
from facesearch.index.milvus.searcher import MilvusSearcher
from facesearch.index.options import IndexOptions
from facesearch.index.packing import PackedCodes, get_code_size
from facesearch.index.pca import PcaSearcher
from facesearch.index.searcher import RowIds, Searcher

# Kind `auto` switches to IVF above this many bytes of codes, which one core scans in almost 1 ms.
MAX_SCAN_BYTES = 24_000_000
# Smaller cells rank slightly better, but each probe costs as much as scanning 500 more faces.
_DEFAULT_FACES_PER_CELL = 2000
_MIN_FACES_PER_CELL = 16


def create_searcher(
    pool: Pool, options: IndexOptions, ids: RowIds, packed: PackedCodes, milvus: MilvusTarget | None
) -> Searcher:
    """Create the searcher of a new index. Kind `auto` defers IVF training to a compaction."""
    if options.kind == "auto":
        return ScanSearcher.from_codes(packed)
    if options.kind == "milvus":
        searcher = MilvusSearcher.from_target(pool, options.dimensions, milvus, ids)
        searcher.populate_collection(packed)
        return searcher
    return train_searcher(pool, options, packed)


def train_searcher(pool: Pool, options: IndexOptions, packed: PackedCodes) -> Searcher:
    if options.kind == "pca":
        return PcaSearcher.train(pool, packed, options)
    cell_count = _choose_cell_count(pool, options, len(packed))
    if cell_count > 1:
        return IvfSearcher.train(pool, packed, cell_count, options.probes)
    return ScanSearcher.from_codes(packed)


def load_searcher(
    pool: Pool, options: IndexOptions, arrays: Mapping[str, Any], milvus: MilvusTarget | None
) -> Searcher | None:
    """Load a searcher from a snapshot's `arrays`. Return None if its Milvus collection is gone."""
    if options.kind == "milvus":
        searcher = MilvusSearcher.from_target(pool, options.dimensions, milvus, arrays["ids"])
        has_same_name = arrays["milvus_name"] == searcher.collection.name
        return searcher if has_same_name and searcher.collection.exists() else None
    if options.kind == "pca":
        return PcaSearcher.from_arrays(pool, arrays, options)
    if "blocks" in arrays:  # written by release 0.1.0
        lists = InvertedLists.from_arrays(arrays)
        arrays = {**arrays, "codes": lists.extract_codes(), "cells": lists.extract_assignments()}
    if "probes" in arrays and len(arrays["codes"]):
        return IvfSearcher.from_arrays(pool, arrays)
    return ScanSearcher.from_codes(arrays["codes"])


def needs_training(searcher: Searcher, pool: Pool, options: IndexOptions, face_count: int) -> bool:
    """Return whether `searcher` has stale training, or is a scan that should become an IVF."""
    if isinstance(searcher, IvfSearcher | PcaSearcher):
        return searcher.training.is_stale(face_count)
    return _choose_cell_count(pool, options, face_count) > 1


def _choose_cell_count(pool: Pool, options: IndexOptions, face_count: int) -> int:
    """Return the number of IVF cells; 1 or less means that no IVF is used."""
    is_scan_slow = face_count * get_code_size(pool.group_count) > MAX_SCAN_BYTES
    if options.kind == "coarse-to-fine" or (options.kind == "auto" and is_scan_slow):
        default_count = max(face_count // _DEFAULT_FACES_PER_CELL, math.isqrt(face_count) // 2)
        return min(options.cells or default_count, face_count // _MIN_FACES_PER_CELL)
    return 1
