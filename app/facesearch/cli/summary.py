"""Counts and prints the per-file results of `facesearch ingest`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from facesearch.api.replies import Image
from facesearch.cli.terminal import print_escaped, print_list
from facesearch.client.sources import SourceFile

_MAX_PRINTED_SUFFIXES = 8


@dataclass
class IngestSummary:
    """The field names are the keys of `ingest --json`."""

    added_count: int = 0
    face_count: int = 0
    faceless_count: int = 0
    duplicate_count: int = 0
    updated_count: int = 0
    moved_count: int = 0
    hidden_count: int = 0
    excluded_count: int = 0
    skipped_by_suffix: Counter[str] = field(default_factory=Counter)
    rejections: dict[str, str] = field(default_factory=dict)  # the reason, by path
    erased_paths: list[str] = field(default_factory=list)
    unapplied_attributes: dict[str, str] = field(default_factory=dict)  # the names, by path
    unused_csv_rows: list[str] = field(default_factory=list)
    deleted_filenames: list[str] = field(default_factory=list)
    kept_filenames: list[str] = field(default_factory=list)

    @property
    def has_photos(self) -> bool:
        return bool(self.added_count or self.duplicate_count or self.erased_paths)

    def record_skip(self, path: str) -> None:
        _, dot, extension = path.rpartition("/")[2].rpartition(".")
        self.skipped_by_suffix[f".{extension.lower()}" if dot else "(no extension)"] += 1

    def record_rejection(self, path: str, reason: str) -> None:
        self.rejections[path] = reason

    def record_unapplied(self, path: str, attribute_names: str | None) -> None:
        if attribute_names:
            self.unapplied_attributes[path] = attribute_names
        else:
            self.unapplied_attributes.pop(path, None)

    def record_file(self, path: str, record: SourceFile) -> None:
        """Count a file that was not uploaded in this run."""
        if record.status == "stored":
            self.duplicate_count += 1
            self.record_unapplied(path, record.detail)
        elif record.status == "erased":
            self.erased_paths.append(path)
        elif record.status == "rejected":
            self.record_rejection(path, str(record.detail))
        else:
            self.record_skip(path)

    def record_result(self, path: str, image: Image) -> None:
        """Count an uploaded file."""
        if image.status == "erased":
            self.erased_paths.append(path)
        elif image.error:
            self.record_rejection(path, f"{image.error.detail} ({image.error.code})")
        elif image.status == "added":
            self.added_count += 1
            self.face_count += len(image.faces)
            self.faceless_count += not image.faces
        else:
            self.duplicate_count += 1
            self.updated_count += image.updated
        self.record_unapplied(path, ", ".join(image.not_applied))

    def print_report(self) -> None:
        print_list("CSV rows that matched no file", self.unused_csv_rows)
        print_list(
            "Not applied (another value is stored, or no face to label)",
            _format_by_path(self.unapplied_attributes),
        )
        print_list("Not added, because they were erased", self.erased_paths)
        print_list("Rejected", _format_by_path(self.rejections))
        print_list("Kept, because they also came from elsewhere", self.kept_filenames)
        print_list("Deleted, because they are no longer in the directory", self.deleted_filenames)
        if self.skipped_by_suffix:
            top_suffixes = self.skipped_by_suffix.most_common(_MAX_PRINTED_SUFFIXES)
            counts = ", ".join(f"{count:,} {suffix}" for suffix, count in top_suffixes)
            ellipsis = ", ..." if len(self.skipped_by_suffix) > _MAX_PRINTED_SUFFIXES else ""
            print_escaped(f"Skipped non-photo files: {counts}{ellipsis}")
        for heading, count in (
            ("Skipped hidden files and directories", self.hidden_count),
            ("Skipped by --exclude", self.excluded_count),
            ("Added with no face detected", self.faceless_count),
            ("Duplicates updated with new attributes", self.updated_count),
            ("Moved", self.moved_count),
        ):
            if count:
                print_escaped(f"{heading}: {count:,}")
        erased_text = f"{len(self.erased_paths):,} erased, " if self.erased_paths else ""
        deleted_count = len(self.deleted_filenames)
        deleted_text = f"{deleted_count:,} deleted, " if deleted_count else ""
        skipped_count = self.skipped_by_suffix.total() + self.hidden_count + self.excluded_count
        print_escaped(
            f"{self.added_count:,} added (faces: {self.face_count:,}), "
            f"{self.duplicate_count:,} duplicate, {erased_text}{deleted_text}"
            f"{len(self.rejections):,} rejected, {skipped_count:,} skipped."
        )


def _format_by_path(text_by_path: Mapping[str, str]) -> Iterator[str]:
    return (f"{path}: {text}" for path, text in text_by_path.items())
