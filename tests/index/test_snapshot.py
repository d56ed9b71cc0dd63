import os
from pathlib import Path

import numpy as np
import pytest

from facesearch.core.pool import Pool
from facesearch.index.options import IndexOptions
from facesearch.index.packing import pack_codes
from facesearch.index.snapshot import (
    erase_snapshot_faces,
    read_snapshot,
    read_snapshot_header,
    write_snapshot,
)
from harness.synthetic import make_irregular_pool
from tests.index.faces import Faces

OPTIONS = IndexOptions("scan")
# Written by facesearch 0.1.0 from synthetic features. Never regenerate these files.
V1_DIRECTORY = Path(__file__).parent / "snapshots_v1"


@pytest.fixture(scope="module")
def faces():
    return Faces.generate(8, dimension=8)


@pytest.fixture
def path(faces, tmp_path):
    write_snapshot(tmp_path / "snapshots" / "index", faces.build_index(OPTIONS), {"version": 1})
    return tmp_path / "snapshots" / "index"


def test_missing_or_mismatched_snapshot_is_ignored(faces, path):
    assert read_snapshot(path, faces.pool, OPTIONS) is not None
    assert read_snapshot(path.with_name("other"), faces.pool, OPTIONS) is None
    assert read_snapshot(path, make_irregular_pool(8), OPTIONS) is None
    assert read_snapshot(path, faces.pool, IndexOptions("pca")) is None


def test_truncated_snapshot_is_ignored(faces, path):
    content = path.read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        assert read_snapshot(path, faces.pool, OPTIONS) is None


def test_flipped_bit_never_loads_a_different_index(faces, path):
    content, packed = (
        path.read_bytes(),
        faces.build_index(OPTIONS).main_segment.extract_live_codes(),
    )
    rejected_count = 0
    for offset in range(0, len(content), 3):
        corrupted = bytearray(content)
        corrupted[offset] ^= 1 << offset % 8
        path.write_bytes(corrupted)
        snapshot = read_snapshot(path, faces.pool, OPTIONS)
        rejected_count += snapshot is None
        if snapshot is not None:  # the bit was in an unused zip field
            assert snapshot[1] == {"version": 1}
            assert np.array_equal(snapshot[0].get_ids(), faces.ids)
            assert np.array_equal(snapshot[0].main_segment.extract_live_codes(), packed)
    assert rejected_count > 0.8 * len(content) / 3


def test_failed_write_keeps_old_snapshot_and_deletes_temporary_files(faces, path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    path.with_name("index.crashed.partial").write_bytes(b"faces")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_snapshot(path, faces[:5].build_index(OPTIONS), {"version": 2})
    assert read_snapshot(path, faces.pool, OPTIONS)[1] == {"version": 1}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kind", ["scan", "coarse-to-fine", "pca"])
def test_snapshot_of_release_0_1_loads_and_is_rewritten_whole(kind, tmp_path):
    pool = Pool.from_bytes((V1_DIRECTORY / "pool.npz").read_bytes())
    faces = Faces.from_features(np.load(V1_DIRECTORY / "features.npy"), pool)
    old_path, new_path = V1_DIRECTORY / f"{kind}.npz", tmp_path / "index"

    index, metadata = read_snapshot(old_path, pool, IndexOptions(kind, dimensions=16))
    assert index.describe()["in_use"] == kind
    classifier = faces.fit_classifier([0, 1])
    assert np.array_equal(faces.search_index(index, classifier, 5), faces.find_top_k(classifier, 5))

    write_snapshot(new_path, index, metadata)
    new_index, new_metadata = read_snapshot(new_path, pool, IndexOptions(kind, dimensions=16))
    assert (new_metadata, new_index.describe()) == (metadata, index.describe())
    assert np.array_equal(new_index.get_ids(), faces.ids)
    assert np.array_equal(new_index.main_segment.extract_live_codes(), pack_codes(faces.codes))


@pytest.mark.parametrize("kind", ["scan", "coarse-to-fine"])
def test_erased_faces_leave_the_file_and_the_loaded_index(kind, tmp_path):
    faces, path, options = Faces.generate(200), tmp_path / "index", IndexOptions(kind)
    write_snapshot(path, faces.build_index(options), {"version": 1})
    inode, codes = path.stat().st_ino, pack_codes(faces.codes)
    assert all(code.tobytes() in path.read_bytes() for code in codes[[0, 5, 999]])

    assert erase_snapshot_faces(path, np.array([faces.ids[5], 1]), 2)
    assert erase_snapshot_faces(path, faces.ids[[999, 0]], 3)
    assert not any(code.tobytes() in path.read_bytes() for code in codes[[0, 5, 999]])
    assert (path.stat().st_ino, read_snapshot_header(path).erased_version) == (inode, 3)
    index, metadata = read_snapshot(path, faces.pool, options)
    kept_faces = faces[np.delete(np.arange(1000), [0, 5, 999])]
    assert metadata == {"version": 1}
    assert np.array_equal(index.get_ids(), kept_faces.ids)
    classifier = faces.fit_classifier([0, 1])
    assert np.array_equal(
        faces.search_index(index, classifier, 4), kept_faces.find_top_k(classifier, 4)
    )

    assert erase_snapshot_faces(path, faces.ids, 4)
    assert not len(read_snapshot(path, faces.pool, options)[0])


def test_erasure_does_not_make_a_corrupt_snapshot_valid(faces, path):
    code = pack_codes(faces.codes)[7].tobytes()
    path.write_bytes(path.read_bytes().replace(code, code[::-1]))
    assert not erase_snapshot_faces(path, faces.ids[:1], 2)
    assert read_snapshot(path, faces.pool, OPTIONS) is None


def test_snapshot_with_statistics_of_its_faces_is_not_erased_in_place(faces, path):
    write_snapshot(path, faces.build_index(IndexOptions("pca")), {"version": 1})
    assert not erase_snapshot_faces(path, faces.ids[:1], 2)
