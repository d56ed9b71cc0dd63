"""`facesearch search`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from facesearch.cli.options import AsJson, Boxes, CollectionName, Url, attach_boxes
from facesearch.cli.people import require_person
from facesearch.cli.terminal import print_escaped, print_json, print_table
from facesearch.errors import InvalidInputError

if TYPE_CHECKING:
    from facesearch.api.replies import Results

_DEFAULT_K = 20


def search(
    collection: CollectionName,
    photos: Annotated[
        list[Path] | None, typer.Argument(metavar="[PHOTO]...", help="Photos of one person.")
    ] = None,
    person_name: Annotated[
        str | None, typer.Option("--person", metavar="NAME", help="A person of the collection.")
    ] = None,
    url: Url = None,
    k: Annotated[
        int | None,
        typer.Option(
            "--k",
            "-k",
            min=1,
            help=f"Maximum number of results. [default: {_DEFAULT_K}; with --output, all matches]",
        ),
    ] = None,
    nearest: Annotated[
        bool, typer.Option("--nearest", help="Include faces below the match threshold.")
    ] = False,
    boxes: Boxes = None,
    output_directory: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Save the photos here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find a person in a collection, by photos or by name. The photos are not stored."""
    from facesearch.client import Client

    if bool(photos) == (person_name is not None):
        detail = "Pass either one or more photos, or --person NAME."
        raise InvalidInputError("conflicting_options", detail)
    examples = attach_boxes(photos or [], boxes)
    if k is None and (output_directory is None or nearest):
        k = _DEFAULT_K
    with Client(url) as client:
        target = client.collection(collection)
        if person_name is None:
            reply = target.search(examples, k=k, matches_only=not nearest)
        else:
            person = require_person(target, person_name)
            reply = target.search_by_model(person.id, k=k, matches_only=not nearest)
        if output_directory is not None:
            from facesearch.cli.downloads import download_photos

            output_directory.mkdir(parents=True, exist_ok=True)
            download_photos(client, target, reply.results, output_directory)
    if as_json:
        print_json(reply)
    elif reply.results:
        _print_results(reply)
    else:
        print_escaped("The collection has no faces." if nearest else "No match. Try --nearest.")


def _print_results(reply: "Results") -> None:
    rows = [
        (
            f"{result.score:.2f}",
            "yes" if result.match else "no",
            result.face_id,
            result.label or "-",
            result.filename or "-",
        )
        for result in reply.results
    ]
    print_table(("score", "match", "face", "label", "file"), rows)
    if reply.next_cursor:
        print_escaped(f"Showing the first {len(rows)} results. Increase --k for more.", err=True)
