"""The Milvus searcher: vectors are stored in Milvus, and only the face ids in this process."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats, Ids
from facesearch.core.pool import Classifier, Pool
from facesearch.errors import SetupError
from facesearch.index.bitmap import RowBitmap
from facesearch.index.candidates import ERROR_BOUND_DEVIATIONS, Candidates, select_top_k
from facesearch.index.milvus.collection import (
    QUANTIZATION_ERROR_STD,
    MilvusCollection,
    MilvusTarget,
)
from facesearch.index.milvus.projection import PoolProjection
from facesearch.index.packing import PackedCodes, unpack_codes
from facesearch.index.pca import project_query
from facesearch.index.searcher import MergePlan, RowIds
from facesearch.index.segment import find_rows

# Extra hits per search: Milvus may hold faces that this replica has not seen or has removed.
_EXTRA_RESULTS = 16


@dataclass(frozen=True, eq=False)
class MilvusSearcher:
    """Writes to Milvus happen in segment merges, so adding a face never waits for the server."""

    projection: PoolProjection
    collection: MilvusCollection
    row_ids: RowIds

    @classmethod
    def from_target(
        cls, pool: Pool, dimensions: int | None, target: MilvusTarget | None, row_ids: RowIds
    ) -> Self:
        if target is None:
            detail = "Index kind 'milvus' requires FACESEARCH_MILVUS_URI, which is not set."
            raise SetupError("milvus_not_configured", detail)
        projection = PoolProjection(pool, dimensions)
        return cls(projection, MilvusCollection(target, projection.dimensions), row_ids)

    def populate_collection(self, packed: PackedCodes) -> None:
        """Write the vectors of all rows to Milvus, and delete its stale vectors."""
        self.collection.create_if_missing()
        # Higher ids are not stale: another replica may have just added them.
        max_id = int(self.row_ids.max(initial=0))
        stale_pages = [
            ids[(find_rows(self.row_ids, ids) < 0) & (ids < max_id)]
            for ids in self.collection.iter_id_pages()
        ]
        for stale_ids in stale_pages:
            self.collection.delete_vectors(stale_ids)
        self._upsert_faces(self.row_ids, packed)

    @property
    def nbytes(self) -> int:
        return self.projection.pca.axes.nbytes

    def describe(self) -> dict[str, Any]:
        dimensions = self.projection.dimensions
        return {"in_use": "milvus", "dimensions": dimensions, "milvus_name": self.collection.name}

    def search(
        self, classifier: Classifier, k: int, min_score: float, allowed: RowBitmap | None
    ) -> Candidates:
        vector, scale, offset = project_query(self.projection.project_classifier, classifier)
        allowed_count = len(self.row_ids) if allowed is None else allowed.count
        k = min(k, allowed_count)
        rows, products = self._search_with_postfilter(vector, k, allowed, allowed_count)
        if len(rows) < k:
            rows, products = self._search_with_prefilter(vector, k, allowed)
        top = select_top_k(products, k)
        product_range = float(np.linalg.norm(vector * self.projection.max_ranges))
        quantization_std = QUANTIZATION_ERROR_STD * scale * product_range
        projection_std = self.projection.compute_error_std(classifier.weights)
        error_bound = ERROR_BOUND_DEVIATIONS * math.hypot(projection_std, quantization_std)
        is_complete = len(top) < k or k == allowed_count
        return Candidates(rows[top], products[top] * scale + offset, error_bound, is_complete)

    def apply_merge(self, plan: MergePlan) -> "MilvusSearcher":
        self._upsert_faces(plan.merged_ids[plan.added_destinations], plan.added_codes)
        is_absent = find_rows(plan.merged_ids, plan.removed_ids) < 0  # an id may be added again
        self.collection.delete_vectors(plan.removed_ids[is_absent])
        return replace(self, row_ids=plan.merged_ids)

    def extract_codes(self) -> PackedCodes:
        raise TypeError("Index kind 'milvus' does not store codes.")

    def to_arrays(self) -> dict[str, Any]:
        return {"milvus_name": self.collection.name}

    def _upsert_faces(self, ids: RowIds, packed: PackedCodes) -> None:
        size = self.collection.rows_per_message
        for batch_ids, batch_codes in zip(sliced(ids, size), sliced(packed, size), strict=True):
            codes = unpack_codes(batch_codes, self.projection.pool.group_count)
            vectors = self.projection.project_codes(codes)
            self.collection.upsert_vectors(batch_ids.astype(np.int64), vectors)

    def _search_with_postfilter(
        self, vector: Floats, k: int, allowed: RowBitmap | None, allowed_count: int
    ) -> tuple[Ids, Floats]:
        """Fetch enough unfiltered hits that `k` are probably allowed, and return those rows.

        Return no rows if the filter is too selective for that.
        """
        max_results = self.collection.max_results
        fetch_count = 2 * k * len(self.row_ids) // allowed_count + _EXTRA_RESULTS
        is_selective = allowed_count < min(max_results, len(self.row_ids) // 2)
        if fetch_count > max_results or is_selective:
            return np.empty(0, np.int64), np.empty(0)
        ids, products = self.collection.search(vector, fetch_count)
        rows = find_rows(self.row_ids, ids)
        is_allowed = rows >= 0 if allowed is None else (rows >= 0) & allowed.contains_rows(rows)
        return rows[is_allowed], products[is_allowed]

    def _search_with_prefilter(
        self, vector: Floats, k: int, allowed: RowBitmap | None
    ) -> tuple[Ids, Floats]:
        """Send the allowed ids to Milvus in batches, and return the top `k` rows of each batch."""
        allowed_ids = self.row_ids if allowed is None else self.row_ids[allowed.to_rows()]
        results = [
            self.collection.search(vector, min(k, len(batch)), batch)
            for batch in sliced(allowed_ids.astype(np.int64), self.collection.max_results)
        ]
        ids, products = (np.concatenate(column) for column in zip(*results, strict=True))
        return find_rows(self.row_ids, ids), products
