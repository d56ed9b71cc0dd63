"""Finds the data directory and the saved API key of a server that runs on this host.

A server holds an exclusive lock on a file in its data directory while it listens, and the file is
named after the listening address. The kernel releases the lock when the process dies, so a locked
file proves that connections to that address reach the server that owns the directory.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from platformdirs import user_state_path

from facesearch.errors import SetupError
from facesearch.settings import Settings

if sys.platform != "win32":
    import fcntl

_DEFAULT_PORTS = {"http": 80, "https": 443}
_LOCALHOST_ADDRESSES = ("127.0.0.1", "::1")
_WILDCARD_BY_IP_VERSION = {4: "0.0.0.0", 6: "::"}


class LocalServer(NamedTuple):
    address: str  # An IP address, because a host name could resolve to another listener.
    key_file: Path
    lock_file: Path

    def is_listening(self) -> bool:
        if sys.platform == "win32":
            return False
        with suppress(OSError), self.lock_file.open("rb") as file:
            try:
                # Take a shared lock, so that concurrent clients do not block each other.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def read_key(self) -> str | None:
        with suppress(OSError):
            return self.key_file.read_text("utf-8", "replace").strip()
        return None


@contextmanager
def register_server(address: str, port: int, data_dir: Path) -> Iterator[None]:
    """Publish that this process listens on the IP `address` and `port`, until the block ends.

    Besides the lock file, this writes a per-user state file that maps `port` to `data_dir`.
    """
    state_file, lock_file = _get_state_file_path(port), _get_lock_path(data_dir, address, port)
    with ExitStack() as stack:
        with suppress(OSError):  # Without the lock, commands need FACESEARCH_API_KEY.
            lock_file.unlink(missing_ok=True)
            file = stack.enter_context(lock_file.open("xb"))
            stack.callback(lock_file.unlink, missing_ok=True)
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX)
        with suppress(OSError):  # A container may have no writable home directory.
            state_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            state_file.write_bytes(os.fsencode(data_dir.resolve()))
            stack.callback(state_file.unlink, missing_ok=True)
        yield


def get_loopback_port(url: str) -> int | None:
    """Return the port of `url` if its host is a loopback address, else None."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        host = port = None
    if not host or not port or parts.scheme not in _DEFAULT_PORTS:
        detail = f"Invalid URL {url!r}. Expected an http or https URL like http://127.0.0.1:8000."
        raise SetupError("bad_url", detail)
    try:
        return port if host == "localhost" or ip_address(host).is_loopback else None
    except ValueError:
        return None


def apply_registered_data_dir(settings: Settings) -> Settings:
    """Return `settings` with the `data_dir` registered for the port of `settings.url`, if any."""
    if port := get_loopback_port(settings.url):
        with suppress(OSError):
            data_dir = Path(os.fsdecode(_get_state_file_path(port).read_bytes()))
            return settings.model_copy(update={"data_dir": data_dir})
    return settings


def find_local_server(settings: Settings) -> LocalServer | None:
    """Return the local server that is listening at `settings.url`, if any."""
    port = get_loopback_port(settings.url)
    if port is None:
        return None
    host = str(urlsplit(settings.url).hostname)
    for candidate in (apply_registered_data_dir(settings), settings):
        for address in map(ip_address, _LOCALHOST_ADDRESSES if host == "localhost" else [host]):
            for bound_address in (str(address), _WILDCARD_BY_IP_VERSION[address.version]):
                lock_file = _get_lock_path(candidate.data_dir, bound_address, port)
                server = LocalServer(str(address), candidate.key_file, lock_file)
                if server.is_listening():
                    return server
    return None


def read_saved_key(settings: Settings) -> str | None:
    """Return the saved key of the local server listening at `settings.url`, if any."""
    server = find_local_server(settings)
    return server.read_key() if server else None


def _get_state_file_path(port: int) -> Path:
    return user_state_path("facesearch") / f"server-{port}"


def _get_lock_path(data_dir: Path, address: str, port: int) -> Path:
    return data_dir / f"server-{address.replace(':', '_')}-{port}.lock"
