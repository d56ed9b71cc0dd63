"""Runs the application under uvicorn, in this process or in several worker processes."""

import gc
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from facesearch.api.app import create_app
from facesearch.api.middleware.metrics import MULTIPROCESS_DIRECTORY_VARIABLE
from facesearch.api.worker_count import choose_worker_count
from facesearch.container import Container, open_container
from facesearch.errors import SetupError
from facesearch.local_server import register_server
from facesearch.runtime.logs import configure_logging
from facesearch.runtime.parent_process import exit_with_parent
from facesearch.runtime.process_group import ProcessGroup
from facesearch.services.periodic_tasks import TaskIntervals
from facesearch.services.recognition.decoder_processes import (
    DecoderQueues,
    create_pack_registry,
    run_decoder_processes,
)
from facesearch.settings import Settings

log = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_SECONDS = 25  # for the requests in progress when a stop signal arrives
# Longer than a typical proxy's idle timeout, so that the proxy never reuses a closing connection.
_KEEP_ALIVE_SECONDS = 75
# A worker that does not answer the supervisor's ping for this long is killed and replaced. It
# cannot answer during its imports, which have taken over a minute on an overloaded machine.
_WORKER_PING_TIMEOUT_SECONDS = 300


class _RegisteredServer(uvicorn.Server):
    """Unregisters before it closes the port, which another process could then bind."""

    def __init__(self, config: uvicorn.Config, registration: ExitStack) -> None:
        super().__init__(config)
        self._registration = registration

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._registration.close()
        await super().shutdown(sockets)


class _Supervisor(Multiprocess):
    """Keeps a fixed number of workers running, and unregisters before it closes the port."""

    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, registration: ExitStack
    ) -> None:
        super().__init__(config, [listener])
        self._registration = registration

    def keep_subprocess_alive(self) -> None:
        workers = list(self.processes)
        for worker in workers:
            # While this copy is open, a ping to a dying worker waits for the whole timeout.
            worker.child_conn.close()
        super().keep_subprocess_alive()
        for worker in workers:
            if worker not in self.processes:
                log.warning("Replaced worker %s, which exited with %s", worker.pid, worker.exitcode)

    def terminate_all(self) -> None:
        self._registration.close()
        self.sockets[0].close()
        super().terminate_all()

    def ignore_signal(self) -> None:
        """The shared memory is sized for the initial number of workers."""

    handle_ttin = handle_ttou = ignore_signal
    handle_hup = handle_quit = Multiprocess.handle_term


def serve(
    settings: Settings,
    host: str,
    port: int,
    on_ready: Callable[[str | None], None],
    intervals: TaskIntervals | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM.

    `on_ready` receives the secret of the first admin key if this start created it, or else None.
    """
    gc.freeze()  # Otherwise each full collection pauses requests to traverse the imported modules.
    group = ProcessGroup(settings.run_dir, choose_worker_count(settings))
    create_config = partial(
        uvicorn.Config,
        workers=group.worker_count,
        log_config=None,
        access_log=False,  # It would log URLs, which include link signatures.
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=_WORKER_PING_TIMEOUT_SECONDS,
    )
    with (
        run_decoder_processes(settings) as queues,
        _open_services(settings, intervals, group, queues) as container,
        _open_listening_socket(host, port) as listener,
        ExitStack() as registration,
    ):
        address = listener.getsockname()[0]
        registration.enter_context(register_server(address, port, settings.data_dir))
        on_ready(None if settings.api_key else container.keys.create_first_key(settings.key_file))
        log.info("Serving on port %d (workers: %d)", port, group.worker_count)
        if not group.is_multiprocess:
            _RegisteredServer(create_config(create_app(container)), registration).run([listener])
            return
        # prometheus_client reads this on import, so it applies only to the workers.
        os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = str(group.run_directory.absolute())
        app_factory = partial(_create_worker_app, settings, intervals, group, queues)
        supervisor = _Supervisor(create_config(app_factory, factory=True), listener, registration)
        supervisor.run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
            raise SetupError("worker_failed", "A worker failed to start. The log has the cause.")


def _create_worker_app(
    settings: Settings, intervals: TaskIntervals | None, group: ProcessGroup, queues: DecoderQueues
) -> FastAPI:
    """Open the services of a worker process. They are closed when its lifespan ends."""
    exit_with_parent()
    configure_logging(settings.log_level)
    gc.freeze()
    with ExitStack() as stack:
        stack.enter_context(group.join_as_worker())
        try:
            container = stack.enter_context(_open_services(settings, intervals, group, queues))
        except SetupError as error:  # After any other error, the supervisor tries again.
            log.error("%s", error.detail)
            sys.exit(STARTUP_FAILURE)
        app = create_app(container)
        app.state.shutdown_stack.push(stack.pop_all())
    return app


def _open_services(
    settings: Settings, intervals: TaskIntervals | None, group: ProcessGroup, queues: DecoderQueues
) -> AbstractContextManager[Container]:
    packs = create_pack_registry(settings, queues)
    return open_container(settings, packs, intervals=intervals, group=group)


def _open_listening_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        detail = (
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        )
        raise SetupError("cannot_listen", detail) from error
