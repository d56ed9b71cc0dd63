import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image

from facesearch.core.basis import make_isotropic_basis
from facesearch.errors import SetupError
from facesearch.vision.directory_pack import EXAMPLE_MANIFEST, load_directory_pack
from facesearch.vision.face import Box, Face
from facesearch.vision.manifest import ARCFACE_TEMPLATE
from facesearch.vision.photo import open_photo
from tests.vision.factories import build_mean_colour_encoder, build_null_detector, encode_image

DETECTOR, ENCODER = "face_detection_yunet_2023mar.onnx", "face_recognition_sface_2021dec.onnx"


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "модели"
    directory.mkdir()
    (directory / DETECTOR).write_bytes(build_null_detector())
    (directory / ENCODER).write_bytes(build_mean_colour_encoder())
    (directory / "pack.toml").write_text(EXAMPLE_MANIFEST)
    return directory


def edit_manifest(directory, old, new):
    manifest = directory / "pack.toml"
    manifest.write_text(manifest.read_text().replace(old, new))


def get_load_error(directory, **options):
    with pytest.raises(SetupError) as exc_info:
        load_directory_pack(directory, **options)
    return exc_info.value


def test_example_manifest_loads_without_output(directory, capfd):
    pack = load_directory_pack(directory)
    assert (pack.name, pack.dimension, pack.match_threshold) == ("модели", 3, 0.42)
    assert capfd.readouterr() == ("", "")


def test_manifest_with_bom_and_crlf_loads(directory):
    (directory / "pack.toml").write_text(EXAMPLE_MANIFEST, encoding="utf-8-sig", newline="\r\n")
    assert load_directory_pack(directory).dimension == 3


def test_encoder_applies_manifest_preprocessing(directory):
    edit_manifest(directory, '"RGB"', '"BGR"')
    edit_manifest(directory, "mean = 0", "mean = [10, 20, 30]")
    edit_manifest(directory, "scale = 1", "scale = [1, 2, 4]")
    photo = open_photo(encode_image(Image.new("RGB", (112, 112), (200, 100, 50))))
    face = Face(Box(0, 0, 112, 112), 1, np.array(ARCFACE_TEMPLATE))
    expected = np.array([(50 - 10) / 1, (100 - 20) / 2, (200 - 30) / 4])
    features = load_directory_pack(directory).encode_faces(photo, [face, face])
    assert np.allclose(features, [expected / np.linalg.norm(expected)] * 2, atol=1e-4)


def test_fingerprint_depends_only_on_weights_and_preprocessing(directory, tmp_path):
    original = load_directory_pack(directory).fingerprint
    relocated = shutil.copytree(directory, tmp_path / "relocated")
    edit_manifest(relocated, "0.42", "0.5")
    edit_manifest(relocated, "mean = 0", "mean = [0, 0.0, 0]")
    assert load_directory_pack(relocated).fingerprint == original
    edit_manifest(relocated, '"RGB"', '"BGR"')
    (directory / ENCODER).write_bytes(build_mean_colour_encoder(gain=2))
    changed = [load_directory_pack(path).fingerprint for path in (relocated, directory)]
    assert len({original, *changed}) == 3


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("channels", "chanels", "encoder.chanels"),
        ("scale = 1", "scale = 0", "encoder.scale"),
        ("[encoder]", "[encoder", "line"),
        ("match_threshold = 0.42", "", "match_threshold"),
    ],
)
def test_invalid_manifest_error_includes_cause_and_example(directory, old, new, cause):
    edit_manifest(directory, old, new)
    first_line, example = get_load_error(directory).detail.split("\n\n", 1)
    assert cause in first_line
    assert example == EXAMPLE_MANIFEST


def test_missing_file_is_named_in_error(directory):
    (directory / ENCODER).unlink()
    assert ENCODER in get_load_error(directory).detail
    (directory / "pack.toml").unlink()
    assert EXAMPLE_MANIFEST in get_load_error(directory).detail
    assert get_load_error(directory / "missing").code == "unknown_pack"


@pytest.mark.parametrize("name", [DETECTOR, ENCODER])
@pytest.mark.parametrize("corruption", ["empty", "truncated", "text", "swapped"])
def test_corrupted_model_is_named_in_error(directory, name, corruption):
    other_model = (directory / (ENCODER if name == DETECTOR else DETECTOR)).read_bytes()
    contents = {
        "empty": b"",
        "truncated": other_model[:99],
        "text": b"version git-lfs",
        "swapped": other_model,
    }
    (directory / name).write_bytes(contents[corruption])
    error = get_load_error(directory)
    assert error.code == "unusable_model"
    assert name in error.detail


def test_encoder_with_nan_output_is_rejected(directory):
    (directory / ENCODER).write_bytes(build_mean_colour_encoder(gain=np.nan))
    assert get_load_error(directory).code == "unusable_model"


def test_manifest_checksum_is_verified(directory):
    digest = hashlib.sha256(build_mean_colour_encoder()).hexdigest().upper()
    edit_manifest(directory, "[encoder]", f'[encoder]\nsha256 = "{digest}"')
    load_directory_pack(directory)
    (directory / ENCODER).write_bytes(build_mean_colour_encoder(gain=2))
    assert get_load_error(directory).code == "wrong_checksum"


def test_basis_is_loaded_and_must_match_encoder_dimension(directory):
    edit_manifest(directory, "[encoder]", '[basis]\nfile = "basis.npz"\n[encoder]')
    np.savez(directory / "basis.npz", **vars(make_isotropic_basis(3)) | {"centre": np.ones(3)})
    assert load_directory_pack(directory).basis.centre.tolist() == [1, 1, 1]
    np.savez(directory / "basis.npz", **vars(make_isotropic_basis(4)))
    assert get_load_error(directory).code == "unusable_basis"


def test_unavailable_provider_is_rejected(directory):
    error = get_load_error(directory, provider="NoSuchExecutionProvider")
    assert error.code == "provider_unavailable"
    assert "CPUExecutionProvider" in error.detail
