"""Stores the ONNX conversions of the trial weights in the user's cache directory."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from facesearch.errors import SetupError
from facesearch.vision.manifest import compute_sha256


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "facesearch"


def get_converted_model(source: Path, convert: Callable[[Path], bytes]) -> Path:
    """Return the path of the cached ONNX model of `source`; call `convert` on a cache miss."""
    directory = get_cache_directory() / f"trial-{_hash_converter_sources()}"
    for path in directory.glob(f"{source.stem}-*.onnx"):
        if path.stem.endswith(compute_sha256(path)):  # A corrupted file counts as a miss.
            return path
    model = convert(source)
    path = directory / f"{source.stem}-{hashlib.sha256(model).hexdigest()}.onnx"
    try:
        _write_file_atomically(path, model)
    except OSError as error:
        raise SetupError(
            "cache_unwritable",
            f"Cannot write the trial pack to {directory}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable directory.",
        ) from error
    return path


def _hash_converter_sources() -> str:
    """Hash the files that define the conversion, so that editing them invalidates the cache."""
    sources = sorted(Path(__file__).parent.glob("*graph*.*"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def _write_file_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory) / path.name
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
