"""Keyword arguments shared by several methods, and their encoding as multipart forms."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from facesearch.api.replies import Box
from facesearch.client.connection import drop_none_values, encode_json
from facesearch.client.files import FaceIn, QueryPhoto, ensure_iterable, read_source

QueryPhotos = QueryPhoto | Iterable[QueryPhoto]

_ID_LIST_FIELDS = {"face_ids", "negative_face_ids", "include_face_ids", "exclude_face_ids"}
_JSON_FIELDS = {"filter", "vector"}


class ExampleOptions(TypedDict, total=False):
    """Negative example photos, and stored faces to use as positive or negative examples."""

    negatives: QueryPhotos
    face_ids: Iterable[int]
    negative_face_ids: Iterable[int]


class ErasureOptions(ExampleOptions, total=False):
    classifier_id: int | None
    plan_id: str | None
    include_face_ids: Iterable[int]
    exclude_face_ids: Iterable[int]
    shared_photos: Literal["redact", "delete"]
    block_uploads: bool


class SearchOptions(TypedDict, total=False):
    """Options of every search. `k` may exceed the page size; None requests all results."""

    k: int | None
    cursor: str | None
    filter: Mapping[str, Any] | None
    matches_only: bool
    min_score: float | None
    one_per_photo: bool
    exhaustive: bool
    false_match_rate: float


class PhotoSearchOptions(ExampleOptions, SearchOptions, total=False):
    mine: bool


def build_examples_form(examples: QueryPhotos, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return httpx's `files` and `data` for `examples` and `fields`, including ExampleOptions."""
    data = drop_none_values(fields)
    photos = [("examples", photo) for photo in ensure_iterable(examples)]
    photos += [("negatives", photo) for photo in ensure_iterable(data.pop("negatives", ()))]
    for name in data.keys() & _ID_LIST_FIELDS:
        data[name] = ",".join(map(str, data[name]))
    return build_form(photos, data)


def build_form(
    photos: Iterable[tuple[str, QueryPhoto]], fields: Mapping[str, Any]
) -> dict[str, Any]:
    """Return httpx's `files` and `data`. `photos` holds (field name, photo) pairs."""
    files, boxes = [], []
    for name, photo in photos:
        files.append((name, read_source(photo.source if isinstance(photo, FaceIn) else photo)))
        # The server pairs boxes with files by index, so a photo without a box needs an empty one.
        boxes.append(_format_box(photo.box) if isinstance(photo, FaceIn) else "")
    data = drop_none_values({**fields, "box": boxes if any(boxes) else None})
    for name in data.keys() & _JSON_FIELDS:
        data[name] = encode_json(data[name])
    return {"files": files, "data": data}


def _format_box(box: Box | Sequence[int] | str) -> str:
    if isinstance(box, Box):
        return box.model_dump_json()
    return box if isinstance(box, str) else ",".join(map(str, box))
