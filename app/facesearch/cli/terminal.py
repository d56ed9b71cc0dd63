"""Prints text with control characters escaped, so that user data cannot control the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import typer

from facesearch.errors import InvalidInputError

Item = TypeVar("Item")

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNSAFE_CHARACTER_PATTERN = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    return _UNSAFE_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def print_escaped(line: str, *, err: bool = False) -> None:
    """Print `line` to standard output, or to standard error if `err` is set."""
    typer.echo(escape_control_characters(line), err=err)


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], *, err: bool = False
) -> None:
    lines = [[escape_control_characters(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        typer.echo("  ".join(cells).rstrip(), err=err)


def print_list(heading: str, items: Iterable[str], *, err: bool = False) -> None:
    """Print `heading` and the sorted `items`, or nothing if there is no item."""
    from facesearch.formats.paths import escape_undecodable_bytes

    lines = [escape_control_characters(escape_undecodable_bytes(item)) for item in sorted(items)]
    if lines:
        typer.echo("\n  ".join([f"{heading}:", *lines]), err=err)


def print_json(value: object) -> None:
    """Print `value`, which may contain API replies, as one line of ASCII."""
    from pydantic_core import to_jsonable_python

    typer.echo(json.dumps(value, default=to_jsonable_python))


def require_confirmation(question: str, refusal: str) -> None:
    """Raise InvalidInputError with the message `refusal`, unless the user answers yes."""
    try:
        if typer.confirm(escape_control_characters(question), err=True):
            return
    except typer.Abort:  # Standard input has ended, or the user pressed Ctrl-C.
        typer.echo(err=True)
    raise InvalidInputError("not_confirmed", f"{refusal} To proceed without a prompt, pass --yes.")


@contextmanager
def track_progress(files: Sequence[Item]) -> Iterator[Iterable[Item]]:
    """Yield an iterable over `files` that shows a progress bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield files
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "files",
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        refresh_per_second=4,
        transient=True,
    ) as progress_bar:
        yield progress_bar.track(files)
