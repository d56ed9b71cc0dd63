"""A blob store in a local directory, with one file per blob."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from facesearch.runtime.fsync import fsync_path
from facesearch.store.blobs.base import make_missing_blob_error, make_storage_unavailable_error


class DirectoryBlobStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, blobs: Mapping[str, bytes]) -> None:
        data_by_path = {self._root / key: data for key, data in blobs.items()}
        directories = {path.parent for path in data_by_path}
        with _translate_errors():
            for directory in directories:
                self._create_directory(directory)
            # Write every file before the first fsync, so that one journal commit covers them all.
            for path, data in data_by_path.items():
                path.write_bytes(data)
            for path in (*data_by_path, *directories):
                fsync_path(path)

    def get(self, key: str) -> bytes:
        with _translate_errors():
            try:
                return (self._root / key).read_bytes()
            except FileNotFoundError:
                self._require_root()
                raise make_missing_blob_error(key) from None

    def delete(self, keys: Iterable[str]) -> None:
        paths = [self._root / key for key in keys]
        with _translate_errors():
            self._require_root()
            for path in paths:
                path.unlink(missing_ok=True)
            for directory in filter(Path.exists, {path.parent for path in paths}):
                fsync_path(directory)

    def list(self) -> Iterator[str]:
        return (path.relative_to(self._root).as_posix() for path in self._root.glob("*/*/*"))

    def list_directory(self, directory: str) -> Iterator[str]:
        with _translate_errors():
            self._require_root()
            with suppress(FileNotFoundError):
                yield from (path.name for path in (self._root / directory).iterdir())

    def _require_root(self) -> None:
        """Raise `OSError` if the root is missing: that is an outage, not a missing blob."""
        self._root.stat()

    def _create_directory(self, directory: Path) -> None:
        """Create `directory` and its parents durably. A missing root is not recreated."""
        if directory != self._root and not directory.is_dir():
            self._create_directory(directory.parent)
            directory.mkdir(exist_ok=True)
            fsync_path(directory.parent)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise make_storage_unavailable_error(error.strerror) from error
