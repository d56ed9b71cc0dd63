import pytest

from facesearch.trial.pack import load_trial_pack
from facesearch.vision.directory_pack import load_directory_pack


@pytest.fixture(scope="session")
def mtcnn_pack():
    return load_trial_pack()


@pytest.fixture(scope="session")
def yunet_pack(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pack")
    (directory / "pack.toml").write_text(
        f"""
        match_threshold = 0.35
        detector.file = '{shared / "models/face_detection_yunet_2023mar.onnx"}'
        [encoder]
        file = '{shared / "models/mobilefacenet.onnx"}'
        channels = "RGB"
        mean = 127.5
        scale = 128
        """
    )
    return load_directory_pack(directory)


@pytest.fixture(scope="session", params=["mtcnn_pack", "yunet_pack"])
def pack(request):
    return request.getfixturevalue(request.param)
