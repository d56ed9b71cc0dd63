"""`facesearch export`."""

from pathlib import Path
from typing import Annotated

import typer

from facesearch.cli.options import CollectionName, Url
from facesearch.cli.terminal import print_escaped
from facesearch.errors import InvalidInputError


def export_names(
    collection: CollectionName,
    xmp: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write PHOTO.xmp sidecars with MWG face regions here."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one row per labelled face.")
    ] = None,
    url: Url = None,
) -> None:
    """Write the confirmed names as XMP sidecars or as a CSV. No photo is changed.

    Pass the ingested directory as --xmp to put each sidecar beside its photo. An earlier export's
    sidecar is updated, or deleted if its photo has no label left. One that another program wrote or
    edited is skipped. In the CSV, text that looks like a formula gets a leading apostrophe.
    """
    from facesearch.cli.export_csv import write_csv
    from facesearch.cli.export_xmp import SidecarWriter
    from facesearch.client import Client

    if not (xmp or csv):
        raise InvalidInputError("no_output", "Pass --xmp DIR or --csv FILE.")
    with Client(url) as client:
        source = client.collection(collection)
        if csv:
            print_escaped(f"Wrote {write_csv(source, csv):,} labelled faces to {csv}.")
        if xmp:
            writer = SidecarWriter(source, xmp)
            writer.write_sidecars()
            for warning in writer.warnings:
                print_escaped(warning, err=True)
            counts = ", ".join(f"{count:,} {name}" for name, count in writer.counts.items())
            print_escaped(f"Sidecars in {xmp}: {counts}.")
            if writer.counts["failed"]:
                raise typer.Exit(1)
