"""Client methods for a collection's stored classifiers."""

from collections.abc import Iterator
from typing import Unpack

from facesearch.api import replies
from facesearch.client.connection import Connection
from facesearch.client.forms import ExampleOptions, QueryPhotos, build_examples_form


class Classifiers:
    def __init__(self, connection: Connection, collection_path: str) -> None:
        self._connection = connection
        self._path = f"{collection_path}/classifiers"

    def create(
        self,
        name: str,
        examples: QueryPhotos = (),
        *,
        mine: bool = True,
        external_id: str | None = None,
        **options: Unpack[ExampleOptions],
    ) -> replies.Classifier:
        """Enroll a person. A `name` in use raises ConflictError, with `extra["classifier_id"]`."""
        fields = {"name": name, "mine": mine, "external_id": external_id, **options}
        form = build_examples_form(examples, fields)
        return self._connection.fetch_reply(replies.Classifier, "POST", self._path, **form)

    def add_examples(
        self,
        classifier_id: int,
        examples: QueryPhotos = (),
        *,
        mine: bool | None = None,
        **options: Unpack[ExampleOptions],
    ) -> replies.Classifier:
        """Add examples and retrain. `face_ids` confirms results; `negative_face_ids` rejects."""
        form = build_examples_form(examples, {"mine": mine, **options})
        path = f"{self._path}/{classifier_id:d}/examples"
        return self._connection.fetch_reply(replies.Classifier, "POST", path, **form)

    def all(
        self,
        *,
        name: str | None = None,
        q: str | None = None,
        external_id: str | None = None,
        sort: str | None = None,
        max_examples: int | None = None,
    ) -> Iterator[replies.Classifier]:
        """Yield the people whose name is `name` or contains `q`, ignoring case.

        `sort` is `created_at`, `name` or `photo_count`, with a leading `-` to reverse it.
        `max_examples` limits the `examples` of each person; 0 omits them.
        """
        params = {"name": name, "q": q, "external_id": external_id, "sort": sort}
        for page in self._connection.iter_pages(
            replies.Classifiers, self._path, max_examples=max_examples, **params
        ):
            yield from page.classifiers

    def find(self, name: str, *, max_examples: int | None = None) -> replies.Classifier | None:
        return next(self.all(name=name, max_examples=max_examples), None)

    def get(self, classifier_id: int, *, weights: bool = False) -> replies.Classifier:
        path = f"{self._path}/{classifier_id:d}"
        return self._connection.fetch_reply(
            replies.Classifier, "GET", path, params={"weights": weights}
        )

    def rename(self, classifier_id: int, name: str) -> replies.Classifier:
        """Rename the person, also on every labelled face."""
        return self.update(classifier_id, name=name)

    def update(self, classifier_id: int, **fields: str | None) -> replies.Classifier:
        """Set `name` or `external_id`. An `external_id` of None clears it."""
        path = f"{self._path}/{classifier_id:d}"
        return self._connection.fetch_reply(replies.Classifier, "PATCH", path, json=fields)

    def merge(self, classifier_id: int, other_id: int) -> replies.Classifier:
        """Move the examples and labels of `other_id` to `classifier_id`, and delete `other_id`."""
        path, body = f"{self._path}/{classifier_id:d}/merge", {"classifier_id": other_id}
        return self._connection.fetch_reply(replies.Classifier, "POST", path, json=body)

    def delete(self, classifier_id: int) -> None:
        """Delete the person and clear their labels. Their faces and photos stay."""
        self._connection.send_request("DELETE", f"{self._path}/{classifier_id:d}")

    def examples(self, classifier_id: int) -> Iterator[replies.Example]:
        path = f"{self._path}/{classifier_id:d}/examples"
        for page in self._connection.iter_pages(replies.Examples, path):
            yield from page.examples

    def delete_example(self, classifier_id: int, example_id: int) -> None:
        self._connection.send_request(
            "DELETE", f"{self._path}/{classifier_id:d}/examples/{example_id:d}"
        )
