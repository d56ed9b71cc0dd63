"""Parses the locale-dependent dates that spreadsheets write."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from facesearch.errors import InvalidInputError

# Explicit formats, because dateutil guesses missing fields and swaps impossible ones.
# The year has four digits, because a photo may be from any century.
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y:%m:%d", "%Y.%m.%d"),
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d-%B-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIME_FORMATS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_DATE_AND_TIME = re.compile(r"(?P<date>.+?)(?:[ T](?P<time>\d\d?:\d\d.*))?", re.DOTALL)


def parse_date_column(cells: Iterable[str]) -> dict[str, str]:
    """Map each cell that holds a date, with an optional time, to its ISO 8601 form."""
    matches = {cell: match for cell in cells if (match := _DATE_AND_TIME.fullmatch(cell))}
    iso_dates = _resolve_dates(match["date"] for match in matches.values())
    return {
        cell: iso_dates[match["date"]] + time_suffix
        for cell, match in matches.items()
        if match["date"] in iso_dates and (time_suffix := _parse_time(match["time"])) is not None
    }


def _resolve_dates(texts: Iterable[str]) -> dict[str, str]:
    """Parse an ambiguous date, such as 01/02/2024, in the format of the unambiguous dates."""
    candidates_by_text = {text: _parse_in_all_formats(text) for text in dict.fromkeys(texts)}
    confirmed_formats = {
        date_format
        for candidates in candidates_by_text.values()
        if len(candidates) == 1
        for date_format in candidates
    }
    iso_dates = {}
    for text, candidates in candidates_by_text.items():
        date_formats = candidates.keys() & confirmed_formats or candidates.keys()
        dates = sorted({candidates[date_format] for date_format in date_formats})
        if len(dates) > 1:
            detail = (
                f"The CSV date {text!r} is ambiguous: it may be {dates[0]} or {dates[1]}. "
                "Write it as YYYY-MM-DD."
            )
            raise InvalidInputError("bad_csv", detail)
        if dates:
            iso_dates[text] = dates[0]
    return iso_dates


def _parse_in_all_formats(text: str) -> dict[str, str]:
    """Return the ISO date of `text` under each format in which it is valid."""
    candidates = {}
    for date_format in _DATE_FORMATS:
        separator = date_format[2]
        if separator in text:  # strptime caches only five formats, so skip impossible ones.
            with suppress(ValueError):
                candidates[date_format] = datetime.strptime(text, date_format).date().isoformat()
    return candidates


def _parse_time(text: str | None) -> str | None:
    """Return a suffix such as "T14:30:00", "" if `text` is None, or None if it is invalid."""
    if text is None:
        return ""
    for time_format in _TIME_FORMATS:
        with suppress(ValueError):
            return f"T{datetime.strptime(text, time_format).time()}"
    return None
