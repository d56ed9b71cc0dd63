"""Records revoked keys and erasures outside the database, so that a restore does not undo them.

Each record is one file, named after its content, so processes and databases can share a directory.
A record has only digests, ids and times, and matches no row of an unrelated database.
"""

import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from facesearch.errors import SetupError
from facesearch.runtime.fsync import fsync_path

log = logging.getLogger(__name__)

_KEY_SUFFIX = ".key"
_ERASURE_SUFFIX = ".erasure"


class ErasureRecord(BaseModel):
    """Rows are given as id -> `created_at`, since a restored database allocates ids again."""

    collection_id: int
    faces: dict[int, datetime]
    classifiers: dict[int, datetime]
    keeps_shared_photos: bool
    block_uploads: bool


class Journal:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def record_revoked_keys(self, digests: Iterable[str]) -> None:
        for digest in digests:
            self._write_record(digest + _KEY_SUFFIX, b"")

    def record_erasure(self, record: ErasureRecord) -> None:
        content = record.model_dump_json().encode()
        self._write_record(hashlib.sha256(content).hexdigest() + _ERASURE_SUFFIX, content)

    def list_revoked_keys(self) -> set[str]:
        return {path.stem for path in self._list_records(_KEY_SUFFIX)}

    def iter_erasures(self) -> Iterator[ErasureRecord]:
        for path in self._list_records(_ERASURE_SUFFIX):
            try:
                yield ErasureRecord.model_validate_json(path.read_bytes())
            except (OSError, ValidationError) as error:
                raise _make_unreadable_error(path) from error

    def _list_records(self, suffix: str) -> list[Path]:
        try:
            return sorted(path for path in self._directory.iterdir() if path.suffix == suffix)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise _make_unreadable_error(self._directory) from error

    def _write_record(self, name: str, content: bytes) -> None:
        """Log a failure and do not raise, since the database has already committed the action."""
        path = self._directory / name
        try:
            if path.exists():
                return
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as file:
                file.write(content)
            fsync_path(Path(file.name))
            Path(file.name).replace(path)
            fsync_path(self._directory)
        except OSError as error:
            log.warning(
                "A restore may undo a revocation or an erasure, because the journal %s cannot be "
                "written (%s). Set FACESEARCH_JOURNAL_DIR.",
                self._directory,
                error.strerror,
            )


def _make_unreadable_error(path: Path) -> SetupError:
    detail = (
        f"The journal of revocations and erasures cannot be read at {path}. "
        "Correct that, or restore with --ignore-journal."
    )
    return SetupError("bad_data_folder", detail)
