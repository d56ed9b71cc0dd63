"""Downloads and loads the default pack from OpenCV's repositories on the Hugging Face hub."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from facesearch.errors import SetupError
from facesearch.vision.directory_pack import load_manifest_pack
from facesearch.vision.manifest import EncoderFile, Manifest, PackFile, compute_sha256
from facesearch.vision.network import CPU_PROVIDER
from facesearch.vision.pack import Pack


@dataclass(frozen=True)
class HubFile:
    repository: str
    name: str
    sha256: str


YUNET = HubFile(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
SFACE = HubFile(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec.onnx",
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)
# OpenCV's 0.363 maximizes accuracy on balanced pairs. SFace's impostor cosines are reported as
# 0.098 +- 0.090, so 0.363 accepts about 1 impostor in 600, and 0.42 about 1 in 6,000.
_SFACE_THRESHOLD = 0.42


def load_opencv_pack(provider: str = CPU_PROVIDER) -> Pack:
    manifest = Manifest(
        name="opencv",
        match_threshold=_SFACE_THRESHOLD,
        detector=PackFile(file=str(_fetch_model(YUNET))),
        encoder=EncoderFile(file=str(_fetch_model(SFACE)), channels="RGB", mean=0, scale=1),
    )
    return load_manifest_pack(manifest, Path(), provider)


def _fetch_model(file: HubFile) -> Path:
    """Return the cached path of `file`. Download it if it is missing or fails its checksum."""
    cached = try_to_load_from_cache(file.repository, file.name)
    if isinstance(cached, str) and compute_sha256(Path(cached)) == file.sha256:
        return Path(cached)
    try:
        # Fail fast: if the hub is unreachable, hf_hub_download retries for minutes.
        get_hf_file_metadata(hf_hub_url(file.repository, file.name))
        path = Path(hf_hub_download(file.repository, file.name, force_download=bool(cached)))
    except Exception as error:  # huggingface_hub does not wrap the errors of its HTTP client.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise _make_download_error(file, "hub_unreachable", cause) from error
    if (actual := compute_sha256(path)) != file.sha256:
        raise _make_download_error(
            file, "wrong_checksum", f"SHA-256 {actual}, expected {file.sha256}"
        )
    return path


def _make_download_error(file: HubFile, code: str, cause: str) -> SetupError:
    return SetupError(
        code,
        f"Cannot download {file.name} from {file.repository} on the Hugging Face hub ({cause}). "
        "Retry when the hub is reachable, or put the models in a directory and use "
        "--pack DIRECTORY. For a demo, install the extra `trial` and use --pack trial.",
    )
