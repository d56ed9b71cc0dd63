"""The schema of pack.toml, which lists a pack's model files and its encoder's preprocessing."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from facesearch.errors import SetupError

Point = tuple[float, float]
Checksum = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]
Scale = Annotated[float, Field(gt=0)]

# ArcFace's standard crop size and landmark positions, in pixels. Most encoders use them.
ARCFACE_SIZE = 112
ARCFACE_TEMPLATE = (
    (38.2946, 51.6963),
    (73.5318, 51.5014),
    (56.0252, 71.7366),
    (41.5493, 92.3655),
    (70.7299, 92.2041),
)


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class EncoderInput(_Section):
    """Preprocessing: align the landmarks to `template`, then feed (pixel - mean) / scale, NCHW."""

    channels: Literal["RGB", "BGR"]
    mean: float | tuple[float, float, float]
    scale: Scale | tuple[Scale, Scale, Scale]
    size: int = Field(default=ARCFACE_SIZE, ge=16, le=1024)
    template: tuple[Point, Point, Point, Point, Point] | None = None


class PackFile(_Section):
    file: str
    sha256: Checksum | None = None


class EncoderFile(PackFile, EncoderInput):
    pass


class Manifest(_Section):
    name: str | None = None
    licence: str | None = None
    match_threshold: float = Field(gt=0, lt=1)
    detector: PackFile
    encoder: EncoderFile
    basis: PackFile | None = None


def compute_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SetupError("missing_model", f"Cannot read {path}: {error.strerror}.") from error
