"""`facesearch backup` and `facesearch restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from facesearch.cli.options import DataDir, load_database_settings, load_settings
from facesearch.cli.terminal import print_escaped
from facesearch.errors import NotFoundError

if TYPE_CHECKING:
    from facesearch.store.backup.file import BackupContents


def backup(
    file: Annotated[Path, typer.Argument(help="The output file. It must not exist.")],
    data_dir: DataDir = None,
) -> None:
    """Copy the database and the photos into one file. The service may keep running."""
    from facesearch.services.admin.backup import create_backup

    contents = create_backup(load_database_settings(data_dir), file)
    print_escaped(f"Saved {_format_contents(contents)} in {file}.")
    if contents.missing_blobs:
        detail = (
            f"The backup lacks {contents.missing_blobs:,} stored files, which are missing from "
            "the storage. Set the server's FACESEARCH_STORAGE_URL, or run `facesearch check`."
        )
        raise NotFoundError("blob_missing", detail)


def restore(
    file: Annotated[Path, typer.Argument(help="A file from `facesearch backup`.")],
    data_dir: DataDir = None,
    ignore_journal: Annotated[
        bool,
        typer.Option(
            "--ignore-journal", help="Also undo the key revocations and erasures since the backup."
        ),
    ] = False,
) -> None:
    """Restore a backup into an empty database and empty file storage."""
    from facesearch.services.admin.backup import restore_backup

    contents = restore_backup(file, load_settings(data_dir=data_dir), ignore_journal, _print_replay)
    print_escaped(f"Restored and verified {_format_contents(contents)}.")
    if contents.missing_blobs:
        print_escaped(
            f"{contents.missing_blobs:,} stored files were missing when the backup was made."
        )


def _print_replay(key_ids: list[int], job_ids: list[int]) -> None:
    if key_ids:
        print_escaped(f"Keys that were revoked since the backup, and stay revoked: {key_ids}.")
    if job_ids:
        print_escaped(
            f"Erasures since the backup: {len(job_ids):,}. The jobs {job_ids} repeat them when a "
            "server starts. To undo them, restore with --ignore-journal."
        )


def _format_contents(contents: "BackupContents") -> str:
    row_counts = {table.name: table.rows for table in contents.tables}
    counts = (f"{name}: {row_counts[name]:,}" for name in ("collections", "images", "faces"))
    return f"the data of {contents.made_at} ({', '.join(counts)}, files: {contents.blobs:,})"
