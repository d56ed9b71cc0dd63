"""Client methods that search a collection."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

from facesearch.api import replies
from facesearch.client.connection import PAGE_SIZE, Connection, drop_none_values
from facesearch.client.files import QueryPhoto, Source, read_source
from facesearch.client.forms import (
    PhotoSearchOptions,
    QueryPhotos,
    SearchOptions,
    build_examples_form,
    build_form,
)
from facesearch.errors import ConflictError

_DEFAULT_K = 20
_MAX_STALE_CURSOR_RESTARTS = 3


class Searches:
    def __init__(self, connection: Connection, collection_path: str) -> None:
        self._connection = connection
        self._path = collection_path

    def search(
        self, examples: QueryPhotos = (), **options: Unpack[PhotoSearchOptions]
    ) -> replies.Results:
        """Search with a temporary classifier trained on `examples`, photos of one person."""
        k = options.pop("k", _DEFAULT_K)
        return self._fetch_results("search", k, "data", build_examples_form(examples, options))

    def search_by_model(
        self,
        classifier_id: int | None = None,
        *,
        weights: Iterable[float] | None = None,
        bias: float | None = None,
        pool_id: str | None = None,
        together_with: Sequence[int] | None = None,
        **options: Unpack[SearchOptions],
    ) -> replies.Results:
        """Search with a stored classifier, or with raw `weights`, `bias` and `pool_id`.

        `together_with` limits the results to photos that also match all of those classifier ids.
        """
        k = options.pop("k", _DEFAULT_K)
        model = {
            "classifier_id": classifier_id,
            "weights": None if weights is None else list(weights),
            "bias": bias,
            "pool_id": pool_id,
            "together_with": together_with,
        }
        return self._fetch_results(
            "search/by-model", k, "json", {"json": drop_none_values({**model, **options})}
        )

    def search_by_example(
        self,
        photo: QueryPhoto | None = None,
        *,
        face_id: int | None = None,
        vector: Iterable[float] | None = None,
        **options: Unpack[SearchOptions],
    ) -> replies.Results:
        """Search by distance to one of `photo`, `face_id` and `vector`."""
        k = options.pop("k", _DEFAULT_K)
        photos = [] if photo is None else [("file", photo)]
        request = build_form(photos, {"face_id": face_id, "vector": vector, **options})
        return self._fetch_results("search/by-example", k, "data", request)

    def search_batch(self, queries: Sequence[Mapping[str, Any]]) -> list[replies.Results]:
        """Run up to 100 `queries`, each a `classifier_id`, `face_id` or `vector` with options."""
        path, body = f"{self._path}/search/batch", {"queries": queries}
        return self._connection.fetch_reply(
            replies.Batch, "POST", path, json=body, idempotent=True
        ).searches

    def identify(
        self, photo: Source, *, false_match_rate: float | None = None
    ) -> list[replies.IdentifiedFace]:
        """Return each face in `photo` with the stored classifiers that match it."""
        path, files = f"{self._path}/identify", {"file": read_source(photo)}
        data = drop_none_values({"false_match_rate": false_match_rate})
        return self._connection.fetch_reply(
            replies.Identification, "POST", path, files=files, data=data, idempotent=True
        ).faces

    def _fetch_results(
        self, route: str, k: int | None, body_key: Literal["data", "json"], request: dict[str, Any]
    ) -> replies.Results:
        """Fetch pages up to `k` results, and return the last page with all the results.

        `request[body_key]` holds the search options. If the ranking changes between pages, the
        search restarts, unless the caller supplied the cursor.
        """
        max_results = math.inf if k is None else k
        results: list[replies.Result] = []
        remaining_restarts = 0 if request[body_key].get("cursor") else _MAX_STALE_CURSOR_RESTARTS
        while True:
            request[body_key]["k"] = min(max_results - len(results), PAGE_SIZE)
            try:
                page = self._connection.fetch_reply(
                    replies.Results, "POST", f"{self._path}/{route}", idempotent=True, **request
                )
            except ConflictError as error:
                if error.code != "stale_cursor" or not remaining_restarts:
                    raise
                results, remaining_restarts = [], remaining_restarts - 1
                del request[body_key]["cursor"]
                continue
            results += page.results
            if page.next_cursor is None or len(results) >= max_results:
                return page.model_copy(update={"results": results})
            request[body_key]["cursor"] = page.next_cursor
