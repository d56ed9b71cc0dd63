"""Writes a collection's labelled faces to a CSV file."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from facesearch.client import Collection
from facesearch.client.files import write_chunks
from facesearch.errors import InvalidInputError

_COLUMNS = "file,label,x,y,width,height,taken_at,external_id,image_id,face_id"
_HEADER = f"{_COLUMNS}\r\n".encode("utf-8-sig")  # Excel needs the BOM to read UTF-8.
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms

_Row = tuple[str | int | None, ...]


def write_csv(collection: Collection, path: Path) -> int:
    """Replace `path` atomically if it is an earlier export, and return the row count."""
    if not path.parent.is_dir():
        raise InvalidInputError("not_a_folder", f"{path.parent} is not a directory.")
    if path.exists() and not _is_replaceable(path):
        detail = f"{path} exists and is not an earlier export. Delete it, or pass another path."
        raise InvalidInputError("file_exists", detail)
    lines = [_format_row(row) for row in _iter_rows(collection)]
    write_chunks(path, [_HEADER, *lines])
    return len(lines)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADER)) in (_HEADER, b"")


def _iter_rows(collection: Collection) -> Iterator[_Row]:
    photo_face_count = 0
    for image in collection.images.all():
        photo_face_count += len(image.faces)
        for face in image.faces:
            if face.label and (box := face.box):
                position = (box.x, box.y, box.width, box.height)
                ids = (face.external_id, image.id, face.id)
                yield image.filename, face.label, *position, image.taken_at, *ids
    if photo_face_count < collection.info().face_count:  # The others were added as vectors.
        for face in collection.faces.all():
            if face.label and face.image_id is None:
                yield None, face.label, *[None] * 5, face.external_id, None, face.id


def _format_row(row: _Row) -> bytes:
    """Quote all text, so that a spreadsheet that splits on semicolons starts no cell in it."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_escape_formula, row))
    return line.getvalue().encode()


def _escape_formula(cell: str | int | None) -> str | int | None:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
