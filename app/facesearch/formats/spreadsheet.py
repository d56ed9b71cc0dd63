"""Reads a CSV file that a spreadsheet saved, with any common delimiter and optional title rows."""

import csv
import io
from collections.abc import Collection
from typing import NamedTuple

from facesearch.errors import InvalidInputError
from facesearch.formats.text import normalize_text

_DELIMITERS = ",;\t"
_MAX_LINES_ABOVE_HEADER = 20

_NumberedRow = tuple[int, list[str]]  # a line number, from 1, and the row's cells


class Table(NamedTuple):
    rows: list[dict[str, str]]  # the non-empty rows, keyed by the lowercase column names
    delimiter: str


def read_rows(data: bytes) -> list[dict[str, str]]:
    """Return the rows with their text unchanged, so that a path in them can be opened."""
    return _parse_table(_decode_text(data), ()).rows


def read_normalized_table(data: bytes, key_columns: Collection[str]) -> Table:
    """Return the table with its text normalized.

    The header is the first line with one of `key_columns`, or else the first non-blank line.
    """
    return _parse_table(normalize_text(_decode_text(data)), key_columns)


def _decode_text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        detail = f"Line {line_number} is not UTF-8. Save the file as 'CSV UTF-8'."
        raise _make_csv_error(detail) from error


def _parse_table(text: str, key_columns: Collection[str]) -> Table:
    rows, delimiter = _parse_lines(io.StringIO(text, newline="").readlines(), key_columns)
    rows = [(line_number, cells) for line_number, cells in rows if any(cells)]
    if not rows:
        raise _make_csv_error("The file is empty. Its first row must hold the column names.")
    (_, header), *data_rows = rows
    columns = [column.lower() for column in header]
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise _make_csv_error(f"Two columns are named {column!r}. Rename one.")
    return Table([_build_record(columns, *row) for row in data_rows], delimiter)


def to_field_name(column: str) -> str:
    """Convert a column name such as "Taken at" to snake case."""
    return column.strip().lower().replace(" ", "_").replace("-", "_")


def _parse_lines(lines: list[str], key_columns: Collection[str]) -> tuple[list[_NumberedRow], str]:
    """Return the header with the rows below it, and the delimiter."""
    rows: list[_NumberedRow] = []
    try:
        header_index, delimiter = _find_header(lines, key_columns)
        reader = csv.reader(
            lines[header_index:], delimiter=delimiter, skipinitialspace=True, strict=True
        )
        for cells in reader:
            rows.append((header_index + reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error as error:
        location = f"After line {rows[-1][0]}" if rows else "At its start"
        raise _make_csv_error(f"{location}: {error}. Check its quotation marks.") from error
    return rows, delimiter


def _find_header(lines: list[str], key_columns: Collection[str]) -> tuple[int, str]:
    """Return the header's index in `lines`, and the delimiter that gives it the most cells."""

    def split_line(index: int, delimiter: str) -> list[str]:
        return next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=True))

    non_blank_indices = [index for index, line in enumerate(lines) if line.strip()]
    if not non_blank_indices:
        return 0, _DELIMITERS[0]
    candidate_indices = (
        index
        for index in non_blank_indices[: _MAX_LINES_ABOVE_HEADER + 1]
        for delimiter in _DELIMITERS
        if any(to_field_name(cell) in key_columns for cell in split_line(index, delimiter))
    )
    index = next(candidate_indices, non_blank_indices[0])
    return index, max(_DELIMITERS, key=lambda delimiter: len(split_line(index, delimiter)))


def _build_record(columns: list[str], line_number: int, cells: list[str]) -> dict[str, str]:
    if any(cells[len(columns) :]):
        raise _make_csv_error(
            f"Line {line_number} has {len(cells)} cells, and the header has {len(columns)}. "
            "Put the column names in the first row, and quote any cell that contains a delimiter."
        )
    padded_cells = cells + [""] * len(columns)
    return {column: cell for column, cell in zip(columns, padded_cells, strict=False) if column}


def _make_csv_error(detail: str) -> InvalidInputError:
    return InvalidInputError("bad_csv", f"The CSV cannot be read. {detail}")
