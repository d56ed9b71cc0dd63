"""Withholds the data that is due for deletion by the system clock, until it is deleted.

After downtime a deletion waits for `TrustedClock`, because the system clock may be wrong. Refusing
reads can be undone, so it does not wait. An admin key may still read, and extend the period.
An erasure that a restore has queued again is due too.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from facesearch.errors import UnavailableError
from facesearch.store.db.database import Database
from facesearch.store.repositories import collection_polling, jobs
from facesearch.store.repositories.keys import ApiKey

# A collection with steady uploads has a photo due after any restart, which must not block it.
_RETENTION_GRACE_PERIOD = timedelta(hours=1)


class ExpirationGuard:
    def __init__(self, database: Database, read_system_time: Callable[[], datetime]) -> None:
        self._database = database
        self._read_system_time = read_system_time
        # As of the last refresh. A request for any other collection needs no query.
        self.overdue_names: frozenset[str] = frozenset()

    def refresh_overdue_names(self) -> None:
        with self._database.connect() as connection:
            names = collection_polling.list_names_with_expired_data(
                connection, self._read_system_time(), _RETENTION_GRACE_PERIOD
            )
            names += jobs.list_names_with_unfinished_erasure(connection)
        self.overdue_names = frozenset(names)

    def require_readable(self, key: ApiKey, collection_name: str | None) -> None:
        if key.scope == "admin" or collection_name not in self.overdue_names:
            return
        self.refresh_overdue_names()  # The data may have been deleted, or its period extended.
        if collection_name in self.overdue_names:
            detail = (
                f"The collection {collection_name!r} has data past its `expires_at` or "
                "`retention_days` by the server's clock, or an erasure to repeat after a restore. "
                "Retry after the deletion, which takes up to 15 minutes."
            )
            raise UnavailableError("expiration_pending", detail)
