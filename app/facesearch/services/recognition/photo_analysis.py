"""Decoder tasks that several features share."""

from typing import NamedTuple

from facesearch.core.arrays import Floats
from facesearch.vision.face import Face
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.preview import render_stored_preview
from facesearch.vision.recipes.recipe import Recipe


class PhotoAnalysis(NamedTuple):
    width: int
    height: int
    media_type: str
    faces: list[Face]  # the most prominent first
    features: Floats  # (faces, dimension)
    thumbnails: list[bytes]
    preview: bytes | None


def analyze_photo(
    data: bytes, pack: Pack, recipe: Recipe, with_thumbnails: bool, with_preview: bool
) -> PhotoAnalysis:
    photo = open_photo(data)
    faces = pack.detect_faces(photo)
    return PhotoAnalysis(
        photo.width,
        photo.height,
        photo.media_type,
        faces,
        recipe.compute_features(photo, faces),
        [photo.render_thumbnail(face) for face in faces] if with_thumbnails else [],
        render_stored_preview(photo, len(data)) if with_preview else None,
    )


def create_stored_preview(data: bytes) -> bytes:
    return render_stored_preview(open_photo(data), len(data))
