"""Parses the timestamps of EXIF, XMP and IPTC, and rejects the values of an unset clock."""

import re
from contextlib import suppress
from datetime import date, datetime, time

_TIMESTAMP = re.compile(
    r"\s*(?P<year>\d{4})(?:[-:/.]? ?(?P<month>\d\d?)(?:[-:/.]? ?(?P<day>\d\d?))?)?"
    r"(?:[ T:_]+(?P<hour>\d\d?)[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d))?)?"
)
_FIRST_PHOTO_YEAR = 1826
# The zero of QuickTime, Unix and FAT time.
_EPOCHS = {datetime(year, 1, 1) for year in (1904, 1970, 1980)}


def parse_timestamp(text: str) -> str | None:
    """Return the local time in ISO 8601, or None. An unknown month or day counts as the first."""
    match = _TIMESTAMP.match(text)
    if not match or not _FIRST_PHOTO_YEAR <= int(match["year"]) <= date.today().year + 1:
        return None
    year, month, day, hour, minute, second = (int(group or 0) for group in match.groups())
    try:
        day_taken = date(year, month or 1, day or 1)
    except ValueError:
        return None
    if match["hour"]:
        with suppress(ValueError):
            time_taken = datetime.combine(day_taken, time(hour, minute, second))
            return None if time_taken in _EPOCHS else time_taken.isoformat()
    return day_taken.isoformat()
