"""Runs the functions that decode photos and apply models to them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from facesearch.errors import FaceSearchError
from facesearch.formats.metadata.embedded import read_embedded_blocks
from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.formats.metadata.reader import read_photo_metadata
from facesearch.formats.upload import Upload
from facesearch.runtime.cpu import get_cpu_count

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class PhotoDecoder:
    """Runs tasks in the calling thread, one per core. A server uses `ProcessDecoder` instead."""

    def __init__(self) -> None:
        self._semaphore = threading.BoundedSemaphore(get_cpu_count())

    def run_task(
        self,
        function: Callable[Arguments, Result],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        """Call `function`, which must not use the database or the storage.

        It may run in another process, so it, its arguments and its result must be picklable.
        """
        with self._semaphore:
            return function(*arguments, **keywords)

    def read_metadata(self, data: bytes, sidecars: Sequence[Upload] = ()) -> PhotoMetadata:
        """Parse the file's header in a task, since native codecs read it."""
        return read_photo_metadata(
            data, sidecars, lambda content: self.run_task(read_embedded_blocks, content)
        )


@contextmanager
def add_filename_to_errors(upload: Upload) -> Iterator[None]:
    """Add `upload.filename` to any FaceSearchError that the block raises."""
    try:
        yield
    except FaceSearchError as error:
        detail = f"{upload.filename}: {error.detail}"
        raise type(error)(error.code, detail, filename=upload.filename, **error.extra) from error
