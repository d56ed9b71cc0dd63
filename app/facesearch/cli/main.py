"""The CLI entry point. Commands import slow modules when they run, which keeps `--help` fast."""

import io
import sys
from typing import Annotated

import typer

from facesearch.cli import collections, keys, people
from facesearch.cli.backup import backup, restore
from facesearch.cli.check import check
from facesearch.cli.evaluate import evaluate
from facesearch.cli.export import export_names
from facesearch.cli.identify import identify
from facesearch.cli.ingest import ingest
from facesearch.cli.search import search
from facesearch.cli.serve import serve
from facesearch.cli.terminal import escape_control_characters
from facesearch.cli.train_landmarks import train_landmarks
from facesearch.cli.worker import run_worker
from facesearch.errors import FaceSearchError
from facesearch.runtime.supported_platform import require_posix, require_supported_cpu

# The other commands are HTTP clients, and run on any platform.
_STORAGE_COMMANDS = {"serve", "worker", "keys", "backup", "restore", "check"}
_NUMERIC_COMMANDS = {"evaluate", "train-landmarks"}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The output encoding may not cover the characters of a filename or label.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()()
    except Exception as error:
        if (message := _format_user_error(error)) is None:
            raise
        sys.exit(f"Error: {escape_control_characters(message)}")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Self-hosted face search.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_parse_global_options)
    app.command()(serve)
    app.command("worker")(run_worker)
    app.command()(ingest)
    app.command()(search)
    app.command()(identify)
    app.add_typer(people.build_command_group(), name="people")
    app.add_typer(collections.build_command_group(), name="collections")
    app.command("export")(export_names)
    app.add_typer(keys.build_command_group(), name="keys")
    app.command()(backup)
    app.command()(restore)
    app.command()(check)
    app.command()(evaluate)
    app.command()(train_landmarks)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"facesearch {version('facesearch')}")
        raise typer.Exit


def _parse_global_options(
    context: typer.Context,
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Typer reads the options that precede a command from this signature."""
    if context.invoked_subcommand in _STORAGE_COMMANDS:
        require_posix()
    if context.invoked_subcommand in _STORAGE_COMMANDS | _NUMERIC_COMMANDS:
        require_supported_cpu()


def _format_user_error(error: Exception) -> str | None:
    """Return a one-line message, or None if `error` is a bug and needs its traceback."""
    from pydantic import ValidationError

    match error:
        case FaceSearchError(extra={"boxes": boxes}):
            choices = ("--box {x},{y},{width},{height}".format_map(box) for box in boxes)
            return f"{error.detail} Select a face with {' or '.join(choices)}"
        case FaceSearchError():
            return error.detail
        case ValidationError(title="Settings"):
            return " ".join(
                f"FACESEARCH_{str(field_error['loc'][0]).upper()}: {field_error['msg']}."
                for field_error in error.errors()
            )
        case ModuleNotFoundError():
            return f"{error}. Install facesearch with the extra that this feature needs."
        case OSError():
            return str(error)
    return None
