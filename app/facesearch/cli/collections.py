"""`facesearch collections`."""

from typing import Annotated

import typer

from facesearch.cli.options import (
    AsJson,
    ExpiresAt,
    IsConfirmed,
    KeepOriginals,
    KeepPreviews,
    Url,
)
from facesearch.cli.terminal import print_escaped, print_json, print_table, require_confirmation

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The collection's name.")]


def build_command_group() -> typer.Typer:
    group = typer.Typer(help="List, create and delete collections.", no_args_is_help=True)
    group.command("list")(list_collections)
    group.command("create")(create_collection)
    group.command("delete")(delete_collection)
    return group


def list_collections(as_json: AsJson = False, url: Url = None) -> None:
    """List the collections that the key can access."""
    from facesearch.client import Client

    with Client(url) as client:
        collections = list(client.collections())
    if as_json:
        print_json({"collections": collections})
        return
    rows = [
        (
            info.name,
            f"{info.image_count:,}",
            f"{info.face_count:,}",
            "originals" if info.keep_originals else "previews" if info.keep_previews else "-",
            f"{info.retention_days:g} days" if info.retention_days else "-",
            f"{info.expires_at:%Y-%m-%dT%H:%MZ}" if info.expires_at else "-",
        )
        for info in collections
    ]
    print_table(("name", "photos", "faces", "keeps", "retention", "expires"), rows)


def create_collection(
    name: _Name,
    retention_days: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Delete each photo this long after its upload."),
    ] = None,
    expires_at: ExpiresAt = None,
    keep_originals: KeepOriginals = None,
    keep_previews: KeepPreviews = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Create an empty collection. At --expires-at, it is deleted with all its contents."""
    from facesearch.client import Client

    with Client(url) as client:
        info = client.create_collection(
            name,
            retention_days=retention_days,
            expires_at=expires_at,
            keep_originals=keep_originals is not False,
            keep_previews=bool(keep_previews),
        ).info()
    if as_json:
        print_json(info)
    else:
        print_escaped(f"Created the collection {name}.")


def delete_collection(name: _Name, is_confirmed: IsConfirmed = False, url: Url = None) -> None:
    """Permanently delete a collection with its photos, faces and people, after confirmation."""
    from facesearch.client import Client

    with Client(url) as client:
        collection = client.collection(name)
        if not is_confirmed:
            info = collection.info()
            require_confirmation(
                f"Permanently delete the collection {name} "
                f"(photos: {info.image_count:,}, faces: {info.face_count:,})?",
                "The collection was not deleted.",
            )
        collection.delete()
    print_escaped(f"Deleted the collection {name}.")
