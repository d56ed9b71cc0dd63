"""`facesearch check`. It opens the storage directly, so it needs no running server."""

from typing import TYPE_CHECKING, Annotated

import typer

from facesearch.cli.options import DataDir, PackName, load_database_settings
from facesearch.cli.terminal import print_escaped
from facesearch.errors import InvalidInputError

if TYPE_CHECKING:
    from facesearch.services.admin.check import Inconsistency

_MAX_PRINTED_INCONSISTENCIES = 100


def check(
    data_dir: DataDir = None,
    pack: PackName = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Delete orphaned files and rebuild derived data.")
    ] = False,
    claim_storage: Annotated[
        bool,
        typer.Option("--claim-storage", help="Bind the file storage to this database alone."),
    ] = False,
    delete_newer_files: Annotated[
        bool,
        typer.Option(
            "--delete-newer-files",
            help="Treat the files that a newer copy of this database wrote as orphans.",
        ),
    ] = False,
) -> None:
    """Check the consistency of the database, indexes and files. Exit with 1 if inconsistent."""
    from facesearch.services.admin.check import ConsistencyChecker
    from facesearch.services.admin.storage import open_database

    if claim_storage and repair:
        detail = "Run --claim-storage without --repair, and review the files that it lists first."
        raise InvalidInputError("conflicting_options", detail)
    settings = load_database_settings(data_dir)
    settings = settings.model_copy(update={"pack": pack or settings.pack})
    with open_database(settings) as database:
        checker = ConsistencyChecker(settings, database, is_latest_copy=delete_newer_files)
        if claim_storage:
            checker.storage_binding.claim()
            print_escaped("The file storage is now bound to this database alone.")
        if repair:
            repaired, inconsistencies = checker.repair_inconsistencies()
            _print_inconsistencies("Repaired", repaired)
        else:
            inconsistencies = checker.find_inconsistencies()
    if not inconsistencies:
        print_escaped("The database, the indexes and the stored files are consistent.")
        return
    _print_inconsistencies("Inconsistency", inconsistencies)
    repairable_count = sum(bool(inconsistency.repair) for inconsistency in inconsistencies)
    print_escaped(
        f"Inconsistencies: {len(inconsistencies):,}. Fixable with --repair: {repairable_count:,}."
    )
    raise typer.Exit(1)


def _print_inconsistencies(heading: str, inconsistencies: "list[Inconsistency]") -> None:
    for inconsistency in inconsistencies[:_MAX_PRINTED_INCONSISTENCIES]:
        print_escaped(f"{heading}: {inconsistency.message}")
    if len(inconsistencies) > _MAX_PRINTED_INCONSISTENCIES:
        print_escaped(f"{heading}: {len(inconsistencies) - _MAX_PRINTED_INCONSISTENCIES:,} more.")
