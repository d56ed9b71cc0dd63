"""`facesearch identify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from facesearch.cli.options import AsJson, CollectionName, Url
from facesearch.cli.terminal import print_escaped, print_json, print_table, track_progress
from facesearch.errors import InvalidInputError, TooLargeError

if TYPE_CHECKING:
    from facesearch.api.replies import IdentifiedFace


def identify(
    photos: Annotated[list[Path], typer.Argument(metavar="PHOTO", help="The photos to examine.")],
    collection: CollectionName,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Name the collection's people in each photo. Exit with 1 if a photo is unusable."""
    from facesearch.client import Client
    from facesearch.formats.paths import escape_undecodable_bytes

    results: list[dict[str, Any]] = []
    with Client(url) as client, track_progress(photos) as tracked_photos:
        target = client.collection(collection)
        for photo in tracked_photos:
            result: dict[str, Any] = {"file": escape_undecodable_bytes(str(photo)), "faces": []}
            try:
                result |= {"faces": target.identify(photo), "error": None}
            except (InvalidInputError, TooLargeError) as error:
                result["error"] = error.detail.removeprefix(f"{photo.name}: ")
            except OSError as error:
                result["error"] = f"The file cannot be read: {error.strerror}."
            results.append(result)
    if as_json:
        print_json({"photos": results})
    elif rows := [
        (*row, result["file"])
        for result in results
        if not result["error"]
        for row in map(_format_face, result["faces"] or [None])
    ]:
        print_table(("name", "score", "box", "file"), rows)
    failures = [result for result in results if result["error"]]
    for result in failures:
        print_escaped("Error: {file}: {error}".format_map(result), err=True)
    if failures:
        raise typer.Exit(1)


def _format_face(face: "IdentifiedFace | None") -> tuple[str, str, str]:
    """Return the best candidate's name and score, and the box. None is a photo with no face."""
    if face is None:
        return "(no face)", "-", "-"
    box = "{x},{y},{width},{height}".format_map(face.box.model_dump())
    if not face.candidates:
        return "(unknown)", "-", box
    return face.candidates[0].name, f"{face.candidates[0].score:.2f}", box
