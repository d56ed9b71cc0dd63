"""Loads the `trial` pack: MTCNN and dlib's ResNet, with weights bundled in PyPI packages."""

import json
from pathlib import Path

from facesearch.trial.cache import get_converted_model
from facesearch.trial.dlib_weights import INPUT_SIZE
from facesearch.trial.mtcnn import STAGES, Mtcnn
from facesearch.trial.packages import find_package_directory
from facesearch.vision.encoder import Encoder
from facesearch.vision.manifest import EncoderInput, compute_sha256
from facesearch.vision.network import CPU_PROVIDER, Network
from facesearch.vision.pack import Pack, compute_fingerprint, read_basis
from facesearch.vision.references import fit_quality_model

RANGES_PATH = Path(__file__).with_name("resnet_graph_ranges.json")
# The ResNet's landmark positions, in crop pixels, and its RGB normalisation.
TEMPLATE = ((46.3, 44.2), (101.5, 44.3), (73.9, 77.2), (49.3, 104.2), (98.5, 104.8))
MEAN, SCALE = (122.782, 117.001, 104.298), 256
_MATCH_THRESHOLD = 0.92  # cosine similarity; a false match rate of 0.001 on the LFW pairs


def load_trial_pack(provider: str = CPU_PROVIDER) -> Pack:
    weights_directory = find_package_directory("mtcnn") / "assets" / "weights"
    stage_paths = [weights_directory / f"{name}.lz4" for name in STAGES]
    stage_models = [get_converted_model(path, _convert_stage) for path in stage_paths]
    detector = Mtcnn([Network(model, provider) for model in stage_models])
    spec = EncoderInput(channels="RGB", mean=MEAN, scale=SCALE, size=INPUT_SIZE, template=TEMPLATE)
    encoder = Encoder(get_converted_model(get_resnet_path(), _convert_resnet), spec, provider)
    sources = (*stage_paths, get_resnet_path(), RANGES_PATH)
    basis = read_basis(Path(__file__).with_name("basis.npz"), encoder.dimension)
    return Pack(
        name="trial",
        fingerprint=compute_fingerprint([compute_sha256(path) for path in sources], encoder),
        match_threshold=_MATCH_THRESHOLD,
        basis=basis,
        detector=detector,
        encoder=encoder,
        quality_model=fit_quality_model(encoder, basis),
    )


def get_resnet_path() -> Path:
    directory = find_package_directory("face_recognition_models") / "models"
    return directory / "dlib_face_recognition_resnet_model_v1.dat"


def _convert_stage(path: Path) -> bytes:
    for name in ("joblib", "lz4"):
        find_package_directory(name)  # Raises a SetupError that names the missing extra.
    import joblib
    import lz4.frame

    # Only a cache miss imports the converters, because `import onnx` takes a second.
    from facesearch.trial.mtcnn_graphs import convert_stage_to_onnx

    # Given a path, joblib would not close its lz4 reader in time.
    with lz4.frame.open(path) as file:
        return convert_stage_to_onnx(path.stem, joblib.load(file))


def _convert_resnet(path: Path) -> bytes:
    from facesearch.trial.resnet_graph import convert_resnet_to_onnx

    return convert_resnet_to_onnx(path.read_bytes(), json.loads(RANGES_PATH.read_bytes()))
