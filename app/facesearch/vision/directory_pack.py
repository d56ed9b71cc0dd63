"""Loads a pack from a directory that holds a YuNet detector, an ONNX encoder and a pack.toml."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from facesearch.core.basis import make_isotropic_basis
from facesearch.errors import SetupError
from facesearch.vision.encoder import Encoder
from facesearch.vision.manifest import Manifest, PackFile, compute_sha256
from facesearch.vision.network import CPU_PROVIDER
from facesearch.vision.pack import Pack, compute_fingerprint, read_basis
from facesearch.vision.references import fit_quality_model
from facesearch.vision.yunet import YuNet

MANIFEST_NAME = "pack.toml"
EXAMPLE_MANIFEST = """\
match_threshold = 0.42

[detector]
file = "face_detection_yunet_2023mar.onnx"

[encoder]
file = "face_recognition_sface_2021dec.onnx"
channels = "RGB"
mean = 0   # the encoder gets (pixel - mean) / scale;
scale = 1  # most ArcFace models need 127.5 for both
"""


def load_directory_pack(path: Path | str, provider: str = CPU_PROVIDER) -> Pack:
    directory = Path(path).expanduser()
    if not directory.is_dir():
        raise SetupError(
            "unknown_pack",
            f"The pack '{path}' is not a directory. Use opencv, trial, "
            f"or a directory that holds two models and a {MANIFEST_NAME}.",
        )
    return load_manifest_pack(_read_manifest(directory / MANIFEST_NAME), directory, provider)


def load_manifest_pack(manifest: Manifest, directory: Path, provider: str) -> Pack:
    """Load the pack that `manifest` describes. Its file paths are relative to `directory`."""
    checksums = [
        _verify_checksum(model, directory) for model in (manifest.detector, manifest.encoder)
    ]
    detector = YuNet(directory / manifest.detector.file, provider)
    encoder = Encoder(directory / manifest.encoder.file, manifest.encoder, provider)
    basis = make_isotropic_basis(encoder.dimension)
    if manifest.basis:
        _verify_checksum(manifest.basis, directory)
        basis = read_basis(directory / manifest.basis.file, encoder.dimension)
    return Pack(
        name=manifest.name or directory.resolve().name,
        fingerprint=compute_fingerprint(checksums, encoder),
        match_threshold=manifest.match_threshold,
        basis=basis,
        detector=detector,
        encoder=encoder,
        quality_model=fit_quality_model(encoder, basis),
    )


def _read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        causes = [f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}" for cause in error.errors()]
        raise _make_manifest_error(path, "; ".join(causes)) from error
    except OSError as error:
        raise _make_manifest_error(path, str(error.strerror)) from error
    except ValueError as error:
        raise _make_manifest_error(path, str(error)) from error


def _make_manifest_error(path: Path, cause: str) -> SetupError:
    return SetupError(
        "bad_manifest", f"Cannot load {path} ({cause}). A valid manifest:\n\n{EXAMPLE_MANIFEST}"
    )


def _verify_checksum(entry: PackFile, directory: Path) -> str:
    """Return the SHA-256 of `entry`'s file, and check it if the manifest gives one."""
    actual = compute_sha256(directory / entry.file)
    if entry.sha256 not in (None, actual):
        raise SetupError(
            "wrong_checksum",
            f"{directory / entry.file} has SHA-256 {actual}, but the manifest expects "
            f"{entry.sha256}. Delete the file and download it again.",
        )
    return actual
