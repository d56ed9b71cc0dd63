"""A collection's index. It is immutable, so searches need no lock: a write returns a new index."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.pool import Classifier, Pool
from facesearch.index import factory
from facesearch.index.candidates import Candidates, merge_candidates
from facesearch.index.fast_scan.searcher import ScanSearcher
from facesearch.index.milvus import MilvusTarget
from facesearch.index.milvus.searcher import MilvusSearcher
from facesearch.index.options import IndexOptions
from facesearch.index.packing import PackedCodes, get_code_size, pack_codes
from facesearch.index.segment import Segment, contains_ids, downcast_ids
from facesearch.index.selection import Selection

# Compaction is due above max(_MIN_PENDING_LIMIT, _PENDING_LIMIT_FACTOR * sqrt(faces)) unmerged
# additions and removals. Every search scans the whole tail, which must therefore stay small
# relative to the probed IVF cells.
_MIN_PENDING_LIMIT = 1024
_PENDING_LIMIT_FACTOR = 16
_SMALL_SEGMENT_SIZE = 1024  # faces; a tail segment up to this size is merged with the next write


@dataclass(frozen=True, eq=False)
class Index:
    """A large main segment, followed by a tail of small segments with recently added faces.

    Removed faces are masked in their segment until the next merge.
    """

    pool: Pool
    options: IndexOptions
    segments: tuple[Segment, ...]  # the main segment, then the tail by decreasing size
    removed_ids: Ids = field(default_factory=lambda: np.empty(0, np.int64))  # since the last merge

    @classmethod
    def build(
        cls,
        pool: Pool,
        options: IndexOptions,
        batches: Iterable[tuple[Ids, Floats]],
        milvus: MilvusTarget | None = None,
    ) -> Self:
        """Build an index from `batches` of (n,) face ids and their (n, dimension) features."""
        ids, packed = _encode_batches(pool, batches)
        if np.any(ids[1:] <= ids[:-1]):
            ids, first_rows = np.unique(ids, return_index=True)
            packed = packed[first_rows]
        row_ids = downcast_ids(ids)
        searcher = factory.create_searcher(pool, options, row_ids, packed, milvus)
        return cls(pool, options, (Segment.from_searcher(row_ids, searcher),))

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    def get_ids(self) -> Ids:
        """Return the ids of all faces in ascending order."""
        ids = np.concatenate([segment.get_live_ids() for segment in self.segments])
        return np.sort(ids, kind="stable")

    def get_last_id(self) -> int:
        """Return an id that no face of the index exceeds, and that every later face does."""
        return max(int(segment.row_ids[-1:].sum()) for segment in self.segments)

    def contains_faces(self, ids: Ids) -> Mask:
        is_present = np.zeros(len(ids), np.bool_)
        for segment in self.segments:
            is_present |= contains_ids(segment.row_ids, segment.live, ids)
        return is_present

    @property
    def supports_exhaustive_search(self) -> bool:
        return self.main_segment.supports_exhaustive_search

    @property
    def main_segment(self) -> Segment:
        return self.segments[0]

    @cached_property
    def nbytes(self) -> int:
        return sum(segment.nbytes for segment in self.segments) + self.removed_ids.nbytes

    def describe(self) -> dict[str, Any]:
        """Return the `index` field of a collection in the API."""
        settings = self.main_segment.searcher.describe()
        return {"kind": self.options.kind, **settings, "faces": len(self), "bytes": self.nbytes}

    def drop(self) -> None:
        """Delete the index's Milvus collection, if it has one."""
        if isinstance(self.main_segment.searcher, MilvusSearcher):
            self.main_segment.searcher.collection.drop()

    def apply_changes(self, added_ids: Ids, added_features: Floats, removed_ids: Ids) -> "Index":
        """Return an index with the additions applied, then the removals. Both are idempotent."""
        index = self
        if len(added_ids):
            index = index._add_faces(np.asarray(added_ids, np.int64), added_features)
        if len(removed_ids):
            index = index._remove_faces(np.unique(np.asarray(removed_ids, np.int64)))
        return index

    @property
    def needs_compaction(self) -> bool:
        limit = max(_MIN_PENDING_LIMIT, _PENDING_LIMIT_FACTOR * math.isqrt(len(self.main_segment)))
        return self._pending_count > limit or self._needs_training

    def merge_segments(self) -> "Index":
        """Return an index with a single segment that retains no data of removed faces."""
        if not self._pending_count:
            return self
        tail = self.segments[1:]
        no_codes = np.empty((0, get_code_size(self.pool.group_count)), np.uint8)
        ids = np.concatenate([np.empty(0, np.int64), *(segment.get_live_ids() for segment in tail)])
        packed = np.concatenate([no_codes, *(segment.extract_live_codes() for segment in tail)])
        merged = self.main_segment.merge_faces(ids, packed, self.removed_ids)
        return Index(self.pool, self.options, (merged,))

    def compact(self) -> "Index":
        """Merge the segments, and retrain the searcher if the collection's size requires it."""
        index = self.merge_segments()
        if not index._needs_training:
            return index
        packed = index.main_segment.searcher.extract_codes()
        searcher = factory.train_searcher(self.pool, self.options, packed)
        segment = Segment.from_searcher(index.main_segment.row_ids, searcher)
        return Index(self.pool, self.options, (segment,))

    def select_faces(self, ids: Ids) -> Selection:
        """Return a filter that restricts `search` to `ids`. Unknown ids are ignored."""
        ids = np.asarray(ids, np.int64)
        return Selection().apply_changes(self.segments, ids[:0], ids)

    def search(
        self,
        classifier: Classifier,
        k: int,
        min_score: float = -math.inf,
        selection: Selection | None = None,
        exhaustive: bool = False,
    ) -> Candidates:
        """Return the top `k` faces in `selection` whose exact score may reach `min_score`.

        `exhaustive` reads every code and gives a worst-case error bound, so it misses no face. It
        requires `supports_exhaustive_search`.
        """
        if selection is not None and not selection.is_valid_for(self.segments):
            raise ValueError("`selection` was created by a different version of the index.")
        parts = []
        for position, segment in enumerate(self.segments):
            allowed = segment.live if selection is None else selection.bitmaps[position]
            if allowed.count:
                parts.append(segment.search(classifier, max(k, 1), min_score, allowed, exhaustive))
        return merge_candidates(parts, k)

    def score_faces(self, classifier: Classifier, ids: Ids) -> Floats:
        """Return the exact scores of `ids`, which must be faces of the index.

        It requires `supports_exhaustive_search`.
        """
        if len(self.segments) == 1 and len(ids):
            return self.main_segment.score_faces(classifier, ids)
        scores = np.empty(len(ids))
        for segment in self.segments:
            is_present = contains_ids(segment.row_ids, segment.live, ids)
            if is_present.any():
                scores[is_present] = segment.score_faces(classifier, ids[is_present])
        return scores

    @property
    def _pending_count(self) -> int:
        return sum(len(segment.row_ids) for segment in self.segments[1:]) + len(self.removed_ids)

    @property
    def _needs_training(self) -> bool:
        return factory.needs_training(
            self.main_segment.searcher, self.pool, self.options, len(self)
        )

    def _add_faces(self, ids: Ids, features: Floats) -> "Index":
        ids, feature_rows = np.unique(ids, return_index=True)
        existing_ids = [segment.row_ids[segment.find_live_rows(ids)] for segment in self.segments]
        is_new = np.isin(ids, np.concatenate(existing_ids), invert=True)
        if not is_new.any():
            return self
        ids, packed = ids[is_new], pack_codes(self.pool.encode(features))[feature_rows[is_new]]
        segments = list(self.segments)
        # Size-tiered merging: a write copies few rows, and the tail keeps few segments.
        while len(segments) > 1 and len(segments[-1]) <= max(_SMALL_SEGMENT_SIZE, 2 * len(ids)):
            last_segment = segments.pop()
            ids = np.concatenate([last_segment.get_live_ids(), ids])
            packed = np.concatenate([last_segment.extract_live_codes(), packed])
        order = np.argsort(ids, kind="stable")
        segments.append(Segment.from_searcher(ids[order], ScanSearcher.from_codes(packed[order])))
        return replace(self, segments=tuple(segments))

    def _remove_faces(self, ids: Ids) -> "Index":
        segments = tuple(segment.remove_faces(ids) for segment in self.segments)
        return Index(self.pool, self.options, segments, np.concatenate([self.removed_ids, ids]))


def _encode_batches(pool: Pool, batches: Iterable[tuple[Ids, Floats]]) -> tuple[Ids, PackedCodes]:
    # These buffers grow in place, whereas a list of small arrays would fragment the heap.
    ids, codes = bytearray(), bytearray()
    for batch_ids, features in batches:
        ids += np.asarray(batch_ids, np.int64).tobytes()
        codes += pack_codes(pool.encode(features)).tobytes()
    packed = np.frombuffer(codes, np.uint8).reshape(-1, get_code_size(pool.group_count))
    return np.frombuffer(ids, np.int64), packed
