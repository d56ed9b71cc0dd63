import numpy as np

from facesearch.core.basis import make_isotropic_basis, normalize_rows
from facesearch.core.candidates import FaceBatch
from facesearch.core.expansion import PersonQuery
from facesearch.core.fit import fit_classifier
from facesearch.core.matching import ImpostorModel
from facesearch.core.mining import MAX_MINED_FACES, train_classifiers
from facesearch.core.starter import make_starter_pool
from harness.synthetic import generate_faces

POOL = make_starter_pool(make_isotropic_basis(128))
PERSON_FEATURES = generate_faces(1, 40, seed=1)[0]
EXAMPLE, GENUINE_FACES = PERSON_FEATURES[:1], PERSON_FEATURES[1:]
IMPOSTORS = generate_faces(250, 4)[0]


def train_on_collection(faces, examples=EXAMPLE, photo_ids=None, mine=True):
    """Mine from `faces` followed by impostors; return the result and the number of searches."""
    features = np.concatenate([faces, IMPOSTORS])
    all_photo_ids = np.full(len(features), -1)
    if photo_ids is not None:
        all_photo_ids[: len(faces)] = photo_ids
    collection = FaceBatch(np.arange(len(features)), features, all_photo_ids)
    codes, search_sizes = POOL.encode(features), []

    def search(classifier, k, min_score):
        search_sizes.append(k)
        return collection.select_top(classifier.score(codes), k, min_score)

    impostor_model = ImpostorModel.from_sample(POOL, 0.4, len(features), IMPOSTORS)
    result = train_classifiers(PersonQuery(impostor_model, examples, examples[:0], search), mine)
    return result, len(search_sizes)


def test_mining_raises_genuine_scores_without_changing_match_classifier():
    result, search_count = train_on_collection(GENUINE_FACES[:20])
    assert search_count == 1
    assert len(result.mined_ids) == MAX_MINED_FACES
    assert (result.mined_ids < 20).all()
    unseen_codes = POOL.encode(GENUINE_FACES[20:])
    assert (
        result.ranking_classifier.score(unseen_codes).mean()
        > result.match_classifier.score(unseen_codes).mean() + 0.05
    )
    assert np.array_equal(
        result.match_classifier.weights, fit_classifier(POOL, EXAMPLE, EXAMPLE[:0]).weights
    )


def test_no_faces_are_mined_for_absent_person():
    result, _ = train_on_collection(GENUINE_FACES[:0])
    assert result.ranking_classifier is result.match_classifier
    assert len(result.mined_ids) == 0


def test_disabled_mining_does_not_search():
    result, search_count = train_on_collection(GENUINE_FACES, mine=False)
    assert result.ranking_classifier is result.match_classifier
    assert search_count == 0


def test_mining_is_skipped_with_five_examples():
    assert train_on_collection(GENUINE_FACES[20:], examples=GENUINE_FACES[:5])[1] == 0


def test_near_duplicates_do_not_displace_distinct_faces():
    originals = np.repeat(np.concatenate([EXAMPLE, GENUINE_FACES[:1]]), 150, axis=0)
    duplicates = normalize_rows(
        originals + np.random.default_rng(0).normal(0, 0.01, originals.shape)
    )
    result, search_count = train_on_collection(np.concatenate([GENUINE_FACES[1:7], duplicates]))
    assert search_count <= 3
    assert set(range(6)) < set(result.mined_ids)
    assert len(result.mined_ids) == 7


def test_one_face_is_mined_per_photo():
    result, _ = train_on_collection(GENUINE_FACES[:6], photo_ids=[7, 7, 7, 8, 8, 8])
    assert sorted(result.mined_ids // 3) == [0, 1]
