"""Compares a directory tree with the server's record of it."""

from collections.abc import Mapping
from typing import NamedTuple

from facesearch.cli.summary import IngestSummary
from facesearch.cli.tree import Tree, hash_text
from facesearch.client.sources import SourceFile
from facesearch.formats.manifest import Manifest
from facesearch.formats.sidecars import match_sidecars

_FILE_STAMP_LENGTH = len(hash_text(""))


class ChangedFile(NamedTuple):
    path: str
    key: str
    stamp: str  # A digest of the file's signature and options, then one of its sidecars, if any.
    sidecar_paths: list[str]
    record: SourceFile | None  # from the previous run

    @property
    def has_changed_sidecars(self) -> bool:
        previous_stamp = self.record.stamp if self.record else ""
        return self.stamp[_FILE_STAMP_LENGTH:] != previous_stamp[_FILE_STAMP_LENGTH:]


def find_changed_files(
    tree: Tree,
    records: Mapping[str, SourceFile],
    options: str,
    csv_manifest: Manifest | None,
    summary: IngestSummary,
) -> list[ChangedFile]:
    """Return the files that must be read, sorted by path, and count the others in `summary`.

    A change of `options`, or of the file's row in `csv_manifest`, counts as a change of the file.
    """
    sidecars_by_path = match_sidecars(tree.files)
    all_sidecars = {path for paths in sidecars_by_path.values() for path in paths}
    changed_files = []
    for path, (key, signature) in tree.files.items():
        if path in all_sidecars:
            continue
        attributes = csv_manifest.get_attributes(path).model_dump_json() if csv_manifest else ""
        stamp = hash_text(f"{signature} {options} {attributes}")
        if sidecar_paths := sidecars_by_path.get(path):
            stamp += hash_text(" ".join(tree.files[name].signature for name in sidecar_paths))
        record = records.get(key)
        if record and record.stamp == stamp and record.status != "missing":
            summary.record_file(path, record)
        else:
            changed_files.append(ChangedFile(path, key, stamp, sidecar_paths or [], record))
    return sorted(changed_files, key=lambda file: file.path)


def find_missing_files(tree: Tree, records: Mapping[str, SourceFile]) -> list[SourceFile]:
    """Return the records of the files that no longer exist."""
    absent_keys = records.keys() - {file.key for file in tree.files.values()}
    return [records[key] for key in absent_keys if not tree.is_unscanned(key)]
