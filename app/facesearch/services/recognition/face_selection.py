"""Selects and encodes the target face of each example or query photo. Ambiguity is an error."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.quality import MIN_QUALITY
from facesearch.errors import InvalidInputError
from facesearch.formats.upload import Upload
from facesearch.services.recognition.decoding import PhotoDecoder, add_filename_to_errors
from facesearch.services.recognition.example_selection import (
    AmbiguousPhotoError,
    PhotoFaces,
    select_example_faces,
)
from facesearch.services.recognition.low_quality import LowQualityReason, diagnose_face
from facesearch.vision.face import Box, Face
from facesearch.vision.main_face import select_face_in_box, select_main_face
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.recipe import Recipe

# The side of a stored crop in pixels: large enough for another pack to detect and encode the face.
_CROP_SIZE = 256


class QueryFace(NamedTuple):
    """The face that a request used from one of its photos."""

    filename: str
    box: Box
    quality: float | None
    positive: bool


class EncodedFace(NamedTuple):
    face: Face
    features: Floats  # (dimension,)
    crop: bytes | None
    filename: str
    quality: float | None
    low_quality_reason: LowQualityReason | None  # None for a usable face

    def to_query_face(self, positive: bool = True) -> QueryFace:
        return QueryFace(self.filename, self.face.box, self.quality, positive)


class _EncodedPhoto(NamedTuple):
    upload: Upload
    candidates: list[EncodedFace]
    main_index: int | None  # the index in `candidates` of the clear main face, if there is one

    def to_photo_faces(self) -> PhotoFaces:
        return PhotoFaces(np.stack([face.features for face in self.candidates]), self.main_index)


class FaceSelector:
    def __init__(
        self, decoder: PhotoDecoder, pack: Pack, recipe: Recipe, with_crops: bool = False
    ) -> None:
        self._decoder = decoder
        self._pack = pack
        self._recipe = recipe
        self._with_crops = with_crops

    def encode_all_faces(self, upload: Upload) -> list[EncodedFace]:
        return self._encode_photo(upload).candidates

    def select_face(self, upload: Upload) -> EncodedFace:
        """Return the face in `upload.box`, or else the photo's main face."""
        return self.select_person_faces([upload], [])[0]

    def select_person_faces(
        self, uploads: Sequence[Upload], known_features: Sequence[Floats]
    ) -> list[EncodedFace]:
        """Return one face per upload, all of the person whom `known_features` (if any) show."""
        # With no other face to compare with, only the main face can be selected.
        main_only = len(uploads) + len(known_features) == 1
        photos = [self._encode_photo(upload, main_only) for upload in uploads]
        for photo in photos:
            if not photo.candidates:
                raise _make_no_face_error(photo.upload)
        photo_faces = [photo.to_photo_faces() for photo in photos]
        threshold = self._recipe.match_threshold
        try:
            face_indices = select_example_faces(photo_faces, known_features, threshold)
        except AmbiguousPhotoError as error:
            photo = photos[error.photo_index]
            faces = [candidate.face for candidate in photo.candidates]
            with add_filename_to_errors(photo.upload):
                raise _make_ambiguous_face_error(faces) from None
        return [photo.candidates[index] for photo, index in zip(photos, face_indices, strict=True)]

    def _encode_photo(self, upload: Upload, main_only: bool = False) -> _EncodedPhoto:
        main_only = main_only and not upload.box
        with add_filename_to_errors(upload):
            candidates, main_index = self._decoder.run_task(
                _encode_candidates,
                upload.read_bytes(),
                upload.filename,
                upload.box,
                self._pack,
                self._recipe,
                main_only=main_only,
                with_crops=self._with_crops,
            )
        return _EncodedPhoto(upload, candidates, main_index)


def _encode_candidates(
    data: bytes,
    filename: str,
    box: Box | None,
    pack: Pack,
    recipe: Recipe,
    *,
    main_only: bool,
    with_crops: bool,
) -> tuple[list[EncodedFace], int | None]:
    """Return the faces that may be the target, and the index of the main face among them."""
    photo = open_photo(data, overview_only=main_only)
    faces = pack.detect_prominent_faces(photo) if main_only else pack.detect_faces(photo)
    main_face = select_face_in_box(faces, box) if box else select_main_face(faces, photo)
    if main_only and faces and not main_face:  # Features could not resolve it.
        raise _make_ambiguous_face_error(faces)
    if box or main_only:
        faces = [main_face] if main_face else []
    candidates = []
    face_features = recipe.compute_features(photo, faces)
    qualities = recipe.measure_quality(face_features)
    for face, features, quality in zip(faces, face_features, qualities, strict=True):
        is_usable = quality is None or quality >= MIN_QUALITY
        reason = None if is_usable else diagnose_face(photo, face)
        crop = photo.render_thumbnail(face, _CROP_SIZE) if with_crops else None
        candidates.append(EncodedFace(face, features, crop, filename, quality, reason))
    main_index = next((index for index, face in enumerate(faces) if face is main_face), None)
    return candidates, main_index


def _make_no_face_error(upload: Upload) -> InvalidInputError:
    region = "`box`" if upload.box else "the photo"
    detail = f"{upload.filename}: no face was detected in {region}. Send a photo with a clear face."
    return InvalidInputError("no_face", detail, filename=upload.filename)


def _make_ambiguous_face_error(faces: Sequence[Face]) -> InvalidInputError:
    detail = (
        f"the photo has {len(faces)} faces, and the target face is "
        "ambiguous. Send one of `boxes` as `box`, or crop the photo."
    )
    boxes = [asdict(face.box) for face in faces]
    return InvalidInputError("ambiguous_face", detail, boxes=boxes)
