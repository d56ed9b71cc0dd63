"""Assigns attributes to the photos in a directory or archive, from a CSV and directory names."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from pydantic import ValidationError

from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import MAX_TEXT_CHARACTERS, PhotoAttributes, sanitize_filename
from facesearch.formats.dates import parse_date_column
from facesearch.formats.numbers import parse_number_columns
from facesearch.formats.paths import escape_undecodable_bytes
from facesearch.formats.spreadsheet import read_normalized_table, to_field_name
from facesearch.formats.text import normalize_text

_PATH_COLUMNS = ("file", "filename", "file_name", "path")
_ATTRIBUTE_COLUMNS = ("label", "external_id", "taken_at")  # Any other column is metadata.


class Manifest:
    """Maps file paths to attributes. A CSV row names its file by a path or a path suffix."""

    def __init__(self, csv: bytes | None = None, labels_from_folders: bool = False) -> None:
        self._labels_from_folders = labels_from_folders
        self._attributes_by_row_path = parse_manifest_csv(csv) if csv is not None else {}
        self._row_paths_by_casefold: dict[str, list[str]] = defaultdict(list)
        for row_path in self._attributes_by_row_path:
            self._row_paths_by_casefold[row_path.casefold()].append(row_path)
        self._row_path_by_file: dict[str, str] = {}

    def assign_rows(self, paths: Iterable[str], base_directory: str = "") -> None:
        """Match each row to at most one of `paths`, which must list all the files.

        The paths are relative to `base_directory`, which a row's path may include.
        """
        files_by_row_path: dict[str, list[str]] = defaultdict(list)
        for path in paths if self._attributes_by_row_path else ():
            if row_path := self._find_row_for_file(path, base_directory):
                files_by_row_path[row_path].append(path)
        self._row_path_by_file = {
            _select_file(row_path, files): row_path for row_path, files in files_by_row_path.items()
        }

    def get_attributes(self, path: str) -> PhotoAttributes:
        """Return the attributes of a relative path with forward slashes, after `assign_rows`."""
        row_path = self._row_path_by_file.get(path)
        attributes = self._attributes_by_row_path[row_path] if row_path else PhotoAttributes()
        directory_name = PurePosixPath(_normalize_path(path)).parent.name
        if self._labels_from_folders and attributes.label is None and directory_name:
            label = sanitize_filename(directory_name)[:MAX_TEXT_CHARACTERS]
            return attributes.model_copy(update={"label": label})
        return attributes

    def list_unused_rows(self) -> list[str]:
        """Return the paths in the CSV that `assign_rows` matched to no file."""
        used_row_paths = set(self._row_path_by_file.values())
        return [path for path in self._attributes_by_row_path if path not in used_row_paths]

    def _find_row_for_file(self, path: str, base_directory: str) -> str | None:
        """Return the row path that equals `path`, or else the longest suffix of the full path."""
        parts = _normalize_path(f"{base_directory}/{path}").split("/")
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        return next(filter(None, map(self._find_row, [_normalize_path(path), *suffixes])), None)

    def _find_row(self, path: str) -> str | None:
        """Match case-insensitively, unless several rows differ only in case."""
        row_paths = self._row_paths_by_casefold.get(path.casefold(), [])
        if path in row_paths:
            return path
        return row_paths[0] if len(row_paths) == 1 else None


def parse_manifest_csv(csv: bytes) -> dict[str, PhotoAttributes]:
    """Return each row's attributes by its normalized path."""
    rows, delimiter = read_normalized_table(csv, _PATH_COLUMNS)
    if not rows:
        return {}
    column_by_field = {to_field_name(column): column for column in rows[0]}
    path_field = next((name for name in _PATH_COLUMNS if name in column_by_field), None)
    if path_field is None:
        detail = f"The CSV header needs a column named `file`. It has {', '.join(rows[0])}."
        raise InvalidInputError("bad_csv", detail)
    metadata_cells = {
        column: [row[column] for row in rows]
        for field, column in column_by_field.items()
        if field not in (path_field, *_ATTRIBUTE_COLUMNS)
    }
    replacements_by_column = parse_number_columns(metadata_cells, delimiter)
    if date_column := column_by_field.get("taken_at"):
        replacements_by_column[date_column] = parse_date_column(row[date_column] for row in rows)
    for column, replacements in replacements_by_column.items():
        for row in rows:
            row[column] = replacements.get(row[column], row[column])
    attributes_by_path: dict[str, PhotoAttributes] = {}
    for row in rows:
        path = row.pop(column_by_field[path_field])
        attributes = _parse_attributes(path, row, column_by_field)
        if attributes_by_path.setdefault(_normalize_path(path), attributes) != attributes:
            raise InvalidInputError("bad_csv", f"The CSV has two different rows for {path!r}.")
    return attributes_by_path


def _parse_attributes(
    path: str, row: dict[str, str], column_by_field: dict[str, str]
) -> PhotoAttributes:
    if not path:
        raise InvalidInputError("bad_csv", f"The CSV has a row with no file: {row}.")
    values = {
        name: row.pop(column_by_field[name]) or None
        for name in _ATTRIBUTE_COLUMNS
        if name in column_by_field
    }
    metadata = {column: cell for column, cell in row.items() if cell}
    try:
        return PhotoAttributes.model_validate({**values, "metadata": metadata})
    except ValidationError as error:
        first_error = error.errors()[0]
        message = first_error["msg"].removeprefix("Value error, ")
        detail = f"The CSV row for {path!r}, column {first_error['loc'][0]}: {message}."
        raise InvalidInputError("bad_csv", detail) from error


def _normalize_path(path: str) -> str:
    text = normalize_text(escape_undecodable_bytes(path))
    return str(PurePosixPath(text.replace("\\", "/").lstrip("/")))


def _select_file(row_path: str, paths: list[str]) -> str:
    """Prefer an exact match, then a case-insensitive one, then a suffix. A tie is an error."""
    exact_matches = [path for path in paths if _normalize_path(path) == row_path]
    casefold_matches = [
        path for path in paths if _normalize_path(path).casefold() == row_path.casefold()
    ]
    matches = exact_matches or casefold_matches or paths
    if len(matches) > 1:
        detail = (
            f"The CSV row for {row_path!r} matches both {matches[0]!r} and {matches[1]!r}. "
            "Add the file's directory to the row's path."
        )
        raise InvalidInputError("bad_csv", detail)
    return matches[0]
