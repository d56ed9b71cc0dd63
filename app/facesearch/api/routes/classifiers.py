"""Routes that train, list, rename, merge and delete classifiers. A classifier is a person."""

from functools import partial
from typing import Annotated, cast

from fastapi import Query

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, SerializerDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.fields import Multipart, PathId
from facesearch.api.requests.pagination import DEFAULT_PAGE_LIMIT, PageLimit, Pagination
from facesearch.api.requests.people import (
    ClassifierMerge,
    ClassifierUpdate,
    MoreExamplesForm,
    NewClassifierForm,
)
from facesearch.formats.attributes import Text
from facesearch.services.deletion.delete import DeletionService
from facesearch.services.people.classifiers import ClassifierService
from facesearch.services.people.service import PeopleService, PersonQuery, PersonSort, PersonUpdate

ClassifierServiceDep = Annotated[ClassifierService, inject(lambda container: container.classifiers)]
PeopleServiceDep = Annotated[PeopleService, inject(lambda container: container.people)]
DeletionServiceDep = Annotated[DeletionService, inject(lambda container: container.deletion)]

router = create_guarded_router(f"{COLLECTION_PATH}/classifiers", "classifiers")


@router.post("", status_code=201, openapi_extra=declare_route_policy("write", "query"))
def create_classifier(
    classifiers: ClassifierServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    form: Annotated[NewClassifierForm, Multipart],
) -> replies.Classifier:
    """Enrolls a person. It stores a crop of each uploaded example, outside the collection's photos.

    Names compare after Unicode NFKC, case and white-space normalization. A `name` in use gets 409
    `classifier_exists`, with the existing `classifier_id`.
    """
    person = classifiers.create_classifier(
        collection_name, form.name, form.to_example_input(), form.mine, form.external_id
    )
    return serializer.serialize_classifier(person)


@router.get("", openapi_extra=declare_route_policy("search"))
def list_classifiers(
    people: PeopleServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    # `name` is also the collection's path parameter.
    person_name: Annotated[Text | None, Query(alias="name", description="In any case.")] = None,
    q: Annotated[Text | None, Query(description="Part of the name.")] = None,
    external_id: Text | None = None,
    sort: Annotated[PersonSort, Query(description="A `-` reverses the order.")] = "created_at",
    cursor: str = "",
    limit: PageLimit = DEFAULT_PAGE_LIMIT,
    max_examples: Annotated[
        int | None, Query(ge=0, description="Per person. 0 omits `examples`; the default is all.")
    ] = None,
) -> replies.Classifiers:
    """Lists people. Every labelled face is an example, so `max_examples` keeps the pages small."""
    query = PersonQuery(person_name, q, external_id, sort, cursor, limit, max_examples)
    page = people.list_people(collection_name, query)
    return replies.Classifiers(
        classifiers=[serializer.serialize_classifier(person) for person in page.people],
        total=page.total,
        next_cursor=page.next_cursor,
    )


@router.get("/{classifier_id}", openapi_extra=declare_route_policy("search"))
def get_classifier(
    classifiers: ClassifierServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    classifier_id: PathId,
    weights: bool = False,
) -> replies.Classifier:
    """Returns a person with their `outliers`. `weights=true` adds `weights` and `bias`."""
    person, ranking_classifier = classifiers.get_classifier(collection_name, classifier_id, weights)
    reply = serializer.serialize_classifier(person)
    if ranking_classifier is not None:
        reply.weights, reply.bias = ranking_classifier.weights.tolist(), ranking_classifier.bias
    return reply


@router.patch("/{classifier_id}", openapi_extra=declare_route_policy("write"))
def rename_classifier(
    people: PeopleServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    classifier_id: PathId,
    body: ClassifierUpdate,
) -> replies.Classifier:
    """Sets `name` or `external_id`. A new name replaces the old one on every labelled face."""
    update = cast(PersonUpdate, body.model_dump(exclude_unset=True))
    person = people.update_person(collection_name, classifier_id, update)
    return serializer.serialize_classifier(person)


@router.post("/{classifier_id}/merge", openapi_extra=declare_route_policy("write"))
def merge_classifiers(
    people: PeopleServiceDep,
    serializer: SerializerDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    classifier_id: PathId,
    body: ClassifierMerge,
) -> replies.Classifier:
    """Moves the examples and labels of the body's person to this one, and deletes the former.

    A confirmation by either person overrides a rejection by the other. This person's `external_id`
    stays, if it is set.
    """
    person = people.merge_people(collection_name, key, classifier_id, body.classifier_id)
    return serializer.serialize_classifier(person)


@router.delete("/{classifier_id}", status_code=204, openapi_extra=declare_route_policy("write"))
def delete_classifier(
    deletion: DeletionServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    classifier_id: PathId,
) -> None:
    """Deletes the person and clears their labels. Their faces and photos stay."""
    deletion.delete_classifier(collection_name, key, classifier_id)


@router.post("/{classifier_id}/examples", openapi_extra=declare_route_policy("write", "query"))
def add_examples(
    classifiers: ClassifierServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    classifier_id: PathId,
    form: Annotated[MoreExamplesForm, Multipart],
) -> replies.Classifier:
    """Adds examples and refits.

    To confirm a search result, send it in `face_ids`. To reject one, use `negative_face_ids`.
    Confirming labels a face that has no label, and rejecting clears this person's label.
    """
    person = classifiers.add_examples(
        collection_name, classifier_id, form.to_example_input(), form.mine
    )
    return serializer.serialize_classifier(person)


@router.get("/{classifier_id}/examples", openapi_extra=declare_route_policy("search"))
def list_examples(
    people: PeopleServiceDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    classifier_id: PathId,
    pagination: Pagination,
) -> replies.Examples:
    """Lists the positive and negative examples of a person."""
    examples, cursor = pagination.fetch_page(
        partial(people.list_examples, collection_name, classifier_id),
        lambda example: example.id,
    )
    return replies.Examples(
        examples=[serializer.serialize_example(example) for example in examples], next_cursor=cursor
    )


@router.delete(
    "/{classifier_id}/examples/{example_id}",
    status_code=204,
    openapi_extra=declare_route_policy("write"),
)
def delete_example(
    deletion: DeletionServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    classifier_id: PathId,
    example_id: PathId,
) -> None:
    """Deletes the example and its crop, clears this person's label from its face, and refits."""
    deletion.delete_example(collection_name, key, classifier_id, example_id)
