"""Filters and escapes the paths of photos in a directory or archive."""

import re
from pathlib import PurePosixPath

# Python's surrogateescape handler maps each byte that is not valid UTF-8 to this range.
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")
# Thumbnail caches, recycle bins, snapshots and system metadata, in lower case. The console's
# file-input.js has the same list.
SYSTEM_NAMES = frozenset(
    (
        *("@eadir", "@tmp", "@sharebin", "@sharesnap", "#recycle", "#snapshot"),  # Synology
        *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
        *("$recycle.bin", "recycler", "system volume information"),  # Windows
        *("thumbs.db", "desktop.ini"),
        *("__macosx", "network trash folder", "temporary items"),  # macOS
        *("~snapshot", "lost+found"),
    )
)
_PREVIEW_CACHE_SUFFIX = ".lrdata"  # Lightroom
# Control characters, bidirectional overrides, and what Windows forbids in a file name.
_UNSAFE_CHARACTER = re.compile('[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069<>:"|?*]')
_WINDOWS_DEVICE_NAME = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d)(\.|$)", re.IGNORECASE)
_MAX_STEM_BYTES = 200  # File systems allow 255 for the whole name.


def is_hidden(path: str) -> bool:
    """Return whether the name of the file or of one of its directories is hidden."""
    return any(is_hidden_name(part) for part in PurePosixPath(path).parts if part != "..")


def is_hidden_name(name: str) -> bool:
    """Return True for a dot file, a thumbnail cache, a recycle bin or system metadata."""
    name = name.lower()
    return name.startswith(".") or name in SYSTEM_NAMES or name.endswith(_PREVIEW_CACHE_SUFFIX)


def escape_undecodable_bytes(path: str) -> str:
    """Percent-encode the bytes that are not valid UTF-8, so that distinct names stay distinct."""
    return _SURROGATE_ESCAPE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", path)


def split_safe_name(filename: str) -> tuple[str, str]:
    """Return the stem and suffix of a visible file name, made from the end of `filename`."""
    name = _UNSAFE_CHARACTER.sub("_", re.split(r"[/\\]", filename)[-1]).strip(". ") or "photo"
    if _WINDOWS_DEVICE_NAME.match(name):
        name = f"_{name}"
    suffix = match[0] if (match := re.search(r"\.[A-Za-z0-9]{1,5}$", name)) else ""
    return name.removesuffix(suffix).encode()[:_MAX_STEM_BYTES].decode(errors="ignore"), suffix
