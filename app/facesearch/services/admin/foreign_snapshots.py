"""Preserves another database's index snapshots when it has used the same data directory."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np

from facesearch.store.backup.transfer import LINEAGE_LENGTH

log = logging.getLogger(__name__)


def read_snapshot_epoch(path: Path) -> str | None:
    """Return the epoch of the database that wrote the snapshot, or None if it is damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            epoch: str = json.loads(arrays["header"].item())["stamp"]["epoch"]
    except Exception:  # zipfile and NumPy raise many exception types for damaged files
        return None
    return epoch if epoch.isalnum() else None


def is_foreign_snapshot_epoch(snapshot_epoch: str | None, epoch: str) -> bool:
    """Compare lineages. A pre-restore snapshot is not foreign, so that erasures still reach it."""
    return snapshot_epoch is not None and snapshot_epoch[:LINEAGE_LENGTH] != epoch[:LINEAGE_LENGTH]


def swap_foreign_snapshots(snapshot_directory: Path, epoch: str) -> None:
    """Move foreign snapshots to a sibling directory, and move this database's own back."""
    for path in list(snapshot_directory.glob("*.npz")):
        snapshot_epoch = read_snapshot_epoch(path)
        if snapshot_epoch and is_foreign_snapshot_epoch(snapshot_epoch, epoch):
            destination = _get_sibling_directory(snapshot_directory, snapshot_epoch)
            _move_file(path, destination)
            log.warning("Moved another database's index snapshot %s to %s", path.name, destination)
    own_directory = _get_sibling_directory(snapshot_directory, epoch)
    if own_directory.is_dir():
        for path in list(own_directory.iterdir()):
            _move_file(path, snapshot_directory)
        own_directory.rmdir()


def _get_sibling_directory(snapshot_directory: Path, epoch: str) -> Path:
    return snapshot_directory.with_name(f"{snapshot_directory.name}-{epoch[:LINEAGE_LENGTH]}")


def _move_file(path: Path, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    shutil.move(path, directory / path.name)
