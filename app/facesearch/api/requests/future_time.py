"""The request field type of `expires_at`."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field


def _require_future_time(value: datetime) -> datetime:
    received = value.isoformat()
    if value.tzinfo is None:
        raise ValueError(f"{received} has no UTC offset; send a time like 2030-06-01T00:00:00Z")
    if value <= (current_time := datetime.now(UTC)):
        server_time = current_time.isoformat(timespec="seconds")
        raise ValueError(f"{received} is in the past; send a time after {server_time}")
    if value > datetime.max.replace(tzinfo=UTC):
        raise ValueError(f"{received} is after the year 9999 in UTC")
    return value


FutureTime = Annotated[
    datetime, AfterValidator(_require_future_time), Field(examples=["2099-06-01T00:00:00Z"])
]
