"""Client methods for a collection's photos and faces."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from facesearch.api import replies
from facesearch.client.connection import PAGE_SIZE, Connection, drop_none_values, encode_json
from facesearch.client.files import Item, Photo, Source, ensure_iterable, read_source
from facesearch.errors import FaceSearchError, TooLargeError

MAX_BATCH_PHOTOS = 32
MAX_BATCH_BYTES = 32 << 20


class PhotoAttributes(TypedDict, total=False):
    label: str | None
    external_id: str | None
    taken_at: str | date | None
    metadata: Mapping[str, Any]


class ImageConditions(TypedDict, total=False):
    person: str | Sequence[str] | None  # one name, or several that must all be in the photo
    person_status: Literal["confirmed", "suggested"] | None
    filter: Mapping[str, Any] | None
    q: str | None


class _Upload(NamedTuple):
    filename: str
    content: bytes
    fields: dict[str, str]
    sidecars: list[tuple[str, bytes]]

    @property
    def byte_count(self) -> int:
        return len(self.content) + sum(len(content) for _, content in self.sidecars)


class Images:
    def __init__(self, connection: Connection, collection_path: str) -> None:
        self._connection = connection
        self._path = f"{collection_path}/images"

    def add(
        self,
        photos: Source | Photo | Iterable[Source | Photo],
        **attributes: Unpack[PhotoAttributes],
    ) -> list[replies.Image]:
        """Upload `photos` in batches, and return an Image for each, in order.

        Its `status` is added, duplicate, rejected or erased. `attributes` are defaults, which a
        `Photo` overrides. If every photo is rejected, the first error is raised, with all the
        Images in `extra["images"]`.
        """
        uploads = (read_upload(photo, attributes) for photo in ensure_iterable(photos))
        images: list[replies.Image] = []
        batch_errors: list[FaceSearchError] = []
        for batch in iter_upload_batches(uploads, lambda upload: upload.byte_count):
            images += send_uploads(self._connection, self._path, batch, batch_errors)
        if batch_errors and all(image.error for image in images):
            batch_errors[0].extra["images"] = images
            raise batch_errors[0]
        return images

    def look_up(self, digests: Sequence[str]) -> list[replies.Image]:
        """Return the stored photos whose hexadecimal SHA-256 is in `digests`."""
        from more_itertools import chunked

        path = f"{self._path}/lookup"
        images: list[replies.Image] = []
        for batch in chunked(digests, PAGE_SIZE):
            images += self._connection.fetch_reply(
                replies.Uploaded, "POST", path, json={"sha256": batch}, idempotent=True
            ).images
        return images

    def all(
        self, *, sort: str | None = None, **conditions: Unpack[ImageConditions]
    ) -> Iterator[replies.Image]:
        """Iterate over the matching photos, by `id`, `taken_at` or `filename`. `-` reverses it."""
        params = _to_query_parameters(conditions)
        for page in self._connection.iter_pages(replies.Images, self._path, sort=sort, **params):
            yield from page.images

    def count(self, **conditions: Unpack[ImageConditions]) -> int:
        params = _to_query_parameters(conditions) | {"limit": 1}
        return self._connection.fetch_reply(replies.Images, "GET", self._path, params=params).total

    def get(self, image_id: int) -> replies.Image:
        return self._connection.fetch_reply(replies.Image, "GET", f"{self._path}/{image_id:d}")

    def file(self, image_id: int) -> bytes:
        """Download the original file."""
        return self._connection.send_request("GET", f"{self._path}/{image_id:d}/file").content

    def update(self, image_id: int, **attributes: Unpack[PhotoAttributes]) -> replies.Image:
        """Replace the stored values of `attributes`. None clears a value."""
        path = f"{self._path}/{image_id:d}"
        return self._connection.fetch_reply(replies.Image, "PATCH", path, json=attributes)

    def delete(self, image_id: int) -> None:
        self._connection.send_request("DELETE", f"{self._path}/{image_id:d}")

    def delete_matching(self, filter: Mapping[str, Any], *, dry_run: bool) -> replies.DeletedImages:
        """Permanently delete the photos that match `filter`. With `dry_run`, only list them."""
        path, body = f"{self._path}/delete", {"filter": filter, "dry_run": dry_run}
        return self._connection.fetch_reply(
            replies.DeletedImages, "POST", path, json=body, idempotent=dry_run
        )


class Faces:
    def __init__(self, connection: Connection, collection_path: str) -> None:
        self._connection = connection
        self._path = f"{collection_path}/faces"

    def all(
        self, label: str | None = None, *, suggested: int | None = None
    ) -> Iterator[replies.Face]:
        """Iterate over the faces. `suggested` selects those suggested to that classifier id."""
        params = {"label": label, "suggested": suggested}
        for page in self._connection.iter_pages(replies.Faces, self._path, **params):
            yield from page.faces

    def get(self, face_id: int) -> replies.Face:
        return self._connection.fetch_reply(replies.Face, "GET", f"{self._path}/{face_id:d}")

    def thumbnail(self, face_id: int) -> bytes:
        """Download the face's thumbnail as a JPEG."""
        return self._connection.send_request("GET", f"{self._path}/{face_id:d}/thumbnail").content

    def label(self, face_id: int, label: str | None) -> replies.Face:
        path = f"{self._path}/{face_id:d}"
        return self._connection.fetch_reply(replies.Face, "PATCH", path, json={"label": label})

    def delete(self, face_id: int) -> None:
        self._connection.send_request("DELETE", f"{self._path}/{face_id:d}")


def iter_upload_batches(
    photos: Iterable[Item], get_byte_count: Callable[[Item], int]
) -> Iterator[tuple[Item, ...]]:
    """Split `photos` into requests. A photo above MAX_BATCH_BYTES gets a separate batch."""
    from more_itertools import constrained_batches  # Keeps it out of the import time of `Client`.

    return constrained_batches(
        photos, MAX_BATCH_BYTES, MAX_BATCH_PHOTOS, get_len=get_byte_count, strict=False
    )


def read_upload(source: Source | Photo, defaults: PhotoAttributes, **extra_fields: str) -> _Upload:
    photo = source if isinstance(source, Photo) else Photo(source)
    overrides = {name: getattr(photo, name) for name in PhotoAttributes.__annotations__}
    fields = {
        name: encode_json(dict(value)) if isinstance(value, Mapping) else str(value)
        for name, value in (drop_none_values(defaults) | drop_none_values(overrides)).items()
    }
    sources: Iterable[Source] = ensure_iterable(photo.sidecars)
    sidecars = [read_source(sidecar) for sidecar in sources]
    return _Upload(*read_source(photo.source, photo.filename), fields | extra_fields, sidecars)


def send_uploads(
    connection: Connection, path: str, batch: Sequence[_Upload], batch_errors: list[FaceSearchError]
) -> list[replies.Image]:
    """Return an Image per upload. If all are rejected, append the error to `batch_errors`."""
    files = [("files", (upload.filename, upload.content)) for upload in batch]
    field_names = {name for upload in batch for name in upload.fields}
    data = {name: [upload.fields.get(name, "") for upload in batch] for name in field_names}
    for index, upload in enumerate(batch):
        for sidecar in upload.sidecars:
            files.append(("sidecars", sidecar))
            data.setdefault("sidecar_index", []).append(str(index))
    try:
        # Idempotent because the server deduplicates photos by content.
        return connection.fetch_reply(
            replies.Uploaded, "POST", path, files=files, data=data, idempotent=True
        ).images
    except FaceSearchError as error:
        if "images" in error.extra:
            batch_errors.append(error)
            return replies.Uploaded.model_validate(error.extra).images
        if not isinstance(error, TooLargeError):
            raise
        if len(batch) == 1:
            batch_errors.append(error)
            cause = replies.Rejection(code=error.code, detail=error.detail)
            return [replies.Image(filename=batch[0].filename, status="rejected", error=cause)]
    # The batch exceeds the body size limit of the server or a proxy, so split it.
    midpoint = len(batch) // 2
    first_half = send_uploads(connection, path, batch[:midpoint], batch_errors)
    return first_half + send_uploads(connection, path, batch[midpoint:], batch_errors)


def _to_query_parameters(conditions: ImageConditions) -> dict[str, Any]:
    params = drop_none_values(conditions)
    if "filter" in params:
        params["filter"] = encode_json(params["filter"])
    return params
