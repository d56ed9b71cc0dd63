"""Parses the locale-dependent numbers that spreadsheets write."""

import re
from collections.abc import Iterable, Mapping

from facesearch.errors import InvalidInputError

_NUMERIC_CELL = re.compile(r"[-+]?[0-9.,' ]*[0-9]")
_SIGN_AND_APOSTROPHE = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")
_GROUPED_DIGITS = r"[1-9]\d{0,2}(?P<group>[%s' ])\d{3}(?:(?P=group)\d{3})*"
_INDIAN_GROUPED_DIGITS = r"[1-9]\d?(?:,\d\d)+,\d{3}"  # as in 12,34,567
_PATTERN_BY_DECIMAL_SEPARATOR = {
    separator: re.compile(
        rf"(?P<sign>[-+]?)(?P<integer>\d*|{grouped_digits})(?:[{separator}](?P<fraction>\d+))?"
    )
    for separator, grouped_digits in (
        (".", f"{_GROUPED_DIGITS % ','}|{_INDIAN_GROUPED_DIGITS}"),
        (",", _GROUPED_DIGITS % "."),
    )
}


def parse_number_columns(
    cells_by_column: Mapping[str, Iterable[str]], delimiter: str
) -> dict[str, dict[str, str]]:
    """For each column, map the cells that are numbers to plain ones, such as "1234.5".

    An ambiguous cell, such as 1,234, takes the decimal separator of the unambiguous cells in its
    column, or else of those in the other columns.
    """
    columns = {column: _parse_cells(cells) for column, cells in cells_by_column.items()}
    separators_by_column = {
        column: {next(iter(values)) for values in candidates.values() if len(values) == 1}
        for column, candidates in columns.items()
    }
    file_separators = set().union(*separators_by_column.values())
    return {
        column: {
            cell: _select_value(
                column, cell, values, separators_by_column[column] or file_separators, delimiter
            )
            for cell, values in candidates.items()
        }
        for column, candidates in columns.items()
    }


def _parse_cells(cells: Iterable[str]) -> dict[str, dict[str, str]]:
    """Return nothing for a column that is mostly text, or has lists, dates or addresses."""
    texts = {cell: cell.translate(_SIGN_AND_APOSTROPHE) for cell in cells if cell}
    candidates = {
        cell: _parse_with_each_separator(text)
        for cell, text in texts.items()
        if _NUMERIC_CELL.fullmatch(text)
    }
    return candidates if 2 * len(candidates) >= len(texts) and all(candidates.values()) else {}


def _select_value(
    column: str, cell: str, value_by_separator: dict[str, str], separators: set[str], delimiter: str
) -> str:
    # A spreadsheet that groups digits with a point delimits its cells with a semicolon.
    if len(separators) != 1 and "." in cell and delimiter != ";":
        separators = {"."}
    possible_separators = value_by_separator.keys() & separators or value_by_separator.keys()
    values = sorted({value_by_separator[key] for key in possible_separators}, key=float)
    if len(values) > 1:
        detail = (
            f"The CSV column {column!r} is ambiguous: {cell!r} may be {values[0]} or {values[1]}. "
            f"Remove the thousands separators, or add a decimal digit, as in {cell}0."
        )
        raise InvalidInputError("bad_csv", detail)
    return values[0]


def _parse_with_each_separator(text: str) -> dict[str, str]:
    """Return `text` as a plain number, for each decimal separator with which it is valid."""
    candidates = {}
    for separator, pattern in _PATTERN_BY_DECIMAL_SEPARATOR.items():
        if match := pattern.fullmatch(text):
            fraction = f".{match['fraction']}" if match["fraction"] else ""
            candidates[separator] = match["sign"] + re.sub(r"\D", "", match["integer"]) + fraction
    return candidates
