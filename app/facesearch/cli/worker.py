"""`facesearch worker`."""

import signal
import threading

import typer

from facesearch.cli.options import DataDir, PackName, load_settings
from facesearch.errors import SetupError


def run_worker(
    data_dir: DataDir = None,
    pack: PackName = None,
) -> None:
    """Run background jobs without serving HTTP requests. Requires PostgreSQL."""
    settings = load_settings(data_dir=data_dir, pack=pack)
    if settings.database.startswith("sqlite"):
        detail = (
            "A worker requires PostgreSQL. Set FACESEARCH_DATABASE_URL to the servers' database. "
            "On SQLite, `facesearch serve` runs the jobs itself."
        )
        raise SetupError("worker_needs_postgres", detail)
    if not settings.job_threads:
        detail = "FACESEARCH_JOB_THREADS is 0, but a worker requires at least 1."
        raise SetupError("worker_needs_threads", detail)

    from facesearch.container import open_container
    from facesearch.runtime.logs import configure_logging
    from facesearch.services.recognition import decoder_processes

    configure_logging(settings.log_level)
    with (
        decoder_processes.run_decoder_processes(settings) as queues,
        open_container(settings, decoder_processes.create_pack_registry(settings, queues)),
    ):
        stop_event = threading.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: stop_event.set())
        typer.echo("facesearch is waiting for jobs")
        stop_event.wait()
