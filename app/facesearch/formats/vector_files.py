"""Reads and validates uploaded .npy and .npz files of feature vectors."""

from typing import IO, Annotated, Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import ArrayLike, NDArray
from pydantic import FailFast, TypeAdapter, ValidationError

from facesearch.core.arrays import Floats, Mask, read_array
from facesearch.errors import InvalidInputError, TooLargeError
from facesearch.formats.archives import open_zip, open_zip_entry
from facesearch.formats.attributes import MAX_TEXT_CHARACTERS, Text
from facesearch.settings import MIB

MAX_ROWS = 100_000
_MAX_MAGNITUDE = 1e9  # keeps squared distances within the range of float32
_UNIT_NORM_TOLERANCE = 1e-3  # A vector whose norm is this close to 1 is stored unchanged.


class VectorEncoding(Protocol):
    """The properties of a collection's encoding that a vector must satisfy."""

    @property
    def dimension(self) -> int: ...

    @property
    def recipe(self) -> str | None: ...


class VectorBatch(NamedTuple):
    features: Floats  # (row_count, dimension)
    labels: list[str | None]
    external_ids: list[str | None]


def read_vectors(file: IO[bytes], encoding: VectorEncoding) -> VectorBatch:
    arrays = _read_arrays(file, encoding.dimension)
    if "features" not in arrays:
        raise InvalidInputError("bad_vectors", "The .npz has no array named 'features'.")
    features = validate_features(arrays["features"], encoding)
    labels = _parse_text_array(arrays, "labels", len(features))
    external_ids = _parse_text_array(arrays, "external_ids", len(features))
    return VectorBatch(features, labels, external_ids)


def validate_features(values: ArrayLike, encoding: VectorEncoding) -> Floats:
    """Return `values`, of shape (n, dimension) or (dimension,), as (n, dimension) float32."""
    rows = np.atleast_2d(values)
    if rows.dtype.kind not in "fiu":
        raise InvalidInputError("bad_vectors", f"Vectors must be real numbers, not {rows.dtype}.")
    if rows.shape[1:] != (encoding.dimension,):
        detail = (
            f"The vectors have shape {np.shape(values)}, and this collection's dimension is "
            f"{encoding.dimension}. Send one row of that many numbers for each face."
        )
        raise InvalidInputError("wrong_dimension", detail)
    if not len(rows):
        raise InvalidInputError("bad_vectors", "The file has 0 rows. Send at least 1 vector.")
    if len(rows) > MAX_ROWS:
        raise _make_too_many_vectors_error(f"{len(rows):,} rows")
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(rows, np.float32)
    _reject_invalid_rows(~np.isfinite(features), "not_finite", "contains NaN or infinity")
    is_too_large = np.abs(features) > _MAX_MAGNITUDE
    _reject_invalid_rows(is_too_large, "bad_vectors", "has an absolute value over 1e9")
    if encoding.recipe != "deep":
        return features
    # A pack's match threshold assumes features of unit norm.
    norms = np.linalg.norm(features, axis=1, keepdims=True)
    _reject_invalid_rows(norms == 0, "bad_vectors", "is all zeros")
    return features / np.where(np.abs(norms - 1) > _UNIT_NORM_TOLERANCE, norms, 1)


def _reject_invalid_rows(is_invalid: Mask, code: str, reason: str) -> None:
    """Raise an error for the first row of the 2-D `is_invalid` that has a true value."""
    if is_invalid.any():
        row_index = int(is_invalid.any(axis=1).argmax())
        raise InvalidInputError(code, f"Row {row_index} (from 0) {reason}. Correct or remove it.")


def _make_too_many_vectors_error(amount: str) -> TooLargeError:
    detail = f"The file has {amount}. Send it in parts of at most {MAX_ROWS:,} rows."
    return TooLargeError("too_many_vectors", detail)


def _read_arrays(file: IO[bytes], dimension: int) -> dict[str, NDArray[Any]]:
    # A float64 takes 8 bytes, and NumPy stores a character in 4.
    max_text_bytes = 4 * MAX_TEXT_CHARACTERS
    max_row_bytes = {
        "features": 8 * dimension,
        "labels": max_text_bytes,
        "external_ids": max_text_bytes,
    }
    try:
        is_npy = file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX
        file.seek(0)
        if is_npy:
            return {"features": read_array(file)}
        archive = open_zip(file)
        all_entries = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        entries = {name: all_entries[name] for name in max_row_bytes if name in all_entries}
        for name, info in entries.items():
            if info.file_size > MAX_ROWS * max_row_bytes[name] + MIB:
                raise _make_too_many_vectors_error(f"{info.file_size / MIB:,.0f} MiB of {name}")
        return {name: read_array(open_zip_entry(archive, info)) for name, info in entries.items()}
    except TooLargeError:
        raise
    except Exception as error:  # zipfile and NumPy raise many exception types for a corrupt file.
        detail = (
            "The file is not a complete .npy or .npz without pickled objects. "
            "Save numbers as floats and text as dtype=str."
        )
        raise InvalidInputError("bad_vectors", detail) from error


def _parse_text_array(
    arrays: dict[str, NDArray[Any]], name: str, row_count: int
) -> list[str | None]:
    """Return `arrays[name]` as strings, with None for an empty string or a missing array."""
    if name not in arrays:
        return [None] * row_count
    array = arrays[name]
    if array.shape != (row_count,) or array.dtype.kind not in "USiu":
        detail = (
            f"'{name}' must have one string or integer for each of the {row_count:,} vectors, "
            f"not {array.dtype} of shape {array.shape}."
        )
        raise InvalidInputError("bad_vectors", detail)
    values = array.astype(str) if array.dtype.kind in "iu" else array
    try:
        adapter = TypeAdapter(Annotated[list[Text | None], FailFast()])
        return adapter.validate_python([value or None for value in values.tolist()])
    except ValidationError as error:
        first_error = error.errors()[0]
        detail = f"Row {first_error['loc'][0]} (from 0) of '{name}': {first_error['msg']}."
        raise InvalidInputError("bad_vectors", detail) from error
