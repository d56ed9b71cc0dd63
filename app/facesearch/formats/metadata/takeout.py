"""Reads the JSON sidecar that Google Takeout writes for each photo."""

from datetime import UTC, datetime

from pydantic import AliasPath, BaseModel, Field

from facesearch.formats.metadata.model import DateSource, PhotoMetadata
from facesearch.formats.metadata.timestamps import parse_timestamp


class _Person(BaseModel):
    name: str = ""


class _Sidecar(BaseModel):
    taken_at: int | None = Field(None, validation_alias=AliasPath("photoTakenTime", "timestamp"))
    description: str | None = None
    people: list[_Person] | None = None


def parse_takeout(data: bytes) -> PhotoMetadata:
    """Return nothing for another program's JSON. Raise ValueError for a corrupt Takeout file."""
    if b'"photoTakenTime"' not in data:
        return PhotoMetadata()
    sidecar = _Sidecar.model_validate_json(data.decode("utf-8-sig"))
    try:
        utc_time = datetime.fromtimestamp(sidecar.taken_at or 0, UTC).isoformat()
    except (OverflowError, OSError) as error:
        raise ValueError(f"the timestamp {sidecar.taken_at} is out of range") from error
    return PhotoMetadata(
        # The local time is unknown, so the value keeps its UTC offset.
        dates=[(DateSource.TAKEOUT, parse_timestamp(utc_time) and utc_time)],
        caption=sidecar.description or "",
        people=[person.name for person in sidecar.people or ()],
    )
