import numpy as np
import pytest

from facesearch.core.basis import (
    estimate_sample_match_threshold,
    estimate_unlabelled_basis,
    make_isotropic_basis,
    normalize_rows,
)
from facesearch.core.matching import ImpostorModel, select_photo_matches
from facesearch.core.starter import make_starter_pool
from harness.synthetic import generate_faces

POOL = make_starter_pool(make_isotropic_basis(128))
PERSON_FEATURES = generate_faces(1, 903, seed=1)[0]
EXAMPLES, GENUINE_FACES = PERSON_FEATURES[:3], PERSON_FEATURES[3:]
IMPOSTORS = generate_faces(250, 4)[0]
OFFSET = generate_faces(1, 1, seed=2)[0]


def compute_threshold(face_count=1000, sample=IMPOSTORS, match_threshold=0.4, rate=0.02):
    model = ImpostorModel.from_sample(POOL, match_threshold, face_count, sample)
    return model.compute_threshold(model.fit_template(model.space.embed_faces(EXAMPLES)), rate)


@pytest.mark.parametrize("example_count", [1, 3])
@pytest.mark.parametrize("offset_length", [0, 0.33])
@pytest.mark.parametrize(
    ("genuine_count", "impostor_count"),
    [(0, 0), (1, 0), (20, 0), (17, 3), (900, 100), (300, 700), (5, 1000), (0, 1000)],
)
def test_only_genuine_faces_match_at_any_ratio(
    predict_matches, genuine_count, impostor_count, offset_length, example_count
):
    faces = np.concatenate([GENUINE_FACES[:genuine_count], IMPOSTORS[:impostor_count]])
    faces, examples = (
        normalize_rows(rows + offset_length * OFFSET) for rows in (faces, EXAMPLES[:example_count])
    )
    assert np.array_equal(predict_matches(faces, examples), np.arange(len(faces)) < genuine_count)


def test_large_shared_offset_is_subtracted(predict_matches):
    faces = normalize_rows(np.concatenate([GENUINE_FACES[:10], IMPOSTORS]) + 0.65 * OFFSET)
    examples = normalize_rows(EXAMPLES + 0.65 * OFFSET)
    assert (faces[10:] @ examples[0] > 0.4).sum() > 30
    assert np.array_equal(predict_matches(faces, examples), np.arange(len(faces)) < 10)


@pytest.mark.parametrize("offset_length", [1, 2.2, 20])
@pytest.mark.parametrize(("person_count", "faces_per_person"), [(3, 3), (5, 4), (12, 2)])
def test_young_collection_of_offset_vectors_separates_people(
    predict_matches, person_count, faces_per_person, offset_length
):
    features, labels = generate_faces(person_count + 1, faces_per_person)
    features = features + offset_length * OFFSET
    faces, absent_example = features[labels < person_count], features[-1:]
    basis = estimate_unlabelled_basis(faces)
    options = {
        "pool": make_starter_pool(basis),
        "match_threshold": estimate_sample_match_threshold(faces),
    }
    assert np.array_equal(predict_matches(faces, faces[:1], **options), labels[: len(faces)] == 0)
    assert not predict_matches(faces, absent_example, **options).any()


def test_distinct_people_with_a_large_offset_do_not_match(predict_matches):
    faces = normalize_rows(generate_faces(10, 1)[0] + 2.2 * OFFSET)
    basis = estimate_unlabelled_basis(faces)
    options = {
        "pool": make_starter_pool(basis),
        "match_threshold": estimate_sample_match_threshold(faces),
    }
    assert np.flatnonzero(predict_matches(faces, faces[:1], **options)).tolist() == [0]


@pytest.mark.parametrize("sample", [IMPOSTORS, IMPOSTORS[:0]], ids=["sample", "no sample"])
def test_threshold_increases_with_collection_size(sample):
    thresholds = [compute_threshold(size, sample) for size in (0, 1000, 100_000, 10_000_000)]
    assert (np.diff(thresholds) > 0).all()
    assert np.quantile(GENUINE_FACES @ normalize_rows(EXAMPLES.sum(axis=0)[None])[0], 0.01) > max(
        thresholds
    )


@pytest.mark.parametrize("sample", [IMPOSTORS, IMPOSTORS[:8]], ids=["collection", "album"])
def test_threshold_increases_as_false_match_rate_falls(sample):
    rates = (0.1, 0.02, 0.005, 1e-6)
    assert (
        np.diff([compute_threshold(len(sample), sample, rate=rate) for rate in rates]) > 0
    ).all()


def test_higher_match_threshold_raises_the_threshold():
    assert compute_threshold(match_threshold=0.65) > compute_threshold(match_threshold=0.4) + 0.1


def test_photo_matches_keep_repeated_person_and_drop_similar_impostor():
    similar_impostor = normalize_rows(IMPOSTORS[:1] + 0.7 * EXAMPLES.mean(axis=0))
    faces = np.concatenate([similar_impostor, GENUINE_FACES[:3], GENUINE_FACES[:1]])
    scores = faces @ normalize_rows(EXAMPLES.sum(axis=0)[None])[0]
    model = ImpostorModel.from_sample(POOL, 0.4, 1000, IMPOSTORS)
    assert (scores >= compute_threshold()).all()
    assert select_photo_matches(scores, faces, model).tolist() == [False, True, True, True, True]
    assert select_photo_matches(scores[:1], faces[:1], model).tolist() == [True]
    assert select_photo_matches(scores[:0], faces[:0], model).tolist() == []


def test_person_who_forms_two_clusters_does_not_inflate_impostor_std():
    sessions = generate_faces(2, 1, seed=5)[0].repeat(8, axis=0)
    genuine = normalize_rows(GENUINE_FACES[:16] + 0.7 * sessions)
    album = np.concatenate([genuine, IMPOSTORS[:12:4]])
    model = ImpostorModel.from_sample(POOL, 0.4, len(album), album)
    assert model.impostor_std < 0.12


@pytest.mark.parametrize("seed", range(4))
def test_own_faces_do_not_raise_the_threshold_of_a_frequent_person(seed):
    genuine = normalize_rows(GENUINE_FACES[:25] + 0.9 * generate_faces(25, 1, seed=10 + seed)[0])
    impostors = generate_faces(100, 1, seed=20 + seed)[0]
    thresholds = []
    for sample in (impostors, np.concatenate([genuine[1:], impostors])):
        model = ImpostorModel.from_sample(POOL, 0.3, 125, sample)
        template = model.fit_template(model.space.embed_faces(genuine[:1]))
        thresholds.append(model.compute_threshold(template, 0.02))
    assert thresholds[1] < thresholds[0] + 0.04
