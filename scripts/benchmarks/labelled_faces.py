"""Labelled face features for the accuracy benchmarks, and their common split by person."""

import argparse
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.basis import normalize_rows
from facesearch.core.quality import QualityModel
from facesearch.services.recognition.packs import load_pack
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo

DIRECTORY_HELP = "a directory with one subdirectory of photos per person"
SOURCE_HELP = f"{DIRECTORY_HELP}, or an .npz of features, labels and paths"
PACK_HELP = "trial, or the directory of a pack"
HALVES = ("fit", "report")
_OFFSET_LENGTH, _OFFSET_THRESHOLD = 0.33, 0.42


@dataclass(frozen=True, eq=False)
class LabelledFaces:
    """The main face of each photo of a data set."""

    features: Floats  # (faces, dimension)
    labels: np.ndarray  # (faces,): the person's name

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Ids | Mask | slice) -> Self:
        return type(self)(self.features[rows], self.labels[rows])

    def __add__(self, other: Self) -> Self:
        features = np.concatenate([self.features, other.features])
        return type(self)(features, np.concatenate([self.labels, other.labels]))

    def group_rows_by_person(self, min_photos: int) -> list[Ids]:
        """Return the row numbers of each person who has at least `min_photos` photos."""
        order = np.argsort(self.labels, kind="stable")
        starts = np.unique(self.labels[order], return_index=True)[1]
        return [rows for rows in np.split(order, starts[1:]) if len(rows) >= min_photos]

    def select_half(self, half: str) -> Self:
        """Return half of the people, chosen by a hash of the name.

        The "fit" half is for fitting models and tuning constants, and the "report" half for
        reporting results.
        """
        return self[np.array([get_half(label) == half for label in self.labels])]


def get_half(name: str) -> str:
    return HALVES[zlib.crc32(name.encode()) % 2]


def add_offset(faces: LabelledFaces, pack: Pack) -> tuple[LabelledFaces, Pack]:
    """Simulate an encoder whose unit features share an offset, as SFace's reportedly do."""
    direction = normalize_rows(np.random.default_rng(0).normal(size=(1, pack.dimension)))

    def shift(features: Floats) -> Floats:
        return normalize_rows(features + _OFFSET_LENGTH * direction).astype(np.float32)

    references = (pack.quality_model.clean_features, pack.quality_model.degraded_features)
    quality_model = QualityModel.fit(pack.basis, *map(shift, references))
    shifted_pack = replace(pack, match_threshold=_OFFSET_THRESHOLD, quality_model=quality_model)
    return replace(faces, features=shift(faces.features)), shifted_pack


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments that the accuracy benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("lfw", type=Path, help=SOURCE_HELP)
    parser.add_argument("--pack", type=load_pack, default="trial", help=PACK_HELP)
    parser.add_argument("--half", choices=HALVES, default="report")
    return parser


def load_labelled_faces(
    source: Path, pack: Pack, pattern: str = "*", max_side: int = 0
) -> LabelledFaces:
    """Return the faces of the photos in `source` whose filenames match the glob `pattern`.

    If `source` is a directory, a nonzero `max_side` downscales its photos to that many pixels.
    """
    if source.is_dir():
        features, labels = zip(*_encode_main_faces(source, pack, pattern, max_side), strict=True)
        return LabelledFaces(np.array(features), np.array(labels))
    with np.load(source) as archive:
        is_selected = np.array([Path(path).match(pattern) for path in archive["paths"]])
        return LabelledFaces(archive["features"], archive["labels"])[is_selected]


def _encode_main_faces(
    directory: Path, pack: Pack, pattern: str, max_side: int
) -> Iterator[tuple[Floats, str]]:
    for path in sorted(directory.glob(f"*/{pattern}")):
        photo = open_photo(_downscale_photo(path, max_side) if max_side else path.read_bytes())
        for features in pack.encode_faces(photo, pack.detect_faces(photo)[:1]):
            yield features, path.parent.name


def _downscale_photo(path: Path, max_side: int) -> bytes:
    buffer = io.BytesIO()
    with Image.open(path) as image:
        image.thumbnail((max_side, max_side))
        image.save(buffer, "PNG")
    return buffer.getvalue()
