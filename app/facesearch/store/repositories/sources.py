"""Queries on the files of a source, which is a directory tree that a client ingests."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import build_in_clause, get_record_columns
from facesearch.store.db.database import Connection, insert_rows
from facesearch.store.repositories.images import StoredImage
from facesearch.store.schema import faces, images, source_files

FileStatus = Literal["stored", "erased", "rejected", "skipped", "missing"]
# Where an image came from: only from sources, or also from another upload. None if not recorded.
Origin = Literal["source", "upload"] | None

_RELEASE = version("facesearch")
_UNUSABLE_STATUSES = ("rejected", "skipped")
_MAX_MOVED_IMAGES = 500


class Source(NamedTuple):
    collection_id: int
    source_id: str


class SourceFile(NamedTuple):
    key: str
    stamp: str  # Empty if the client must read the file again.
    image_id: int | None
    status: FileStatus
    detail: str | None = None  # the reason for a rejection, or the attributes not applied


class ImageProvenance(NamedTuple):
    origin: Origin
    pixel_digest: str | None
    file_value_digests: dict[str, str] | None


class MovedFile(NamedTuple):
    """What identifies a file that may have been moved."""

    pixel_sha256: str
    basename: str
    taken_at: str | None
    is_jpeg: bool


_SELECT_IMAGES = sa.select(*get_record_columns(images, StoredImage))


def list_files(connection: Connection, source: Source, after: str, limit: int) -> Sequence[Any]:
    """Return rows with the fields of `SourceFile`, ordered by key."""
    column = source_files.c
    # Another release may accept a file that this one could not use.
    is_outdated = column.status.in_(_UNUSABLE_STATUSES) & (column.release != _RELEASE)
    stamp = sa.case((is_outdated, ""), else_=column.stamp)
    statement = sa.select(column.key, stamp, column.image_id, column.status, column.detail)
    statement = statement.where(_is_in_source(source), column.key > after)
    return connection.execute(statement.order_by(column.key).limit(limit)).all()


def get_image_ids(connection: Connection, source: Source, keys: Iterable[str]) -> dict[str, int]:
    """Return the image id of each of `keys` that has one."""
    column = source_files.c
    statement = sa.select(column.key, column.image_id).where(
        _is_in_source(source), column.key.in_(keys), column.image_id.is_not(None)
    )
    return {row.key: row.image_id for row in connection.execute(statement)}


def save_files(connection: Connection, source: Source, files: Iterable[SourceFile]) -> None:
    """Insert or replace `files`.

    A file that is missing or unusable stays linked to its image. An image that another one replaces
    gets a `missing` row below the file's key, so that a later sync can delete it.
    """
    file_by_key = {file.key: file for file in files}
    for key, old_id in get_image_ids(connection, source, list(file_by_key)).items():
        file = file_by_key[key]
        if file.status not in ("stored", "erased"):
            file_by_key[key] = file._replace(image_id=old_id)
        elif file.image_id != old_id:
            old_key = f"{key}/{old_id}"
            file_by_key[old_key] = SourceFile(old_key, "", old_id, "missing", None)
    is_replaced = _is_in_source(source) & source_files.c.key.in_(list(file_by_key))
    connection.execute(source_files.delete().where(is_replaced))
    rows = [
        {**source._asdict(), **file._asdict(), "release": _RELEASE}
        for file in file_by_key.values()
        if file.image_id or file.status != "missing"
    ]
    insert_rows(connection, source_files, rows)


def list_links(connection: Connection, image_ids: Iterable[int]) -> dict[int, set[tuple[str, str]]]:
    """Return the (source id, status) of the files of each image, in all sources."""
    statement = sa.select(*source_files.c["image_id", "source_id", "status"])
    links = defaultdict(set)
    for row in connection.execute(
        statement.where(build_in_clause(source_files.c.image_id, image_ids))
    ):
        links[row.image_id].add((row.source_id, row.status))
    return links


def delete_missing_files(connection: Connection, source: Source, image_ids: Iterable[int]) -> None:
    is_selected = _is_missing(source) & build_in_clause(source_files.c.image_id, image_ids)
    connection.execute(source_files.delete().where(is_selected))


def has_missing_files(connection: Connection, source: Source) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_is_missing(source)))))


def list_moved_image_ids(connection: Connection, source: Source, file: MovedFile) -> list[int]:
    """Return the images whose files in `source` are all missing, and which may be `file`.

    Those with its digest come first, and then those with no recorded digest, likeliest first.
    """
    column = images.c
    has_same_name = column.filename.endswith(file.basename, autoescape=True)
    is_comparable = column.original_key.is_not(None) & (
        (column.media_type == "image/jpeg") == sa.literal(file.is_jpeg)
    )
    rank = sa.case(
        (column.pixel_digest.is_not(None), 0),
        (has_same_name, 1),
        (column.taken_at == file.taken_at, 2),
        else_=3,
    )
    is_present = _is_in_source(source) & (source_files.c.status != "missing")
    statement = sa.select(column.id).where(
        column.id.in_(sa.select(source_files.c.image_id).where(_is_missing(source))),
        column.pixel_digest.startswith(file.pixel_sha256)
        | (column.pixel_digest.is_(None) & (has_same_name | is_comparable)),
        ~sa.exists().where(source_files.c.image_id == column.id, is_present),
    )
    return list(connection.scalars(statement.order_by(rank, column.id).limit(_MAX_MOVED_IMAGES)))


def list_images_without_origin(
    connection: Connection, collection_id: int, filenames: Collection[str]
) -> list[StoredImage]:
    statement = _SELECT_IMAGES.filter_by(collection_id=collection_id, origin=None)
    rows = connection.execute(statement.where(images.c.filename.in_(filenames)))
    return sorted(StoredImage._make(row) for row in rows)


def get_images(
    connection: Connection, collection_id: int, ids: Iterable[int]
) -> dict[int, tuple[StoredImage, ImageProvenance]]:
    statement = _SELECT_IMAGES.add_columns(*get_record_columns(images, ImageProvenance))
    field_count = len(StoredImage._fields)
    return {
        row.id: (StoredImage._make(row[:field_count]), ImageProvenance._make(row[field_count:]))
        for row in connection.execute(statement.where(build_in_clause(images.c.id, ids)))
        if row.collection_id == collection_id
    }


def update_provenance(connection: Connection, image_ids: Collection[int], **values: Any) -> None:
    """Set the `ImageProvenance` fields in `values`."""
    if image_ids:
        condition = build_in_clause(images.c.id, image_ids)
        connection.execute(images.update().where(condition).values(values))


def save_pixel_digest(connection: Connection, image: StoredImage, pixel_digest: str) -> None:
    """Record the digest of `image`'s original, unless that has been replaced since it was read."""
    statement = images.update().filter_by(id=image.id, original_key=image.original_key)
    connection.execute(statement.values(pixel_digest=pixel_digest))


def clear_stamps_of_faces(connection: Connection, face_ids: Collection[int]) -> None:
    """Make the next ingest read the files of these faces. Call it before deleting the faces."""
    if face_ids:
        image_ids = sa.select(faces.c.image_id).where(build_in_clause(faces.c.id, face_ids))
        statement = source_files.update().where(source_files.c.image_id.in_(image_ids))
        connection.execute(statement.values(stamp=""))


def clear_stamps_of_erased_files(connection: Connection, collection_id: int) -> None:
    statement = source_files.update().filter_by(collection_id=collection_id, status="erased")
    connection.execute(statement.values(stamp=""))


def _is_in_source(source: Source) -> sa.ColumnElement[bool]:
    return sa.and_(*(source_files.c[name] == value for name, value in source._asdict().items()))


def _is_missing(source: Source) -> sa.ColumnElement[bool]:
    # A literal, because a bound parameter would not select the partial index.
    return _is_in_source(source) & (source_files.c.status == sa.literal_column("'missing'"))
