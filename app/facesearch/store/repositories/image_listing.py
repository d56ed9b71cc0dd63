"""Selects, counts and sorts a collection's photos."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import build_bound_in_clause, build_in_clause, get_record_columns
from facesearch.store.db.database import Connection
from facesearch.store.db.prepared import PreparedQuery
from facesearch.store.repositories.filters import Condition
from facesearch.store.repositories.image_filters import build_image_clause
from facesearch.store.repositories.images import StoredImage
from facesearch.store.schema import faces, images
from facesearch.store.search_text import fold_text

ImageSort = Literal["id", "-id", "taken_at", "-taken_at", "filename", "-filename"]
# A cursor holds the sort value and must fit in a URL, so file names are sorted by this prefix.
_MAX_SORTED_CHARACTERS = 500
_SELECT_IMAGES = sa.select(*get_record_columns(images, StoredImage))
_SELECT_BY_IDS = PreparedQuery(
    _SELECT_IMAGES.where(build_bound_in_clause(images.c.id)).order_by(images.c.id)
)


class ImageSelection(NamedTuple):
    collection_id: int
    conditions: Sequence[Condition] = ()
    text: str | None = None
    image_ids: Collection[int] | None = None  # of this collection's photos; None allows all


class SortKey(NamedTuple):
    value: str | None  # None when sorting by id, and for a photo without `taken_at`
    image_id: int


def get_sort_key(image: StoredImage, sort: ImageSort) -> SortKey:
    values = {"taken_at": image.taken_at, "filename": image.filename[:_MAX_SORTED_CHARACTERS]}
    return SortKey(values.get(sort.removeprefix("-")), image.id)


def list_images(
    connection: Connection,
    selection: ImageSelection,
    sort: ImageSort,
    after: SortKey | None,
    limit: int,
) -> list[StoredImage]:
    """Return the photos that follow `after`. Undated photos come last in both directions."""
    _, conditions, text, image_ids = selection
    if image_ids is not None and sort == "id" and not (conditions or text):  # a person's photos
        ids = sorted(image_id for image_id in image_ids if not after or image_id > after.image_id)
        return list(map(StoredImage._make, _SELECT_BY_IDS.fetch_rows(connection, ids=ids[:limit])))
    statement = _SELECT_IMAGES.where(*_to_clauses(selection))

    def fetch_rows(
        columns: list[sa.ColumnElement[Any]],
        start: Sequence[Any] | None,
        row_count: int,
        *clauses: sa.ColumnElement[bool],
    ) -> list[StoredImage]:
        is_descending = sort.startswith("-")
        page = statement.where(*clauses).limit(row_count)
        if start is not None:
            key, start_key = sa.tuple_(*columns), tuple(start)
            page = page.where(key < start_key if is_descending else key > start_key)
        order = [column.desc() if is_descending else column for column in columns]
        return [StoredImage._make(row) for row in connection.execute(page.order_by(*order)).all()]

    after_id = None if after is None or after.value is not None else [after.image_id]
    match sort.removeprefix("-"):
        case "id":
            return fetch_rows([images.c.id], after_id, limit)
        case "filename":
            prefix = sa.func.substr(images.c.filename, 1, _MAX_SORTED_CHARACTERS, type_=sa.Text)
            return fetch_rows([prefix, images.c.id], after, limit)
    taken_at, rows = images.c.taken_at, []
    if after_id is None:
        rows = fetch_rows([taken_at, images.c.id], after, limit, taken_at.is_not(None))
    if len(rows) < limit:
        rows += fetch_rows([images.c.id], after_id, limit - len(rows), taken_at.is_(None))
    return rows


def count_images(connection: Connection, selection: ImageSelection) -> int:
    statement = sa.select(sa.func.count()).select_from(images).where(*_to_clauses(selection))
    return connection.execute(statement).scalar_one()


def list_image_ids(connection: Connection, selection: ImageSelection) -> list[int]:
    return sorted(connection.scalars(sa.select(images.c.id).where(*_to_clauses(selection))))


def count_faces_in_images(connection: Connection, image_ids: Collection[int]) -> int:
    statement = sa.select(sa.func.count()).where(build_in_clause(faces.c.image_id, image_ids))
    return connection.execute(statement).scalar_one()


def _to_clauses(selection: ImageSelection) -> list[sa.ColumnElement[bool]]:
    collection_id, conditions, text, image_ids = selection
    clauses = [build_image_clause(collection_id, condition) for condition in conditions]
    if text:
        clauses.append(images.c.search_text.contains(fold_text(text), autoescape=True))
    if image_ids is None:
        return [images.c.collection_id == collection_id, *clauses]
    # `+ 0` stops SQLite from scanning the collection's `taken_at` index instead of these ids.
    is_in_collection = images.c.collection_id + 0 == collection_id
    return [build_in_clause(images.c.id, image_ids), is_in_collection, *clauses]
