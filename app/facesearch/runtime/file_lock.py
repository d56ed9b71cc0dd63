"""Locks that exclude other processes and threads, and that the kernel releases after a crash."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def lock_file(path: Path, blocking: bool = True, shared: bool = False) -> Iterator[bool]:
    """Lock `path`, creating it if needed. Yield False if it is locked and `blocking` is false."""
    operation = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if blocking else fcntl.LOCK_NB)
    with path.open("ab", buffering=0) as file:
        try:
            fcntl.flock(file, operation)
        except BlockingIOError:
            is_locked = False
        else:
            is_locked = True
        yield is_locked


@contextmanager
def lock_file_fairly(path: Path) -> Iterator[None]:
    """Lock `path`. A process that releases it cannot take it again ahead of a waiting one."""
    with ExitStack() as stack:
        with lock_file(path.with_suffix(".turnstile")):
            stack.enter_context(lock_file(path))
        yield
