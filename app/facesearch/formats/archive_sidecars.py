"""Attaches the sidecars in an archive to their photos."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import IO

from facesearch.errors import InvalidInputError
from facesearch.formats.sidecars import MAX_SIDECAR_BYTES, match_sidecars
from facesearch.formats.upload import Upload


def attach_sidecars(files: Sequence[Upload], spool: IO[bytes]) -> list[tuple[int, Upload]]:
    """Return each of `files` that is not a photo's sidecar, with its index.

    The sidecars are copied to `spool` in one pass, because seeking backward in a compressed tar
    decompresses it from the start. They share `spool`, so read them on one thread.
    """
    matches = match_sidecars(file.filename for file in files)
    sidecar_names = {name for names in matches.values() for name in names}
    sidecars = {
        file.filename: _copy_to_spool(file, spool)
        for file in files
        if file.filename in sidecar_names
    }
    return [
        (
            index,
            replace(
                file, sidecars=tuple(sidecars[name] for name in matches.get(file.filename, ()))
            ),
        )
        for index, file in enumerate(files)
        if file.filename not in sidecars
    ]


def _copy_to_spool(file: Upload, spool: IO[bytes]) -> Upload:
    """A corrupt or oversized sidecar becomes an empty one, which is reported as unreadable."""
    try:
        data = file.read_bytes() if file.size <= MAX_SIDECAR_BYTES else b""
    except InvalidInputError:
        data = b""
    offset = spool.seek(0, io.SEEK_END)
    spool.write(data)
    return Upload(file.filename, len(data), partial(_read_range, spool, offset, len(data)))


def _read_range(spool: IO[bytes], offset: int, size: int) -> bytes:
    spool.seek(offset)
    return spool.read(size)
