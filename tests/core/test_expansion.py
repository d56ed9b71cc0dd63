import numpy as np

from facesearch.core.basis import normalize_rows
from harness.synthetic import generate_faces

IMPOSTORS = generate_faces(250, 4)[0]
PERSON = generate_faces(1, 41, seed=1)[0]
LOOKALIKE = generate_faces(1, 30, seed=2)[0]
NOISE = generate_faces(40, 1, seed=3)[0]


def test_expansion_finds_faces_that_the_example_alone_misses(predict_matches):
    example = normalize_rows(PERSON[:1] + 0.8 * NOISE[:1])
    genuine = normalize_rows(PERSON[1:] + np.linspace(0, 1.3, 40, dtype="f")[:, None] * NOISE[::-1])
    missed_alone = [
        not predict_matches(np.concatenate([face[None], IMPOSTORS[:300]]), example)[0]
        for face in genuine[-8:-1]
    ]
    assert sum(missed_alone) >= 4
    is_match = predict_matches(np.concatenate([genuine, IMPOSTORS[:300]]), example)
    assert np.array_equal(is_match, np.arange(len(is_match)) < 40)


def test_wrong_anchor_does_not_bring_in_a_lookalike(predict_matches):
    cosines = np.r_[0.55, np.full(29, 0.33)].astype(np.float32)[:, None]
    orthogonal = normalize_rows(LOOKALIKE - np.outer(LOOKALIKE @ PERSON[0], PERSON[0]))
    lookalike = cosines * PERSON[0] + np.sqrt(1 - cosines**2) * orthogonal
    is_match = predict_matches(np.concatenate([lookalike, IMPOSTORS]), PERSON[:1])
    assert np.flatnonzero(is_match).tolist() == [0]


def test_one_rejection_removes_a_lookalike_and_keeps_the_person(predict_matches):
    relative = normalize_rows(LOOKALIKE + PERSON.mean(axis=0))
    faces = np.concatenate([PERSON[3:13], relative[1:], IMPOSTORS])
    assert predict_matches(faces, PERSON[:3])[10:39].sum() > 20
    is_match = predict_matches(faces, PERSON[:3], negatives=relative[:1])
    assert np.array_equal(is_match, np.arange(len(faces)) < 10)


def test_degraded_faces_do_not_match_each_other(predict_matches, degradation):
    faces = np.concatenate([degradation.apply(NOISE), IMPOSTORS])
    example = degradation.apply(PERSON[:1])
    assert predict_matches(faces, example)[:40].all()
    assert not predict_matches(faces, example, quality_model=degradation.quality_model).any()


def test_mildly_degraded_faces_of_the_person_match(predict_matches, degradation):
    faces = np.concatenate(
        [degradation.apply(PERSON[3:13], 0.6), degradation.apply(NOISE), IMPOSTORS]
    )
    is_match = predict_matches(faces, PERSON[:3], quality_model=degradation.quality_model)
    assert np.array_equal(is_match, np.arange(len(faces)) < 10)


def test_lookalike_with_many_photos_does_not_enter_beside_the_person(predict_matches):
    person = normalize_rows(PERSON[1:] + np.linspace(0, 1, 40, dtype="f")[:, None] * NOISE)
    centre = normalize_rows(PERSON.mean(axis=0, keepdims=True))[0]
    orthogonal = normalize_rows(LOOKALIKE - np.outer(LOOKALIKE @ centre, centre))
    cosines = np.linspace(0.36, 0.48, 30, dtype="f")[:, None]
    lookalike = cosines * centre + np.sqrt(1 - cosines**2) * orthogonal
    is_match = predict_matches(np.concatenate([person, lookalike, IMPOSTORS]), PERSON[:1])
    assert np.array_equal(is_match, np.arange(len(is_match)) < 40)
