"""Downloads several pictures as one zip. Their signed URLs are the only authorization."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain
from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError

from facesearch.errors import InvalidInputError, NotFoundError
from facesearch.formats.zip_stream import iter_zip_chunks
from facesearch.services.photos.pictures import PictureService, SignedLink

_LINK_ADAPTER = TypeAdapter(SignedLink)


def stream_zip(pictures: PictureService, urls: Sequence[str]) -> Iterator[bytes]:
    """Verify every URL, then return the zip's chunks. A deleted picture is left out."""
    links = [_parse_link(url) for url in urls]
    for link in links:
        pictures.verify_link(link)
    # A photo has one result per matching face, so its URL may be repeated.
    unique_links = {(link.kind, link.picture_id): link for link in links}
    files = _iter_files(pictures, list(unique_links.values()))
    # Read the first file now, while an error can still become the response's status.
    first_file = next(files, None)
    if first_file is None:
        detail = f"None of the {len(unique_links):,} pictures in `url` is stored any more."
        raise NotFoundError("picture_not_stored", detail)
    return iter_zip_chunks(chain([first_file], files))


def _iter_files(
    pictures: PictureService, links: Sequence[SignedLink]
) -> Iterator[tuple[str, bytes]]:
    for link in links:
        # A revocation ends a download in progress. The link's expiry does not.
        pictures.require_active_key(link.key_id)
        try:
            picture = pictures.download_linked_picture(link, "zip")
            if isinstance(picture, Future):
                picture = picture.result()
        except NotFoundError as error:
            if error.code != "picture_not_stored":
                raise
            continue
        yield picture.filename or f"{link.kind}-{link.picture_id}.jpg", picture.data


def _parse_link(url: str) -> SignedLink:
    path, _, query = url.rpartition("/pictures/")[2].partition("?")
    kind, _, picture_id = path.partition("/")
    with suppress(ValidationError):
        fields = {**dict(parse_qsl(query)), "kind": kind, "picture_id": picture_id}
        return _LINK_ADAPTER.validate_python(fields)
    detail = (
        f"`url` must be an `image_url`, `preview_url` or `thumbnail_url`. Received {path[:100]!r}."
    )
    raise InvalidInputError("invalid_request", detail)
