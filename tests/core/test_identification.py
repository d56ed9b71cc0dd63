import numpy as np

from facesearch.core.basis import make_isotropic_basis, normalize_rows
from facesearch.core.identification import PersonExamples, PersonGallery
from facesearch.core.matching import ImpostorModel
from facesearch.core.starter import make_starter_pool
from harness.synthetic import generate_faces

POOL = make_starter_pool(make_isotropic_basis(128))
FACES = generate_faces(200, 4)[0].reshape(200, 4, -1)
PEOPLE = [PersonExamples(faces[:3], faces[:0]) for faces in FACES]


def identify(features, people=PEOPLE, photo_ids=None, quality_model=None, **options):
    model = ImpostorModel.from_sample(POOL, 0.4, len(FACES), FACES[:, 0], quality_model)
    photo_ids = np.full(len(features), -1) if photo_ids is None else np.array(photo_ids)
    matches = PersonGallery.from_people(model, people).match_faces(features, photo_ids, **options)
    return [[match.person_index for match in face_matches] for face_matches in matches]


def test_each_face_matches_its_own_person_first():
    assert [indices[0] for indices in identify(FACES[:, 3])] == list(range(200))


def test_unknown_people_match_at_most_at_the_false_match_rate():
    unknown = generate_faces(2000, 1, seed=1)[0]
    rates = [
        np.mean([bool(indices) for indices in identify(unknown, false_match_rate=rate)])
        for rate in (0.5, 0.1, 0.005)
    ]
    assert 0.5 > rates[0] > 0.1 > rates[1] > 0.005 > rates[2]


def test_negative_example_vetoes_a_lookalike():
    lookalike = normalize_rows(generate_faces(1, 2, seed=1)[0] + 0.75 * FACES[0].mean(axis=0))
    probes = np.stack([lookalike[0], FACES[0, 3]])
    assert identify(probes) == [[0], [0]]
    assert identify(probes, [PersonExamples(FACES[0, :3], lookalike[1:])]) == [[], [0]]
    assert identify(probes, photo_ids=[7, 7]) == [[], [0]]


def test_unusable_face_is_not_identified(degradation):
    probes = degradation.apply(FACES[:1, 3], 1.0)
    assert identify(probes) == [[0]]
    assert identify(probes, quality_model=degradation.quality_model) == [[]]


def test_empty_gallery_matches_no_face():
    assert identify(FACES[0], people=[]) == [[], [], [], []]
