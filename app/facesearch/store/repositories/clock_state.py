"""The saved state of the clock that scheduled deletions use."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.database import Connection
from facesearch.store.schema import collections, installation


class ClockState(NamedTuple):
    trusted_time: datetime
    pending_time: datetime  # A system time that is not yet trusted.
    pending_seconds: (
        float  # Uptime during which the system clock has not been behind `pending_time`.
    )


def load_clock_state(connection: Connection, default_time: datetime) -> ClockState:
    """Return the saved state, or else one at the oldest collection's creation time."""
    state = ClockState._make(
        connection.execute(sa.select(*installation.c[ClockState._fields])).one()
    )
    if None not in state:
        return state
    start_time = connection.scalar(sa.select(sa.func.min(collections.c.created_at))) or default_time
    return ClockState(start_time, start_time, 0.0)


def save_clock_state(connection: Connection, state: ClockState) -> None:
    connection.execute(installation.update().values(state._asdict()))
