"""Reads the files whose content is a supported image format."""

import os
from pathlib import Path

from facesearch.errors import InvalidInputError
from facesearch.vision.decoding import check_file_size
from facesearch.vision.file_types import SIGNATURE_BYTES, get_photo_suffixes, has_photo_signature


def read_photo(path: Path) -> bytes | None:
    """Return the content of a file with an image signature, even if it is corrupted.

    Return None for any other file, or raise InvalidInputError if it is named like a photo.
    """
    with path.open("rb") as file:
        if has_photo_signature(file.read(SIGNATURE_BYTES)):
            size = os.fstat(file.fileno()).st_size
            check_file_size(size)
            file.seek(0)
            return file.read(size)
    if path.suffix.lower() in get_photo_suffixes():
        detail = "The file has an image extension but no image signature."
        raise InvalidInputError("not_an_image", detail)
    return None
