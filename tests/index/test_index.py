"""Tests of the behaviour that all index kinds share."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from facesearch.core.pool import Classifier
from facesearch.index.milvus import MilvusTarget
from facesearch.index.options import IndexOptions
from facesearch.index.snapshot import read_snapshot, write_snapshot
from harness.synthetic import make_irregular_pool
from tests.index.faces import NO_IDS, Faces


@pytest.fixture(scope="module", params=["auto", "scan", "coarse-to-fine", "pca", "milvus"])
def options(request):
    return IndexOptions(request.param, dimensions=100)


@pytest.fixture(scope="module")
def make_target(options, request):
    if options.kind != "milvus":
        return lambda: None
    uri = request.getfixturevalue("milvus_uri")
    return lambda: MilvusTarget(uri, None, str(uuid.uuid4()))


@pytest.fixture(scope="module")
def faces():
    return Faces.generate(600)


@pytest.fixture(scope="module")
def index(faces, options, make_target):
    """An index with 2,800 faces in its main segment and 200 in its tail."""
    return faces[2800:].add_to(faces[:2800].build_index(options, make_target()))


def test_recall_at_10_reaches_99_percent(faces, index):
    classifiers = [faces.fit_classifier(slice(row, row + 3)) for row in range(0, 3000, 75)]
    is_retrieved = [
        np.isin(faces.find_top_k(classifier, 10), faces.search_index(index, classifier, 10))
        for classifier in classifiers
    ]
    assert np.mean(is_retrieved) >= 0.99


def test_candidates_are_sorted_and_within_error_bound(faces, index):
    classifier = faces.fit_classifier([0, 1])
    ids, scores, error_bound, is_complete = index.search(classifier, 50)
    assert len(set(ids.tolist())) == 50
    assert ids.dtype == np.int64
    assert not is_complete
    assert (np.diff(scores) <= 0).all()
    assert np.abs(scores - faces.score_exactly(classifier, ids)).max() <= error_bound + 1e-9
    assert error_bound < faces.score_exactly(classifier, faces.ids).std()


@pytest.mark.parametrize("k", [3000, 10**9])
def test_large_k_returns_all_faces(faces, index, k):
    candidates = index.search(faces.fit_classifier([0]), k)
    assert candidates.is_complete
    assert np.array_equal(np.sort(candidates.ids), faces.ids)


@pytest.mark.parametrize("count", [0, 4, 1500])
def test_min_score_returns_all_faces_above_it(faces, index, count):
    classifier = faces.fit_classifier([0, 1, 2])
    ranked_ids = faces.find_top_k(classifier, count + 1)
    min_score = faces.score_exactly(classifier, ranked_ids[-1:])[0] + 1e-6
    candidates = index.search(classifier, 2900, min_score)
    assert candidates.is_complete
    assert set(ranked_ids[:count]) <= set(candidates.ids)
    assert (candidates.scores >= min_score - candidates.error_bound).all()
    assert set(index.search(classifier, 10_000, min_score).ids) == set(candidates.ids)


@pytest.mark.parametrize("step", [2, 150])
def test_selective_filter_still_returns_k_faces(faces, index, step):
    selected, classifier = faces[::step], faces.fit_classifier([1])
    # The ids are unsorted and include two unknown ones; 2**40 + 10 would truncate to a known id.
    selection = index.select_faces(np.append(selected.ids[::-1], [8, 2**40 + 10]))
    ids = selected.search_index(index, classifier, 10, selection=selection)
    assert np.array_equal(ids, selected.find_top_k(classifier, 10))


def test_empty_selection_returns_no_candidates(faces, index):
    candidates = index.search(faces.fit_classifier([1]), 5, selection=index.select_faces(NO_IDS))
    assert candidates.is_complete
    assert not len(candidates.ids)


def test_selection_from_another_index_version_is_rejected(faces, index):
    with pytest.raises(ValueError, match="different version of the index"):
        faces[:1].remove_from(index).search(
            faces.fit_classifier([1]), 5, 0, index.select_faces(NO_IDS)
        )


def test_removal_excludes_faces_without_changing_the_previous_index(faces, index):
    rows = [0, 1, 2, 3, 4, 2999]
    removed, remaining = faces[rows], faces[np.delete(np.arange(3000), rows)]
    updated, classifier = removed.remove_from(index), faces.fit_classifier(rows)
    assert len(updated) == 2994
    assert np.array_equal(updated.get_ids(), remaining.ids)
    assert np.array_equal(np.sort(updated.search(classifier, 3000).ids), remaining.ids)
    assert not len(updated.search(classifier, 5, selection=updated.select_faces(removed.ids)).ids)
    assert np.array_equal(index.get_ids(), faces.ids)


def test_changes_are_idempotent(faces, index):
    updated = faces[[5, 5, 2900]].add_to(index)
    updated = updated.apply_changes(NO_IDS, faces.features[:0], np.array([8, 7, 7, 2**32 + 10]))
    updated = faces[:1].remove_from(updated)
    assert len(updated) == 2999
    assert np.array_equal(updated.get_ids(), faces.ids[1:])


def make_one_hot_weights(count):
    return np.eye(1, count, 7)[0]


def make_random_weights(count):
    return np.random.default_rng(0).standard_normal(count)


@pytest.mark.parametrize(
    ("make_weights", "scale"),
    [
        (np.zeros, 1),
        (make_one_hot_weights, 1),
        (make_random_weights, 1e200),
        (make_random_weights, 1e-200),
    ],
)
def test_error_bound_holds_for_extreme_weights(faces, index, make_weights, scale):
    classifier = Classifier(faces.pool, make_weights(faces.pool.stump_count) * scale, 0.5 * scale)
    ids, scores, error_bound, _ = index.search(classifier, 3000)
    assert len(ids) == 3000
    is_within_bound = (
        np.abs(scores - faces.score_exactly(classifier, ids)) <= error_bound + 1e-9 * scale
    )
    assert is_within_bound.mean() >= 0.995


def test_concurrent_searches_equal_sequential_searches(faces, index):
    def search_row(row):
        return index.search(faces.fit_classifier([row]), 10).ids.tolist()

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(search_row, range(12))) == [search_row(row) for row in range(12)]


def test_index_grows_from_empty_and_shrinks_to_empty(faces, options, make_target):
    index, classifier = faces[:0].build_index(options, make_target()), faces.fit_classifier([0])
    assert index.search(classifier, 5).is_complete
    for batch in faces[:1], faces[1:40], faces[40:1200]:
        index = batch.add_to(index).compact()
        assert not index.needs_compaction
        assert faces.search_index(index, classifier, 1) == [7]
    assert index.describe()["in_use"] == options.kind.replace("auto", "scan")
    index = faces[2:1200].remove_from(index)
    assert index.needs_compaction
    index = index.compact()
    assert sorted(index.search(classifier, 5).ids) == [7, 10]
    assert not len(faces.remove_from(index).compact().search(classifier, 5).ids)


def test_uneven_pool_with_64_bit_ids_added_out_of_order(options, make_target):
    pool = make_irregular_pool(24)
    small_id_faces = Faces.generate(100, dimension=24, pool=pool)
    faces = Faces(pool, small_id_faces.features, small_id_faces.ids + 2**32 - 600)
    index = faces[1::2].build_index(options, make_target())
    index = faces[::2][::-1].add_to(index)
    classifier = faces.fit_classifier([0, 1])
    for version in index, index.compact():
        assert np.array_equal(version.get_ids(), faces.ids)
        assert np.array_equal(
            faces.search_index(version, classifier, 5), faces.find_top_k(classifier, 5)
        )


def test_snapshot_round_trip_preserves_results(faces, options, make_target, tmp_path):
    target, classifier = make_target(), faces.fit_classifier([20, 21])
    index = faces[:10].remove_from(faces[900:1000].add_to(faces[:900].build_index(options, target)))
    write_snapshot(tmp_path / "index", index, {"epoch": "e", "version": 3})
    restored, metadata = read_snapshot(tmp_path / "index", faces.pool, options, target)
    assert metadata == {"epoch": "e", "version": 3}
    assert restored.describe() == index.merge_segments().describe()
    assert np.array_equal(restored.get_ids(), faces.ids[10:1000])
    assert np.array_equal(
        faces.search_index(restored, classifier, 5), faces[10:1000].find_top_k(classifier, 5)
    )


@pytest.mark.parametrize("kind", ["scan", "coarse-to-fine", "pca"])
def test_snapshot_retains_no_data_of_removed_face(faces, kind, tmp_path):
    """Collections that differ only in a removed face must produce identical arrays."""
    options, contents = IndexOptions(kind, probes=2, dimensions=20), []
    base_index = faces[:500].build_index(options)
    for row in 600, 700:
        face = Faces(faces.pool, faces.features[[row]], np.array([8]))
        write_snapshot(
            tmp_path / "index", face.remove_from(face.add_to(base_index).merge_segments()), {}
        )
        with np.load(tmp_path / "index") as arrays:
            contents.append({name: array.tobytes() for name, array in arrays.items()})
    assert contents[0] == contents[1]


def test_random_changes_match_a_reference_set(faces):
    rng, expected_ids = np.random.default_rng(0), set()
    index = faces[:0].build_index(IndexOptions("scan"))
    for size in rng.choice([1, 30, 1200], 60, p=[0.6, 0.3, 0.1]):
        added, removed = faces[rng.integers(3000, size=size)], rng.choice(faces.ids, 20)
        index = index.apply_changes(added.ids, added.features, removed)
        expected_ids = (expected_ids | set(added.ids)) - set(removed)
        assert len(index.segments) <= 4
    classifier = faces.fit_classifier([0])
    ids, scores, error_bound, _ = index.search(classifier, 3000)
    assert sorted(ids) == sorted(expected_ids)
    assert np.abs(scores - faces.score_exactly(classifier, ids)).max() <= error_bound
