"""Extracts the features of stored faces from their original photos or their crops."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.errors import ConflictError, InvalidInputError, NotFoundError
from facesearch.runtime.cpu import get_cpu_count, lower_thread_priority
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.store.blobs.base import BlobStore
from facesearch.store.repositories.reencoding import FaceSource
from facesearch.vision.face import Box, Face
from facesearch.vision.main_face import select_face_in_box
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.recipe import Recipe

# The five landmarks of a frontal face in a crop, as (x, y) fractions of the crop's side.
_TYPICAL_LANDMARKS = np.array([(0.39, 0.43), (0.61, 0.43), (0.5, 0.56), (0.41, 0.67), (0.59, 0.67)])
_MAX_REPORTED_IDS = 1000


def make_no_originals_error() -> ConflictError:
    detail = (
        "Re-encoding requires the original photo of every face, but this collection has vectors "
        "or has keep_originals set to false. Upload the photos to a new collection."
    )
    return ConflictError("no_originals", detail)


def make_missing_originals_error(image_ids: Sequence[int]) -> ConflictError:
    detail = (
        f"{len(image_ids):,} photos were added while keep_originals was false, and re-encoding "
        "their thumbnails would lower accuracy. Upload them again, or delete them."
    )
    return ConflictError("no_originals", detail, image_ids=image_ids[:_MAX_REPORTED_IDS])


class FeatureExtractor:
    """Extracts features in parallel. A face whose blob is missing is omitted from the result."""

    def __init__(self, blobs: BlobStore, decoder: PhotoDecoder, pack: Pack, recipe: Recipe) -> None:
        self._blobs = blobs
        self._decoder = decoder
        self._pack = pack
        self._recipe = recipe
        self._executor = ThreadPoolExecutor(get_cpu_count(), "encode", lower_thread_priority)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._executor.shutdown()

    def extract_from_faces(self, sources: Sequence[FaceSource]) -> dict[int, Floats]:
        """Return the raw (unprojected) feature vector of each face, by face id."""
        sources_by_key = defaultdict(list)
        for source in sources:
            if not (source.original_key or source.original_erased):
                raise make_no_originals_error()
            if source.original_key:
                sources_by_key[source.original_key].append(source)
        raw_features: dict[int, Floats] = {}
        for photo_features in self._executor.map(
            self._extract_from_original, sources_by_key, sources_by_key.values()
        ):
            raw_features |= photo_features
        # After an erasure deleted a group photo's original, its other faces have only thumbnails.
        return raw_features | self.extract_from_crops(
            {face.id: str(face.thumbnail_key) for face in sources if not face.original_key}
        )

    def extract_from_crops(self, keys_by_id: dict[int, str]) -> dict[int, Floats]:
        """Return the raw feature vector of each crop, by the id of its face or example."""
        vectors = self._executor.map(self._extract_from_crop, keys_by_id.values())
        pairs = zip(keys_by_id, vectors, strict=True)
        return {row_id: vector for row_id, vector in pairs if vector is not None}

    def project_features(self, raw_features: dict[int, Floats]) -> dict[int, Floats]:
        if not raw_features:
            return {}
        projected = self._recipe.project_features(np.stack(list(raw_features.values())))
        return dict(zip(raw_features, projected, strict=True))

    def measure_qualities(self, features_by_id: dict[int, Floats]) -> dict[int, float]:
        """Return the quality of each face, or nothing if the recipe has no quality model."""
        model = self._recipe.quality_model
        if model is None or not features_by_id:
            return {}
        qualities = model.measure(np.stack(list(features_by_id.values())))
        return dict(zip(features_by_id, qualities.tolist(), strict=True))

    def _extract_from_original(self, key: str, sources: list[FaceSource]) -> dict[int, Floats]:
        stored_faces = [to_detected_face(source) for source in sources]
        try:
            rows = self._decoder.run_task(
                _encode_stored_faces,
                self._blobs.get(key),
                self._pack,
                self._recipe,
                stored_faces,
                sources[0].photo_width,
            )
        except NotFoundError:
            return {}
        except InvalidInputError:
            rows = None
        if rows is None:
            rows_by_id = {
                face.id: self._extract_from_crop(str(face.thumbnail_key)) for face in sources
            }
            return {face_id: row for face_id, row in rows_by_id.items() if row is not None}
        return {source.id: row for source, row in zip(sources, rows, strict=True)}

    def _extract_from_crop(self, key: str) -> Floats | None:
        try:
            data = self._blobs.get(key)
        except NotFoundError:
            return None
        return self._decoder.run_task(_encode_crop, data, self._pack, self._recipe)


def _encode_stored_faces(
    data: bytes, pack: Pack, recipe: Recipe, stored_faces: list[Face], stored_width: int | None
) -> Floats | None:
    """Return the raw features of `stored_faces`, or None if their boxes do not fit the file."""
    photo = open_photo(data)
    if photo.width != stored_width:  # Release 0.1.0 indexed a RAW file's embedded preview.
        return None
    # An encoder expects its own detector's landmarks. The stored ones are the fallback.
    detected_faces = pack.detect_faces(photo)
    faces = [select_face_in_box(detected_faces, face.box) or face for face in stored_faces]
    return recipe.extract_raw_features(photo, faces)


def _encode_crop(data: bytes, pack: Pack, recipe: Recipe) -> Floats:
    crop = open_photo(data)
    side = crop.width
    centre_box = Box(side // 6, side // 6, side * 2 // 3, side * 2 // 3)
    typical_face = Face(centre_box, 0.0, _TYPICAL_LANDMARKS * side)
    face = select_face_in_box(pack.detect_faces(crop), centre_box) or typical_face
    row: Floats = recipe.extract_raw_features(crop, [face])[0]
    return row


def require_features(features_by_id: dict[int, Floats], row_id: int, kind: str) -> Floats:
    """Return the features of a face or example (`kind`), or raise because its blob is missing."""
    if row_id not in features_by_id:
        detail = f"The picture of {kind} {row_id} is missing. Restore it, or delete the {kind}."
        raise NotFoundError("blob_missing", detail)
    return features_by_id[row_id]


def to_detected_face(source: FaceSource) -> Face:
    box = Box(source.x, source.y, source.width, source.height)
    return Face(box, 0.0, np.frombuffer(source.landmarks, "<f4").reshape(-1, 2))
