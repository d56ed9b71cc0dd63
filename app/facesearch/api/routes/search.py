"""The search and identification routes."""

from typing import Annotated

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, SerializerDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.fields import Multipart, to_upload
from facesearch.api.requests.search import (
    BatchSearch,
    ExampleSearch,
    IdentifyForm,
    ModelSearch,
    PersonSearch,
)
from facesearch.api.serializers import Serializer, serialize_box, to_json_response
from facesearch.container import Container
from facesearch.runtime.stopwatch import Stopwatch
from facesearch.services.people.identify import IdentificationService, IdentifiedFace
from facesearch.services.search.service import SearchService

router = create_guarded_router(COLLECTION_PATH, "search")

SearchServiceDep = Annotated[SearchService, inject(lambda container: container.search)]
IdentificationServiceDep = Annotated[
    IdentificationService, inject(lambda container: container.identification)
]


@router.post(
    "/search/by-model", response_model=replies.Results, openapi_extra=declare_route_policy("search")
)
async def search_by_model(
    http_request: Request, collection_name: CollectionNameDep, body: ModelSearch
) -> Response:
    """Search for a stored person by `classifier_id`, or by raw `weights`.

    With raw weights, a face matches from a score of 0, and `false_match_rate` applies only to
    `together_with`. That suits a few hundred faces, so set `min_score` in a larger collection.
    """
    # Three more dependencies would take FastAPI a tenth of this route's time to resolve.
    container: Container = http_request.app.state.container
    search, key = container.search, http_request.scope["key"]
    serializer = Serializer(container.pictures, key)
    stopwatch, request = Stopwatch(), body.to_request()
    # Switching to a thread and back would cost more than such a search.
    if page := search.try_quick_search(collection_name, key, request):
        return to_json_response(serializer.get_search_page_fields(page))

    def run_search() -> Response:
        page = search.search_by_model(collection_name, key, request, stopwatch)
        return to_json_response(serializer.get_search_page_fields(page))

    return await run_in_threadpool(run_search)


@router.post(
    "/search", response_model=replies.Results, openapi_extra=declare_route_policy("find", "query")
)
def search_for_person(
    search: SearchServiceDep,
    serializer: SerializerDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    form: Annotated[PersonSearch, Multipart],
) -> Response:
    """Train a classifier on the examples, such as a selfie, and search. Nothing is stored."""
    page = search.search_by_photos(collection_name, key, form.to_request())
    return to_json_response(serializer.get_search_page_fields(page))


@router.post(
    "/search/by-example",
    response_model=replies.Results,
    openapi_extra=declare_route_policy("search", "query"),
)
def search_by_example(
    search: SearchServiceDep,
    serializer: SerializerDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    form: Annotated[ExampleSearch, Multipart],
) -> Response:
    """Rank faces by their similarity to one photo, stored face or vector."""
    page = search.search_by_example(collection_name, key, form.to_request())
    return to_json_response(serializer.get_search_page_fields(page))


@router.post(
    "/search/batch", response_model=replies.Batch, openapi_extra=declare_route_policy("search")
)
def search_many(
    search: SearchServiceDep,
    serializer: SerializerDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    body: BatchSearch,
) -> Response:
    """Run up to 100 searches, each by model, `face_id` or `vector`, and with its own options."""
    requests = [query.to_request() for query in body.queries]
    pages = search.search_batch(collection_name, key, requests)
    searches = [serializer.get_search_page_fields(page) for page in pages]
    return to_json_response({"searches": searches})


@router.post("/identify", openapi_extra=declare_route_policy("search", "query"))
def identify(
    identification: IdentificationServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    form: Annotated[IdentifyForm, Multipart],
) -> replies.Identification:
    """Return up to five people who match each face in the photo, by descending score."""
    faces = identification.identify_faces(
        collection_name, key, to_upload(form.file), form.false_match_rate
    )
    return replies.Identification(faces=[_serialize_identified_face(face) for face in faces])


def _serialize_identified_face(identified: IdentifiedFace) -> replies.IdentifiedFace:
    candidates = [
        replies.Candidate(classifier_id=classifier.id, name=classifier.name, score=score)
        for classifier, score in identified.candidates
    ]
    return replies.IdentifiedFace(
        box=serialize_box(identified.face.box), quality=identified.quality, candidates=candidates
    )
