"""The search use cases: by photos, by model, by example, and in a batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from facesearch.core.arrays import Floats
from facesearch.formats.upload import Upload
from facesearch.formats.vector_files import validate_features
from facesearch.runtime.stopwatch import Stopwatch
from facesearch.services.access.audit import AuditLog
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.classifiers import ClassifierService
from facesearch.services.people.training import ExampleEncoder, ExampleInput
from facesearch.services.recognition.face_selection import QueryFace
from facesearch.services.search.all_matches import count_matches
from facesearch.services.search.cooccurrence import filter_by_cooccurrence
from facesearch.services.search.cursor import Cursor
from facesearch.services.search.filter_notices import list_filter_notices
from facesearch.services.search.filters import apply_filter
from facesearch.services.search.guest_restrictions import check_guest_search
from facesearch.services.search.options import SearchOptions
from facesearch.services.search.query import (
    RawWeights,
    build_classifier_query,
    build_similarity_query,
    build_weights_query,
)
from facesearch.services.search.ranking import Query, RankingOptions, ScoredFaces, rank_faces
from facesearch.store.db.database import Database
from facesearch.store.repositories.faces import StoredFace, get_faces_by_id
from facesearch.store.repositories.keys import ApiKey

_MAX_QUICK_K = 100
_MAX_QUICK_INDEX_BYTES = 128 << 20  # a scan of under 10 ms


class PhotoSearchRequest(NamedTuple):
    examples: ExampleInput
    mine: bool
    options: SearchOptions


class ModelSearchRequest(NamedTuple):
    model: int | RawWeights  # an int is a classifier id
    together_with: Sequence[int]  # classifier ids
    options: SearchOptions


class ExampleSearchRequest(NamedTuple):
    example: Upload | int | list[float]  # a photo, a face id or a feature vector
    options: SearchOptions


class SearchHit(NamedTuple):
    face: StoredFace
    score: float
    match: bool


class SearchPage(NamedTuple):
    hits: list[SearchHit]
    next_cursor: str | None
    total: int | None  # matches on all pages
    stopwatch: Stopwatch
    notices: list[str]
    query_faces: Sequence[QueryFace] = ()


class SearchService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        encoder: ExampleEncoder,
        classifiers: ClassifierService,
        audit: AuditLog,
    ) -> None:
        self._database = database
        self._registry = registry
        self._encoder = encoder
        self._classifiers = classifiers
        self._audit = audit

    def search_by_photos(
        self, collection_name: str, key: ApiKey, request: PhotoSearchRequest
    ) -> SearchPage:
        """Train a classifier on `request.examples` and rank by it, without storing it."""
        if key.scope == "find":
            check_guest_search(request.examples, request.options)
        stopwatch = Stopwatch()
        state = self._registry.get_state(collection_name)
        encoded = self._encoder.encode_examples(state, request.examples)
        encoded.require_usable_positive(state)
        stopwatch.record_stage("examples")
        query = build_classifier_query(
            state, encoded.examples, request.mine, request.options.false_match_rate
        )
        stopwatch.record_stage("train")
        page = self._fetch_page(state, query, request.options, stopwatch)
        self._audit_search(key, collection_name, page, by="examples")
        return page._replace(query_faces=encoded.list_query_faces())

    def search_by_model(
        self, collection_name: str, key: ApiKey, request: ModelSearchRequest, stopwatch: Stopwatch
    ) -> SearchPage:
        """Rank by a stored classifier or raw weights. `stopwatch` starts before any queueing."""
        state = self._registry.get_state(collection_name)
        rate = request.options.false_match_rate
        if isinstance(request.model, RawWeights):
            classifier_id, query = None, build_weights_query(state.pool, request.model)
        else:
            classifier_id, query = (
                request.model,
                self._classifiers.get_query(state, request.model, rate),
            )
        other_queries = [
            self._classifiers.get_query(state, other_id, rate) for other_id in request.together_with
        ]
        stopwatch.record_stage("classifier")
        page = self._fetch_page(state, query, request.options, stopwatch, other_queries)
        self._audit_search(key, collection_name, page, by="model", classifier_id=classifier_id)
        return page

    def try_quick_search(
        self, collection_name: str, key: ApiKey, request: ModelSearchRequest
    ) -> SearchPage | None:
        """Do `search_by_model` if it takes a few milliseconds at most, or else return None."""
        stopwatch, options = Stopwatch(), request.options
        state = self._registry.find_current_state(collection_name)
        if state is None or isinstance(request.model, RawWeights) or request.together_with:
            return None
        query = self._classifiers.find_cached_query(state, request.model, options.false_match_rate)
        if query is None or not _is_search_quick(state, query, options):
            return None
        stopwatch.record_stage("classifier")
        page = self._fetch_page(state, query, options, stopwatch)
        self._audit_search(key, collection_name, page, by="model", classifier_id=request.model)
        return page

    def search_by_example(
        self, collection_name: str, key: ApiKey, request: ExampleSearchRequest
    ) -> SearchPage:
        """Rank by similarity to one face."""
        stopwatch = Stopwatch()
        state = self._registry.get_state(collection_name)
        features, query_faces = self._encode_example(state, request.example)
        stopwatch.record_stage("examples")
        face_id = request.example if isinstance(request.example, int) else None
        query = build_similarity_query(state, features, face_id, request.options.false_match_rate)
        stopwatch.record_stage("train")
        page = self._fetch_page(state, query, request.options, stopwatch)
        self._audit_search(key, collection_name, page, by="example", face_id=face_id)
        return page._replace(query_faces=query_faces)

    def search_batch(
        self,
        collection_name: str,
        key: ApiKey,
        requests: Sequence[ModelSearchRequest | ExampleSearchRequest],
    ) -> list[SearchPage]:
        return [
            self.search_by_model(collection_name, key, request, Stopwatch())
            if isinstance(request, ModelSearchRequest)
            else self.search_by_example(collection_name, key, request)
            for request in requests
        ]

    def _encode_example(
        self, state: CollectionState, example: Upload | int | list[float]
    ) -> tuple[Floats, list[QueryFace]]:
        if isinstance(example, list):
            return validate_features(example, state.generation.encoding)[0], []
        if isinstance(example, Upload):
            example_input = ExampleInput(examples=[example])
        else:
            example_input = ExampleInput(face_ids=[example])
        encoded = self._encoder.encode_examples(state, example_input)
        encoded.require_usable_positive(state)
        return encoded.examples[0].features, encoded.list_query_faces()

    def _fetch_page(
        self,
        state: CollectionState,
        query: Query,
        options: SearchOptions,
        stopwatch: Stopwatch,
        together_with: Sequence[Query] = (),
    ) -> SearchPage:
        """Filter, rank, and load the faces of the page that `options.cursor` points to."""
        cursor = Cursor.from_text(options.cursor)
        filter_result = apply_filter(self._database, state, options.filter)
        if together_with:
            filter_result = filter_by_cooccurrence(
                state, query, together_with, options.exhaustive, filter_result
            )
        stopwatch.record_stage("filter")
        # One extra face shows whether there is a next page.
        ranking_options = RankingOptions(options.k + 1, options, filter_result)
        ranked = _rank_after_cursor(state, query, ranking_options, cursor)
        next_cursor = None
        if len(ranked.ids) > options.k:
            ranked = ranked.take(slice(options.k))
            next_cursor = cursor.advance_past(ranked, query).to_text()
        if options.matches_only and next_cursor is None:
            total: int | None = cursor.position.returned_count + len(ranked.ids)
        else:
            total = count_matches(state, query, ranking_options)
        stopwatch.record_stage("scan")
        hits = self._load_hits(ranked)
        stopwatch.record_stage("metadata")
        notices = []
        if options.filter and not hits:
            notices = list_filter_notices(self._database, state, options.filter)
        return SearchPage(hits, next_cursor, total, stopwatch, notices)

    def _load_hits(self, ranked: ScoredFaces) -> list[SearchHit]:
        face_ids = ranked.ids.tolist()
        with self._database.connect() as connection:
            faces_by_id = get_faces_by_id(connection, face_ids)
        rows = zip(face_ids, ranked.scores.tolist(), ranked.matches.tolist(), strict=True)
        return [
            SearchHit(faces_by_id[face_id], score, match)
            for face_id, score, match in rows
            if face_id in faces_by_id  # False after a concurrent delete.
        ]

    def _audit_search(
        self, key: ApiKey, collection_name: str, page: SearchPage, **details: str | int | None
    ) -> None:
        self._audit.buffer_action(key, "search", collection_name, results=len(page.hits), **details)


def _is_search_quick(state: CollectionState, query: Query, options: SearchOptions) -> bool:
    if options.filter or options.exhaustive or options.cursor or options.k > _MAX_QUICK_K:
        return False
    if options.matches_only:
        decision = query.match_rule.decision
        return decision is not None and decision.is_complete
    index = state.index
    is_fast_scan = index.supports_exhaustive_search and index.nbytes <= _MAX_QUICK_INDEX_BYTES
    return is_fast_scan and not options.one_per_photo


def _rank_after_cursor(
    state: CollectionState, query: Query, options: RankingOptions, cursor: Cursor
) -> ScoredFaces:
    if cursor.is_comparable_with(query):
        return rank_faces(state, query, replace(options, after=cursor.position))
    # The classifier was retrained. Rank from the start, and continue only if the faces of the
    # previous pages still come first, so that none is skipped or repeated.
    returned_count = cursor.position.returned_count
    k = min(returned_count, len(state.index)) + options.k
    ranked = rank_faces(state, query, replace(options, k=k))
    cursor.check_returned_faces(ranked.ids[:returned_count])
    return ranked.take(slice(returned_count, None))
