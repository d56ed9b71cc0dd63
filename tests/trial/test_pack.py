import numpy as np
import pytest

from facesearch.errors import SetupError
from facesearch.trial import packages
from facesearch.trial.cache import get_converted_model
from facesearch.trial.dlib_weights import INPUT_SIZE
from facesearch.trial.pack import MEAN, SCALE, TEMPLATE, get_resnet_path, load_trial_pack
from facesearch.trial.resnet_graph import convert_resnet_to_onnx
from facesearch.trial.samples import list_sample_photos
from facesearch.vision.network import CPU_PROVIDER, Network
from facesearch.vision.photo import open_photo

# Every 16th value of dlib 20.0.1's compute_face_descriptor for the pattern below.
DLIB_FEATURES = [
    -0.077842,
    -0.145202,
    -0.178268,
    0.074099,
    0.168458,
    -0.142553,
    -0.104948,
    0.202385,
]


@pytest.fixture(scope="module")
def pack():
    return load_trial_pack()


@pytest.fixture(scope="module")
def float_encoder():
    network = Network(convert_resnet_to_onnx(get_resnet_path().read_bytes(), None), CPU_PROVIDER)

    def encode_crop(crop):
        batch = np.float32((crop - MEAN) / SCALE).transpose(2, 0, 1)[None]
        return network.run_batch(batch)[0][0]

    return encode_crop


def test_float_graph_matches_dlib(float_encoder):
    y, x, channel = np.indices((INPUT_SIZE, INPUT_SIZE, 3))
    pattern = (x * (channel + 1) + 2 * y + (x // 15) * (y // 10) * 7) % 256
    assert float_encoder(pattern)[::16] == pytest.approx(DLIB_FEATURES, abs=1e-5)


def test_quantized_graph_matches_float_graph(pack, float_encoder):
    for paths in list_sample_photos().values():
        photo = open_photo(paths[0].read_bytes())
        crop = photo.align_face(pack.detect_faces(photo)[0], TEMPLATE, INPUT_SIZE)
        expected = float_encoder(crop)
        assert pack.encoder.encode_crop(crop) @ expected / np.linalg.norm(expected) > 0.995


def test_threshold_separates_genuine_from_impostor_pairs(pack):
    photos = [
        open_photo(path.read_bytes())
        for paths in list_sample_photos().values()
        for path in paths[:2]
    ]
    features = np.array([pack.encode_faces(photo, pack.detect_faces(photo))[0] for photo in photos])
    matches = features[::2] @ features[1::2].T > pack.match_threshold
    assert matches.diagonal().all()
    assert matches[~np.eye(40, dtype=bool)].mean() < 0.02


def test_samples_have_ten_photos_of_forty_people():
    assert [sum(path.is_file() for path in paths) for paths in list_sample_photos().values()] == [
        10
    ] * 40


@pytest.mark.parametrize("load_resource", [load_trial_pack, list_sample_photos])
def test_missing_extra_is_named_in_error(monkeypatch, load_resource):
    monkeypatch.setattr(packages, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"\.\[trial\]"):
        load_resource()


def test_model_is_converted_only_if_missing_or_corrupted(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls = []

    def convert_model(source):
        calls.append(source)
        return b"model"

    path = get_converted_model(tmp_path / "weights.dat", convert_model)
    assert (get_converted_model(tmp_path / "weights.dat", convert_model), len(calls)) == (path, 1)
    path.write_bytes(b"modem")
    assert get_converted_model(tmp_path / "weights.dat", convert_model).read_bytes() == b"model"
    assert list(path.parent.iterdir()) == [path]


def test_unwritable_cache_error_names_environment_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(SetupError, match="XDG_CACHE_HOME"):
        get_converted_model(tmp_path / "weights.dat", lambda source: b"model")
