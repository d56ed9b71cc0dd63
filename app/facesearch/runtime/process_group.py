"""The processes of one server, and the memory and lock files that they share.

A server with one worker is a single process. With more, a supervisor creates the group and passes
it to each worker that it spawns. No shared value needs a lock that a killed worker could keep.
"""

import ctypes
import os
import random
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawArray
from pathlib import Path
from typing import Any, Literal, get_args

from facesearch.runtime.file_lock import lock_file

# Each has one 64-bit integer per worker, which only that worker writes.
WorkerValue = Literal[
    "pid",
    "index_bytes",
    "audit_buffered_at",
    "audit_flushed_at",
    "requests",
    "upload_requests",
    "picture_requests",
    "other_requests",
    "find_requests",
]

_CHANGE_TOKEN_COUNT = 4096  # Two names that share a token only cause a redundant query.
_RATE_LIMITED_KEY_COUNT = 16_384  # keys that were used in the last minute


class ProcessGroup:
    def __init__(self, run_directory: Path, worker_count: int = 1) -> None:
        self.run_directory = run_directory
        self.worker_count = worker_count
        self.is_multiprocess = worker_count > 1
        # The owner locks the data directory, and recovers and cleans it while no worker runs.
        self.is_owner = True
        self.worker_index = 0
        self.worker_values: dict[str, Any] = {
            name: self._allocate_array(worker_count) for name in get_args(WorkerValue)
        }
        self.rate_limit_key_ids = self._allocate_array(_RATE_LIMITED_KEY_COUNT)
        self.rate_limit_deadlines = self._allocate_array(_RATE_LIMITED_KEY_COUNT)
        self._change_tokens = self._allocate_array(_CHANGE_TOKEN_COUNT)
        if not self.is_multiprocess:
            self.set_value("pid", os.getpid())

    @property
    def is_worker(self) -> bool:
        return not (self.is_multiprocess and self.is_owner)

    @property
    def is_primary(self) -> bool:
        """True in the one worker that runs the jobs and the server-wide periodic tasks."""
        return self.is_worker and self.worker_index == 0

    def reset_run_directory(self) -> None:
        """Wait for the workers of a killed supervisor to exit, and delete their files."""
        for path in self.run_directory.glob("worker-*.lock"):
            with lock_file(path):
                pass
        shutil.rmtree(self.run_directory, ignore_errors=True)
        self.run_directory.mkdir(exist_ok=True)

    @contextmanager
    def join_as_worker(self) -> Iterator[None]:
        """Take the first free worker index. A replacement gets that of the worker that died."""
        self.is_owner = False
        for index in range(self.worker_count):
            with lock_file(self.run_directory / f"worker-{index}.lock", blocking=False) as is_free:
                if is_free:
                    self.worker_index = index
                    self._reset_worker_state()
                    yield
                    return
        raise RuntimeError(f"All {self.worker_count} worker indexes are in use.")

    def set_value(self, name: WorkerValue, value: int) -> None:
        self.worker_values[name][self.worker_index] = value

    def add_to_value(self, name: WorkerValue, delta: int) -> None:
        """Not thread-safe: call it from the event loop."""
        self.worker_values[name][self.worker_index] += delta

    def list_values(self, name: WorkerValue) -> list[int]:
        """Return the value of each worker."""
        values: list[int] = self.worker_values[name][:]
        return values

    def get_change_token(self, name: str) -> int:
        """Return a number that differs once any worker has called `notify_change(name)`."""
        token: int = self._change_tokens[zlib.crc32(name.encode()) % _CHANGE_TOKEN_COUNT]
        return token

    def notify_change(self, name: str) -> None:
        # Unlike an increment, storing a random number needs no lock.
        index = zlib.crc32(name.encode()) % _CHANGE_TOKEN_COUNT
        self._change_tokens[index] = random.SystemRandom().getrandbits(63)

    def _reset_worker_state(self) -> None:
        for name in get_args(WorkerValue):
            self.set_value(name, 0)
        self.set_value("pid", os.getpid())
        # The previous worker may have died between a commit and its `notify_change`.
        self._change_tokens[:] = [random.SystemRandom().getrandbits(63)] * _CHANGE_TOKEN_COUNT

    def _allocate_array(self, length: int) -> Any:
        if self.is_multiprocess:
            return RawArray(ctypes.c_int64, length)
        return (ctypes.c_int64 * length)()
