"""Composes photos with LFW faces of a known size and angle on a textured background."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from facesearch.vision.face import Box

_LFW_FACE_WIDTH = 95  # the median width of YuNet's boxes, in pixels
_TILE_SIZE = 1000, 750
_JPEG_QUALITY = 90


class Placement(NamedTuple):
    path: Path  # an LFW photo
    centre: tuple[int, int]
    face_width: int
    degrees: float = 0


def iter_annotated_photos(directory: Path) -> Iterator[tuple[Path, list[Box]]]:
    """Yield each photo and its face boxes from dlib's XML annotations in `directory`."""
    for name in ("training.xml", "testing.xml"):
        for image in ElementTree.parse(directory / name).iter("image"):
            attributes = ("left", "top", "width", "height")
            boxes = [
                Box(*(int(box.attrib[attribute]) for attribute in attributes))
                for box in image.iter("box")
            ]
            yield directory / image.attrib["file"], boxes


class SceneBuilder:
    """The background is a mosaic of the photos in `groups_directory`, with their heads covered."""

    def __init__(self, groups_directory: Path) -> None:
        self._rng = np.random.default_rng(0)
        self._tiles = []
        for path, boxes in iter_annotated_photos(groups_directory):
            tile = Image.open(path).convert("RGB")
            for box in boxes:
                (x, y), side = map(round, box.centre), box.width
                tile.paste("grey", (x - side, y - side, x + side, y + side))
            self._tiles.append(tile.resize(_TILE_SIZE))

    def build_jpeg(self, size: tuple[int, int], placements: Sequence[Placement]) -> bytes:
        canvas = Image.new("RGB", size)
        for top in range(0, size[1], _TILE_SIZE[1]):
            for left in range(0, size[0], _TILE_SIZE[0]):
                canvas.paste(self._tiles[self._rng.integers(len(self._tiles))], (left, top))
        for path, (x, y), face_width, degrees in placements:
            photo = Image.open(path)
            side = round(photo.width * face_width / _LFW_FACE_WIDTH)
            photo = photo.resize((side, side)).rotate(degrees, Image.Resampling.BICUBIC)
            canvas.paste(photo, (x - side // 2, y - side // 2))
        buffer = io.BytesIO()
        canvas.save(buffer, "JPEG", quality=_JPEG_QUALITY)
        return buffer.getvalue()
