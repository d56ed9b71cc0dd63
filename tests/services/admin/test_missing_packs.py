"""A collection whose pack is missing is reported in the log and by `facesearch check`."""

from facesearch.services.recognition.packs import PackRegistry
from facesearch.settings import Settings
from facesearch.vision.directory_pack import EXAMPLE_MANIFEST
from harness.serving import ADMIN_KEY, CollectionApi, find_inconsistencies, open_api
from tests.vision.factories import build_mean_colour_encoder, build_null_detector


def test_missing_pack_is_logged_at_start_and_reported_by_check(tmp_path, packs, caplog):
    settings = Settings(data_dir=tmp_path / "data", api_key=ADMIN_KEY)
    directory = tmp_path / "pack"
    directory.mkdir()
    (directory / "face_recognition_sface_2021dec.onnx").write_bytes(build_mean_colour_encoder())
    (directory / "face_detection_yunet_2023mar.onnx").write_bytes(build_null_detector())
    (directory / "pack.toml").write_text(EXAMPLE_MANIFEST)
    with open_api(settings, PackRegistry(str(directory), "CPUExecutionProvider")) as api:
        CollectionApi.create(api, "photos")
        CollectionApi.create(api, "vectors", dimension=4)
    assert find_inconsistencies(settings) == []
    assert "cannot be loaded" not in caplog.text

    moved_directory = directory.rename(tmp_path / "moved")
    with open_api(settings, packs) as api:
        CollectionApi.create(api, "healthy")
    (message,) = find_inconsistencies(settings)
    assert message.startswith("photos: ")
    assert "cannot be loaded" in message
    assert message in caplog.messages
    assert find_inconsistencies(settings.model_copy(update={"pack": str(moved_directory)})) == []
