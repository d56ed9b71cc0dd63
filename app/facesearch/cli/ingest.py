"""`facesearch ingest`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from facesearch.cli.options import (
    AsJson,
    CollectionName,
    IsConfirmed,
    KeepOriginals,
    KeepPreviews,
    Url,
)
from facesearch.cli.terminal import print_json, track_progress
from facesearch.errors import ConflictError, InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from facesearch.api import replies
    from facesearch.client import Client


def ingest(
    directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="Searched recursively.")],
    collection: CollectionName,
    labels_from_folders: Annotated[
        bool,
        typer.Option("--labels-from-folders", help="Label photos with their subdirectory's name."),
    ] = False,
    csv: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="CSV with a `file` column and optional `label`, `external_id`, `taken_at` and "
            "metadata columns.",
        ),
    ] = None,
    sync: Annotated[
        bool,
        typer.Option(
            "--sync", help="Also follow the directory's moves, replacements and removals."
        ),
    ] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB",
            help="Skip the files and directories whose path ends in a match, such as '*.tmp' or "
            "2019/raw. A leading / anchors it at DIRECTORY. Case-sensitive and repeatable.",
        ),
    ] = None,
    source_name: Annotated[
        str | None,
        typer.Option(
            "--source",
            metavar="NAME",
            help="Identifies the directory across runs. [default: its host and path]",
        ),
    ] = None,
    keep_originals: KeepOriginals = None,
    keep_previews: KeepPreviews = None,
    is_confirmed: IsConfirmed = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Add a directory's new and changed photos to a collection. Rerun the command to resume.

    It creates the collection if needed. The exit status is 0 if the directory has a usable photo,
    even if other files are rejected. --sync asks before it deletes 500 photos, or at least 10 that
    are a tenth of the directory, or at least 3 that are half of it, or both of two.
    """
    from facesearch.cli.changes import find_changed_files, find_missing_files
    from facesearch.cli.summary import IngestSummary
    from facesearch.cli.sync import sync_tree
    from facesearch.cli.tree import Tree, compute_source_id
    from facesearch.cli.uploader import Uploader
    from facesearch.client import Client
    from facesearch.formats.manifest import Manifest

    manifest = Manifest(csv.read_bytes() if csv else None, labels_from_folders)
    summary = IngestSummary()
    tree = Tree(directory, exclude or [], summary)
    manifest.assign_rows(sorted(tree.files) if csv else (), directory.absolute().as_posix())
    summary.unused_csv_rows = manifest.list_unused_rows()
    with Client(url) as client:
        info = _get_or_create_collection(
            client, collection, keep_originals=keep_originals, keep_previews=keep_previews
        )
        source = client.collection(collection).get_source(compute_source_id(directory, source_name))
        records = {record.key: record for record in source.list_files()}
        options = f"{labels_from_folders} {info.keep_originals} {info.keep_previews}"
        changes = find_changed_files(tree, records, options, manifest if csv else None, summary)
        missing_files = find_missing_files(tree, records) if tree.files else []
        try:
            # Before the uploads, so that a file that was both moved and edited finds its photo.
            source.record_files(
                file._replace(status="missing", detail=None)
                for file in missing_files
                if file.status != "missing"
            )
            if changes:
                uploader = Uploader(client.collection(collection), source, manifest, summary)
                with track_progress(changes) as tracked_changes:
                    uploader.upload_files(directory, tracked_changes)
            if sync and summary.has_photos and (changes or missing_files):
                photo_count = len({record.image_id for record in records.values()} - {None})
                sync_tree(source, tree, photo_count, is_confirmed, summary)
        finally:
            if as_json:
                print_json(vars(summary))
            else:
                summary.print_report()
    if not summary.has_photos:
        advice = " No photo was deleted. Check that it is mounted." if sync else ""
        raise InvalidInputError("no_photos", f"{directory} contains no usable photo.{advice}")


def _get_or_create_collection(client: "Client", name: str, **settings: Any) -> "replies.Collection":
    """Raise if an existing collection contradicts one of `settings` that is not None."""
    collection = client.collection(name)
    try:
        info = collection.info()
    except NotFoundError:
        with suppress(ConflictError):  # A concurrent command created it first.
            client.create_collection(name, **settings)
        info = collection.info()
    for setting, value in settings.items():
        if value is not None and value != getattr(info, setting):
            detail = (
                f"The collection {name!r} exists with {setting}={str(not value).lower()}. Omit "
                f"the option, or change the setting with PATCH /v1/collections/{name}."
            )
            raise ConflictError("conflicting_options", detail)
    return info
