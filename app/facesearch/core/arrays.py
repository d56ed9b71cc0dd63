"""Array type aliases, and serialization of arrays in NumPy's file formats."""

import io
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Ids = NDArray[np.int64]  # ids, labels or row indices
Codes = NDArray[np.uint8]  # the output of `Pool.encode`
Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]

T = TypeVar("T")


def is_in_sorted(ids: Ids, sorted_ids: Ids) -> Mask:
    """Return `np.isin(ids, sorted_ids)` without its overhead on small arrays."""
    if not len(sorted_ids):
        return np.zeros(len(ids), bool)
    mask: Mask = sorted_ids.take(sorted_ids.searchsorted(ids), mode="clip") == ids
    return mask


def arrays_to_bytes(arrays: Mapping[str, ArrayLike]) -> bytes:
    """Serialize `arrays` as an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def arrays_from_bytes(data: bytes) -> dict[str, NDArray[Any]]:
    """Parse `data` as an .npz file."""
    return _parse_with_retry(io.BytesIO(data), lambda file: dict(np.load(file)))


def read_array(file: IO[bytes]) -> NDArray[Any]:
    """Read the .npy array at the start of `file`, rejecting pickled objects."""
    return _parse_with_retry(file, lambda file: np.lib.format.read_array(file, allow_pickle=False))


def _parse_with_retry(file: IO[bytes], parse: Callable[[IO[bytes]], T]) -> T:
    try:
        return parse(file)
    except SystemError:
        # Python before 3.11.8 can fail when two threads parse array headers concurrently
        # (CPython's gh-106905).
        file.seek(0)
        return parse(file)
