"""`facesearch serve`."""

import gc
import signal
import sys
from typing import Annotated

import typer

from facesearch.cli.options import DataDir, PackName, load_settings


def serve(
    host: Annotated[str, typer.Option(envvar="FACESEARCH_HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="FACESEARCH_PORT", min=1, max=65535)] = 8000,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Processes. Default: one per core, as memory allows."),
    ] = None,
    data_dir: DataDir = None,
    pack: PackName = None,
) -> None:
    """Run the service."""
    settings = load_settings(data_dir=data_dir, pack=pack, workers=workers)

    gc.disable()  # Collections would take a sixth of the import time, and free almost nothing.
    from facesearch.api import server
    from facesearch.runtime.logs import configure_logging

    gc.freeze()
    gc.enable()
    configure_logging(settings.log_level)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _exit_gracefully)

    def print_startup_message(initial_key: str | None) -> None:
        if initial_key:
            typer.echo(f"Your admin key, shown only once and saved in {settings.key_file}:")
            typer.echo(f"  {initial_key}")
        address = f"[{host}]" if ":" in host else host
        typer.echo(f"facesearch is serving at http://{address}:{port}")

    server.serve(settings, host, port, print_startup_message)


def _exit_gracefully(*_: object) -> None:
    """Handle the signal that uvicorn re-raises on shutdown. SystemExit lets indexes be saved."""
    # A supervisor may forward a signal that the whole process group has already received.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(0)
