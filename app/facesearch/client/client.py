"""The `Client` class, and the methods that need no collection."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Self, Unpack

from pydantic_core import to_jsonable_python

from facesearch.api import replies
from facesearch.client.authentication import SavedKeyAuth
from facesearch.client.collection import Collection, CollectionSettings
from facesearch.client.connection import Connection, drop_none_values
from facesearch.client.files import Destination, QueryPhoto, Source, read_source
from facesearch.client.forms import build_form
from facesearch.client.jobs import Jobs
from facesearch.client.keys import Keys
from facesearch.errors import NotFoundError
from facesearch.settings import Settings


class Client:
    """A thread-safe client for one server.

    `url` defaults to FACESEARCH_URL, then to http://127.0.0.1:8000. `api_key` defaults to
    FACESEARCH_API_KEY, then to the saved key of a local server. `timeout` is in seconds. A request
    is retried up to `retries` times, and `sleep` is called with each delay in seconds.

    Every request is retried after a 429 or a failure to connect. After 502 to 504 or a broken
    connection, only idempotent ones are, such as searches, updates and uploads. A timeout is not
    retried. Errors are the classes in `facesearch.errors`, with further fields in `extra`.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 300,
        retries: int = 3,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        settings = Settings(**drop_none_values({"url": url, "api_key": api_key}))
        key = settings.api_key.get_secret_value() if settings.api_key else None
        auth = SavedKeyAuth(settings) if key is None and api_key is None else None
        self._connection = Connection(
            settings.url, key and key.strip(), auth, timeout, retries, sleep
        )
        self.url = self._connection.url
        self.jobs = Jobs(self._connection)
        self.keys = Keys(self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def collection(self, name: str) -> Collection:
        """Return a handle to an existing collection, without sending a request."""
        return Collection(self._connection, name)

    def create_collection(
        self,
        name: str,
        *,
        recipe: str | None = None,
        dimension: int | None = None,
        **settings: Unpack[CollectionSettings],
    ) -> Collection:
        """Create a collection of photos, or of vectors if `dimension` is set."""
        collection = self.collection(name)
        fields = drop_none_values(
            {"name": name, "recipe": recipe, "dimension": dimension, **settings}
        )
        body = to_jsonable_python(fields)
        self._connection.fetch_reply(replies.Collection, "POST", "/v1/collections", json=body)
        return collection

    def collections(self) -> Iterator[replies.Collection]:
        for page in self._connection.iter_pages(replies.Collections, "/v1/collections"):
            yield from page.collections

    def detect(self, photo: Source, *, preview: bool = False) -> replies.Detection:
        """Detect the faces in `photo`. The main face is first."""
        request = {"files": {"file": read_source(photo)}, "params": {"preview": preview}}
        return self._connection.fetch_reply(
            replies.Detection, "POST", "/v1/detect", idempotent=True, **request
        )

    def verify(self, first: QueryPhoto, second: QueryPhoto) -> replies.Verification:
        """Test whether the photos `first` and `second` show the same person."""
        request = build_form([("first", first), ("second", second)], {})
        return self._connection.fetch_reply(
            replies.Verification, "POST", "/v1/verify", idempotent=True, **request
        )

    def picture(self, link: str | None) -> bytes:
        """Download the image at `link`: a `thumbnail_url`, `preview_url` or `image_url`."""
        if link is None:
            detail = (
                "`link` is None, so no picture is stored: it was erased, the collection does not "
                "keep originals, or the face was uploaded as a vector."
            )
            raise NotFoundError("picture_not_stored", detail)
        # Use only the path of `link`, so that the API key is never sent to another host.
        path = "/pictures/" + link.rpartition("/pictures/")[2]
        return self._connection.send_request("GET", path).content

    def download_zip(self, links: Iterable[str | None], destination: Destination) -> None:
        """Write a zip of the pictures at `links`, such as each result's `image_url`."""
        form = {"url": [link for link in links if link is not None]}
        self._connection.download_file("/pictures/zip", destination, "POST", data=form)

    def audit(self) -> Iterator[replies.AuditEntry]:
        """Iterate over the audit log, oldest entry first."""
        for page in self._connection.iter_pages(replies.AuditEntries, "/v1/audit"):
            yield from page.entries

    def health(self) -> replies.Health:
        """Check liveness. Raise an error unless the server responds."""
        return self._connection.fetch_reply(replies.Health, "GET", "/healthz")

    def ready(self) -> replies.Health:
        """Check readiness. Raise an error unless the database responds and indexes are loaded."""
        return self._connection.fetch_reply(replies.Health, "GET", "/readyz")
