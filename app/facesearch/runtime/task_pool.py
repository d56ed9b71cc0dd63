"""A pool of processes that every worker of a server shares, in which a crash costs one task.

`concurrent.futures` does not fit: its pool has one submitting process, and a crash fails every
pending task. Here the queue is a socket pair, and each message passes the descriptor of a new
connection for one task. The sockets have no address, so only the server's processes reach them.
"""

import logging
import multiprocessing
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from facesearch.runtime.malloc import trim_heap
from facesearch.runtime.parent_process import exit_with_parent

log = logging.getLogger(__name__)

# Runs once in each process, and returns the function that maps a request to its response.
HandlerFactory = Callable[[], Callable[[bytes], bytes]]

_IDLE_SECONDS = 2  # An idle process returns its free memory after this long.
_RESTART_DELAY_SECONDS = 0.1
# A task whose caller has died ends its own process after this much more CPU time.
_ORPHAN_GRACE_SECONDS = 5


class TaskCrashedError(Exception):
    """The process exited while it ran the task."""


class TaskTimeoutError(Exception):
    """The task exceeded its timeout, and its process was killed."""


class TaskQueue:
    """Thread-safe, and can be passed to a process that is being spawned."""

    def __init__(self, timeout_seconds: int) -> None:
        self.timeout_seconds = timeout_seconds
        self._sender, self._receiver = socket.socketpair(type=socket.SOCK_DGRAM)

    def run_task(self, request: bytes) -> bytes:
        """Wait for a free process, and return its response. The wait is not part of the timeout."""
        while True:
            connection, peer = multiprocessing.Pipe()
            with connection:
                with peer:
                    socket.send_fds(self._sender, [b"task"], [peer.fileno()])
                try:
                    pid = int(connection.recv_bytes())
                    connection.send_bytes(request)
                except (EOFError, ConnectionError):
                    continue  # The process died before the task began.
                if not _wait_for_response(connection, pid, self.timeout_seconds):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                    raise TaskTimeoutError
                try:
                    return connection.recv_bytes()
                except (EOFError, OSError):
                    raise TaskCrashedError from None

    def serve_tasks(self, create_handler: HandlerFactory) -> None:
        """Run tasks forever. This is the main function of a pool process."""
        # A signal to the whole process group must let the requests in progress finish.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        exit_with_parent()
        handle_request = create_handler()
        readiness = select.poll()
        readiness.register(self._receiver, select.POLLIN)
        while True:
            if not readiness.poll(_IDLE_SECONDS * 1000):
                trim_heap()
            _, (descriptor,), _, _ = socket.recv_fds(self._receiver, 16, 1)
            with Connection(descriptor) as connection, suppress(EOFError, OSError):
                signal.setitimer(signal.ITIMER_PROF, self.timeout_seconds + _ORPHAN_GRACE_SECONDS)
                connection.send_bytes(b"%d" % os.getpid())
                connection.send_bytes(handle_request(connection.recv_bytes()))
            signal.setitimer(signal.ITIMER_PROF, 0)

    def close(self) -> None:
        self._sender.close()
        self._receiver.close()


def _wait_for_response(connection: Connection, pid: int, timeout_seconds: float) -> bool:
    """Return False on timeout. Time in which the process waits for a CPU does not count.

    Otherwise a valid task in a low-priority process would time out on a busy machine.
    """
    started_at = time.monotonic() - _read_cpu_wait_seconds(pid)
    remaining_seconds = timeout_seconds
    while not connection.poll(remaining_seconds):
        elapsed_seconds = time.monotonic() - _read_cpu_wait_seconds(pid) - started_at
        remaining_seconds = timeout_seconds - elapsed_seconds
        if remaining_seconds <= 0:
            return connection.poll()
    return True


def _read_cpu_wait_seconds(pid: int) -> float:
    """Return the total time that the process has spent in a run queue. Only Linux reports it."""
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return 0.0


@contextmanager
def run_pool_processes(
    assignments: Sequence[tuple[TaskQueue, HandlerFactory]], preloaded_modules: list[str]
) -> Iterator[None]:
    """Keep one process running for each of `assignments`, until the block ends.

    They are forked from one that has imported `preloaded_modules`, and share that memory.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(preloaded_modules)
    stop_receiver, stop_sender = context.Pipe(duplex=False)
    processes: dict[int, BaseProcess] = {}

    def start_missing_processes() -> None:
        for index, (queue, create_handler) in enumerate(assignments):
            if (process := processes.get(index)) and not process.is_alive():
                log.warning(
                    "Replacing pool process %s: exit code %s", process.pid, process.exitcode
                )
                processes.pop(index).close()
            if index not in processes and not stop_receiver.poll():
                process = context.Process(target=queue.serve_tasks, args=(create_handler,))
                process.start()
                processes[index] = process

    def supervise_processes() -> None:
        while not stop_receiver.poll(_RESTART_DELAY_SECONDS):
            try:
                start_missing_processes()
            except (OSError, EOFError):
                log.exception("A pool process cannot be started")
                stop_receiver.poll(10 * _RESTART_DELAY_SECONDS)
            else:
                wait([stop_receiver, *(process.sentinel for process in processes.values())])

    thread = threading.Thread(target=supervise_processes, name="pool-supervisor", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_sender.close()
        thread.join()
        stop_receiver.close()
        for process in processes.values():
            process.kill()
            process.join()
