import numpy as np
import pytest

from facesearch.core.fit import fit_classifier
from facesearch.core.metrics import compute_mean_average_precision, compute_score_ranks
from facesearch.core.starter import make_starter_pool
from facesearch.errors import InvalidInputError, SetupError
from facesearch.trial.pack import load_trial_pack
from facesearch.trial.samples import list_sample_photos
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.factory import load_recipe
from harness.synthetic import generate_faces

RECIPE_NAMES = ["deep", "pixels", "fused"]


@pytest.fixture(scope="module")
def pack():
    return load_trial_pack()


@pytest.fixture(scope="module")
def samples(pack):
    """Return (photo, [face]) pairs: four photos each of eight people."""
    paths = [path for photos in list(list_sample_photos().values())[:8] for path in photos[:4]]
    photos = [open_photo(path.read_bytes()) for path in paths]
    return [(photo, pack.detect_faces(photo)[:1]) for photo in photos]


@pytest.mark.parametrize(("name", "min_map"), [("deep", 0.95), ("pixels", 0.6), ("fused", 0.95)])
def test_unfitted_recipe_reaches_minimum_map(name, min_map, pack, samples):
    recipe = load_recipe(name, pack)
    features = np.concatenate([recipe.compute_features(*sample) for sample in samples])
    pool, labels = make_starter_pool(recipe.basis), np.arange(32) // 4
    is_gallery = np.arange(32) % 4 > 0
    ranks = [
        compute_score_ranks(
            fit_classifier(pool, features[[4 * person]], features[:0]).score(
                pool.encode(features[is_gallery])
            ),
            labels[is_gallery] == person,
        )
        for person in range(8)
    ]
    assert (features.shape[1], features.dtype) == (recipe.dimension, np.float32)
    assert compute_mean_average_precision(ranks) > min_map


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_empty_face_list_gives_empty_features(name, pack, samples):
    recipe = load_recipe(name, pack)
    assert recipe.compute_features(samples[0][0], []).shape == (0, recipe.dimension)


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_fitted_recipe_survives_serialization(name, pack, samples):
    unfitted = load_recipe(name, pack)
    raw, labels = generate_faces(
        50, 5, dimension=unfitted.extract_raw_features(*samples[0]).shape[1]
    )
    raw[:, :2] += np.random.default_rng(0).normal(size=(250, 2))
    fitted = unfitted.fit_projection(raw, np.where(labels < 45, labels, -1))
    loaded = load_recipe(name, pack, fitted.to_bytes())

    assert (fitted.get_fit_report() == unfitted.get_fit_report()) == (name == "deep")
    assert (loaded.get_fit_report(), loaded.match_threshold) == (
        fitted.get_fit_report(),
        fitted.match_threshold,
    )
    assert make_starter_pool(loaded.basis).id == make_starter_pool(fitted.basis).id
    assert loaded.compute_features(*samples[0]) == pytest.approx(
        fitted.project_features(unfitted.extract_raw_features(*samples[0])), abs=1e-5
    )


def test_fused_recipe_requires_labels_to_fit(pack):
    with pytest.raises(InvalidInputError) as exc_info:
        load_recipe("fused", pack).fit_projection(
            generate_faces(9, 3, dimension=248)[0], np.full(27, -1)
        )
    assert exc_info.value.code == "too_few_labels"


def test_unknown_recipe_and_invalid_landmark_model_are_rejected(pack, tmp_path):
    (tmp_path / "model.npz").write_text("not a model")
    with pytest.raises(InvalidInputError, match="deep, pixels or fused"):
        load_recipe("texture", pack)
    with pytest.raises(SetupError, match="train-landmarks"):
        load_recipe("fused", pack, landmark_model=tmp_path / "model.npz")
