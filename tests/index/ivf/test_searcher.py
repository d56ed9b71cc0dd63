import numpy as np
import pytest

from facesearch.core.fit import fit_classifier, make_similarity_classifier
from facesearch.core.pool import Classifier
from facesearch.index import factory
from facesearch.index.ivf import clustering
from facesearch.index.options import IndexOptions
from harness.synthetic import generate_faces
from tests.index.faces import Faces

REGULAR_FACE_COUNT = 40_000
FREQUENT_FACE_COUNT = 5_000


@pytest.fixture(scope="module")
def faces():
    """8,000 people with 5 photos, then one with 5,000. Axis variances differ, as in real faces."""
    frequent_features = generate_faces(1, FREQUENT_FACE_COUNT, 32, seed=1)[0]
    features = np.vstack([generate_faces(REGULAR_FACE_COUNT // 5, 5, 32)[0], frequent_features])
    features *= np.linspace(1, 0.4, 32, dtype=np.float32)
    return Faces.from_features(features / np.linalg.norm(features, axis=1, keepdims=True))


@pytest.fixture(scope="module")
def index(faces):
    return faces.build_index(IndexOptions("coarse-to-fine"))


def compute_recall_at_10(faces, index, classifiers):
    weights = np.array([classifier.weights for classifier in classifiers], np.float32)
    top_rows = np.argpartition(weights @ faces.pool.decode_outputs(faces.codes).T, -10)[:, -10:]
    pairs = zip(faces.ids[top_rows], classifiers, strict=True)
    return np.mean([np.isin(ids, faces.search_index(index, query, 10)) for ids, query in pairs])


def fit_person_classifiers(faces):
    return [faces.fit_classifier(slice(row, row + 2)) for row in range(0, REGULAR_FACE_COUNT, 200)]


def test_calibrated_probes_reach_recall_with_under_half_of_the_cells(faces, index):
    description = index.describe()
    assert description["match_probes"] <= description["probes"] < description["cells"] / 2
    assert compute_recall_at_10(faces, index, fit_person_classifiers(faces)) >= 0.99


def test_search_by_example_reaches_recall(faces, index):
    classifiers = [make_similarity_classifier(faces.pool, row)[0] for row in faces.features[::200]]
    assert compute_recall_at_10(faces, index, classifiers) >= 0.99


def test_weights_with_low_explained_variance_reach_recall(faces, index):
    rng, pool = np.random.default_rng(0), faces.pool
    alternating = np.tile([1, -2, 1], pool.stump_count // 3)
    weights = [
        alternating * rng.standard_normal(pool.stump_count // 3).repeat(3) for _ in range(50)
    ]
    classifiers = [Classifier(pool, row, 0.0) for row in weights]
    assert compute_recall_at_10(faces, index, classifiers) >= 0.99


def test_search_with_min_score_reaches_match_recall(faces, index):
    is_retrieved = []
    outputs = faces.pool.decode_outputs(faces.codes)
    for row in range(0, REGULAR_FACE_COUNT, 100):
        classifier = faces.fit_classifier([row])
        scores = outputs @ classifier.weights.astype(np.float32) + classifier.bias
        genuine_ids = faces.ids[row + 1 : row + 5]
        min_score = np.delete(scores, np.arange(row, row + 5)).max()  # top impostor score
        match_ids = genuine_ids[faces.score_exactly(classifier, genuine_ids) >= min_score]
        is_retrieved.extend(np.isin(match_ids, index.search(classifier, 100, min_score).ids))
    assert np.mean(is_retrieved) >= 0.99


def test_person_with_many_photos_reaches_recall(faces, index):
    classifier = faces.fit_classifier([REGULAR_FACE_COUNT, REGULAR_FACE_COUNT + 1])
    scores = classifier.score(faces.codes)
    min_score = np.quantile(scores[REGULAR_FACE_COUNT:], 0.02)
    candidates = index.search(classifier, 20_000, min_score)
    assert candidates.is_complete
    assert np.isin(faces.ids[scores >= min_score], candidates.ids).mean() >= 0.99


def test_added_faces_are_assigned_to_their_nearest_cells(faces, monkeypatch):
    monkeypatch.setattr(clustering, "MAX_FLAT_CENTROIDS", 50)  # as in a large collection
    is_added_later = np.arange(len(faces.ids)) // 5 % 4 == 0
    index = faces[~is_added_later].build_index(IndexOptions("coarse-to-fine"))
    grown_index = faces[is_added_later].add_to(index).compact()
    assert grown_index.describe()["probes"] == index.describe()["probes"]
    assert compute_recall_at_10(faces, grown_index, fit_person_classifiers(faces)) >= 0.99


def test_single_fixed_probe_lowers_recall(faces):
    index = faces.build_index(IndexOptions("coarse-to-fine", cells=10, probes=1))
    assert (index.describe()["cells"], index.describe()["probes"]) == (10, 1)
    assert 0.3 < compute_recall_at_10(faces, index, fit_person_classifiers(faces)) < 0.9


def test_auto_switches_between_scan_and_ivf_by_size(faces, monkeypatch):
    monkeypatch.setattr(factory, "MAX_SCAN_BYTES", 17 * 2000)  # 2,000 faces of 17 bytes
    index = faces[:1900].build_index(IndexOptions())
    assert not index.needs_compaction
    index = faces[1900:2100].add_to(index)
    assert index.needs_compaction
    assert index.describe()["in_use"] == "scan"
    index = index.compact()
    assert index.describe()["in_use"] == "coarse-to-fine"
    grown_index = faces[2100:9000].add_to(index).compact()
    assert grown_index.describe()["cells"] > index.describe()["cells"]
    assert faces[500:9000].remove_from(grown_index).compact().describe()["in_use"] == "scan"


def test_identical_faces_are_all_returned():
    faces = Faces.from_features(np.repeat(generate_faces(1, 1, 32)[0], 500, axis=0))
    index = faces.build_index(IndexOptions("coarse-to-fine"))
    classifier = fit_classifier(faces.pool, faces.features[:1], faces.features[:0])
    assert len(index.search(classifier, 500).ids) == 500


def test_near_duplicates_are_ranked_exactly():
    """Their scores differ by less than the prefilter's error."""
    features = generate_faces(4000, 5, 32)[0]
    noise = np.random.default_rng(0).normal(0, 0.04, (6000, 32)).astype(np.float32)
    faces = Faces.from_features(np.vstack([features, features[0] + noise]))
    index = faces.build_index(IndexOptions("coarse-to-fine"))
    classifier = faces.fit_classifier([1, 2])
    expected_scores = np.sort(classifier.score(faces.codes))[::-1][:20]
    scores = faces.score_exactly(classifier, index.search(classifier, 20).ids)
    assert scores == pytest.approx(expected_scores)


def test_prefilter_error_is_within_its_bound(faces, index):
    searcher, classifier = index.main_segment.searcher, faces.fit_classifier([0, 1])
    cells = np.arange(searcher.cell_count)
    rows, scores, error_bound, _ = searcher.prefilter.search(classifier, 45_000, cells, None)
    exact_scores = classifier.score(faces.codes[rows])
    assert searcher.score_rows(classifier, rows) == pytest.approx(exact_scores)
    assert np.mean(np.abs(scores - exact_scores) <= error_bound) > 0.999
    assert error_bound < 2 * exact_scores.std()
