"""Tells photos from other files by their first bytes or their names, without decoding them."""

import functools
from pathlib import PurePosixPath

import pillow_heif
from PIL import Image

from facesearch.vision.codecs import jxl, raw
from facesearch.vision.decoding import SUPPORTED_FORMATS

SIGNATURE_BYTES = 16

# `.raw` is omitted, since many other kinds of file use it.
_RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mrw"}
    | {".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)


def has_photo_signature(prefix: bytes) -> bool:
    """Return whether a file's first `SIGNATURE_BYTES` bytes are those of a supported format."""
    _register_plugins()
    checks = (Image.OPEN[name][1] for name in SUPPORTED_FORMATS if name in Image.OPEN)
    is_pillow_format = any(check and check(prefix) for check in checks)
    return is_pillow_format or prefix.startswith(jxl.SIGNATURES) or raw.has_raw_signature(prefix)


@functools.cache
def get_photo_suffixes() -> frozenset[str]:
    """Return the lower-case file name suffixes of the supported formats."""
    _register_plugins()
    extensions = Image.registered_extensions().items()
    pillow_suffixes = {suffix for suffix, name in extensions if name in SUPPORTED_FORMATS}
    return _RAW_SUFFIXES | pillow_suffixes | {".jxl"}


def get_download_name(filename: str, is_jpeg: bool) -> str:
    """Append `.jpg` to the name of a RAW file that an erasure has replaced with a JPEG."""
    is_raw_name = PurePosixPath(filename).suffix.lower() in _RAW_SUFFIXES
    return f"{filename}.jpg" if is_jpeg and is_raw_name else filename


@functools.cache
def _register_plugins() -> None:
    pillow_heif.register_heif_opener()
    Image.init()
