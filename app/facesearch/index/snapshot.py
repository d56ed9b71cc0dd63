"""Saves an index to a file and loads it, so that startup need not read every face."""

import json
import os
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facesearch.core.arrays import Ids, read_array
from facesearch.core.pool import Pool
from facesearch.index.factory import load_searcher
from facesearch.index.index import Index
from facesearch.index.milvus import MilvusTarget
from facesearch.index.npz_patch import fill_rows
from facesearch.index.options import IndexOptions
from facesearch.index.segment import Segment, find_rows
from facesearch.runtime.fsync import fsync_path

# The caller's record of which database state a snapshot holds.
SnapshotMetadata = dict[str, str | int]

_FORMAT_VERSION = 1
_FACE_ARRAYS = ("codes", "cells")  # They have a row per face, as "ids" and "is_erased" do.


class SnapshotHeader(NamedTuple):
    metadata: SnapshotMetadata
    description: dict[str, Any] | None  # `Index.describe`, unless release 0.1.0 wrote the file
    erased_version: int  # of the latest `erase_snapshot_faces`, or -1


def write_snapshot(path: Path, index: Index, metadata: SnapshotMetadata) -> None:
    """Atomically replace `path` with an .npz file, in which each array has a CRC-32."""
    merged_index = index.merge_segments()
    segment = merged_index.main_segment
    arrays = {"ids": segment.row_ids, **segment.searcher.to_arrays()}
    if segment.supports_exhaustive_search:
        arrays["is_erased"] = np.zeros(len(segment.row_ids), np.bool_)
    signature = _build_signature(index.pool, index.options)
    header = {
        "of": signature,
        "stamp": metadata,
        "arrays": sorted(arrays),
        "description": merged_index.describe(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)
            file.flush()
            os.fsync(file.fileno())
        Path(temporary_path).replace(path)
    finally:
        # Also delete temporary files left by a crash, which may contain deleted faces.
        for partial_path in path.parent.glob(f"{path.name}.*.partial"):
            partial_path.unlink(missing_ok=True)
    fsync_path(path.parent)


def read_snapshot(
    path: Path, pool: Pool, options: IndexOptions, milvus: MilvusTarget | None = None
) -> tuple[Index, SnapshotMetadata] | None:
    """Return None if the file is missing, corrupt, or written for another `pool` or `options`."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(_read_verified_array(archive, "header").item())
            if header["of"] != _build_signature(pool, options):
                return None
            arrays = {name: _read_verified_array(archive, name) for name in header["arrays"]}
    except Exception:  # zipfile and NumPy raise many different exception types on corrupt data
        return None
    if "is_erased" in arrays and arrays["is_erased"].any():
        is_kept = ~arrays["is_erased"]
        arrays |= {name: arrays[name][is_kept] for name in ("ids", *_FACE_ARRAYS) if name in arrays}
    searcher = load_searcher(pool, options, arrays, milvus)
    if searcher is None:
        return None
    return Index(pool, options, (Segment.from_searcher(arrays["ids"], searcher),)), header["stamp"]


def erase_snapshot_faces(path: Path, ids: Ids, version: int) -> bool:
    """Zero the faces `ids` in the file, and record `version` as its `erased_version`.

    Return False if the file must be written again instead: it is corrupt, or holds statistics of
    its faces, such as their PCA.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
            if "is_erased" not in names:
                return False
            rows = find_rows(_read_verified_array(archive, "ids"), ids)
        values = dict.fromkeys(names.intersection(_FACE_ARRAYS), 0) | {"is_erased": 1}
        fill_rows(path, rows[rows >= 0], values, str(version).encode())
    except Exception:
        return False
    return True


def read_snapshot_header(path: Path) -> SnapshotHeader | None:
    """Return None for a missing or corrupt file."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(_read_verified_array(archive, "header").item())
            return SnapshotHeader(
                header["stamp"], header.get("description"), int(archive.comment or -1)
            )
    except Exception:
        return None


def _build_signature(pool: Pool, options: IndexOptions) -> dict[str, Any]:
    """Return the values that must be equal between the writer and the reader of a snapshot."""
    return {"format": _FORMAT_VERSION, "pool": pool.id, "options": asdict(options)}


def _read_verified_array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(f"{name}.npy") as member:
        array = read_array(member)
        # zipfile checks the CRC only at the end of a member, which a corrupt shape may not reach.
        if member.read(1):
            raise ValueError(f"Array {name!r} has more data than its shape {array.shape} holds.")
    return array
