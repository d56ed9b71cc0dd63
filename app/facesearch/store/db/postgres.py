"""PostgreSQL connections that detect an unresponsive server. Requires the `postgres` extra."""

import select
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.errors import ConnectionTimeout

Result = TypeVar("Result")
Operation = Generator[Any, Any, Result]  # psycopg's non-blocking I/O, which yields wait states.

# With libpq's defaults, an unreachable host blocks for hours. The URL can override these options.
_DEFAULT_OPTIONS = {
    "application_name": "facesearch",
    "client_encoding": "UTF8",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# A sequential scan planned for a small table would stay cached after a large import, until the next
# ANALYZE. Disabling it inflates the cost of unavoidable scans, which would needlessly trigger JIT.
_SESSION_SETTINGS = "SET enable_seqscan = off; SET jit = off"


class _ServerUnresponsiveError(Exception):
    """Neither the running statement nor a new connection received a response."""


class _MonitoredConnection(psycopg.Connection[Any]):
    """A connection that waits indefinitely for a slow statement, but fails if the server hangs."""

    options: dict[str, Any]
    probe_interval_seconds: float

    def wait(self, gen: Operation[Result], *args: Any, **kwargs: Any) -> Result:
        try:
            return super().wait(self._monitor_operation(gen), *args, **kwargs)
        except _ServerUnresponsiveError:
            self.pgconn.finish()
            raise psycopg.OperationalError("the server does not respond") from None

    def has_input(self) -> bool:
        poll = select.poll()
        poll.register(self.pgconn.socket, select.POLLIN)
        return bool(poll.poll(0))

    def _monitor_operation(self, operation: Operation[Result]) -> Operation[Result]:
        """Run `operation`, probing the server whenever the socket has been idle for too long."""
        last_activity = time.monotonic()
        try:
            wait_state = next(operation)
            while True:
                # psycopg resumes this every 0.1 s, with `ready_state` false if the socket is idle.
                if ready_state := (yield wait_state):
                    last_activity = time.monotonic()
                elif time.monotonic() - last_activity > self.probe_interval_seconds:
                    self._probe_server()
                    last_activity = time.monotonic()
                wait_state = operation.send(ready_state)
        except StopIteration as stop:
            result: Result = stop.value
            return result

    def _probe_server(self) -> None:
        # A rejection, such as "too many clients", shows that the server is responding.
        with suppress(psycopg.OperationalError):
            try:
                psycopg.connect(**self.options).close()
            except ConnectionTimeout:
                if not self.has_input():
                    raise _ServerUnresponsiveError from None


def connect(url: sa.URL, probe_interval_seconds: float = 2) -> psycopg.Connection[Any]:
    """Open a connection that probes the server after `probe_interval_seconds` without input."""
    _, url_options = url.get_dialect()().create_connect_args(url)
    options: dict[str, Any] = {**_DEFAULT_OPTIONS, **url_options}
    connection = _MonitoredConnection.connect(autocommit=True, **options)
    connection.options = options
    connection.probe_interval_seconds = probe_interval_seconds
    connection.execute(_SESSION_SETTINGS)
    return connection


def reject_dropped_connection(connection: _MonitoredConnection, *_: object) -> None:
    """Make the pool replace `connection` if the server closed it. This is cheaper than a ping."""
    # An idle connection has input only if the server has terminated it.
    if connection.closed or connection.has_input():
        raise sa.exc.DisconnectionError


def copy_rows(connection: sa.Connection, target: str, rows: Iterable[Sequence[Any]]) -> None:
    """Load `rows` with COPY. `target` is quoted SQL of the form `table (column, ...)`."""
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.OperationalError as error:
        raise sa.exc.OperationalError(None, None, error) from error
