"""Face detection and verification with the default pack, outside any collection."""

from typing import NamedTuple

import numpy as np

from facesearch.formats.upload import Upload
from facesearch.services.access.audit import AuditLog
from facesearch.services.recognition.decoding import PhotoDecoder, add_filename_to_errors
from facesearch.services.recognition.face_selection import FaceSelector, QueryFace
from facesearch.services.recognition.packs import PackRegistry
from facesearch.services.search.ranking import compute_similarity
from facesearch.store.repositories.keys import ApiKey
from facesearch.vision.face import Face
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.preview import render_preview
from facesearch.vision.recipes.factory import load_recipe


class DetectionResult(NamedTuple):
    width: int
    height: int
    faces: list[Face]
    preview: bytes | None  # a JPEG


class VerificationResult(NamedTuple):
    score: float
    match: bool
    query_faces: list[QueryFace]


class RecognitionService:
    def __init__(self, packs: PackRegistry, decoder: PhotoDecoder, audit: AuditLog) -> None:
        self._pack = packs.default
        self._decoder = decoder
        self._selector = FaceSelector(decoder, self._pack, load_recipe("deep", self._pack))
        self._audit = audit

    def detect_faces(self, upload: Upload, with_preview: bool) -> DetectionResult:
        with add_filename_to_errors(upload):
            return self._decoder.run_task(
                _detect_faces, upload.read_bytes(), self._pack, with_preview
            )

    def verify_faces(self, key: ApiKey, first: Upload, second: Upload) -> VerificationResult:
        """Compare the target faces of two photos."""
        faces = [self._selector.select_face(upload) for upload in (first, second)]
        features = np.stack([face.features for face in faces])
        score = float(compute_similarity(*features))
        # The part of the score that the faces' degradation explains does not count.
        identity_score = score - self._pack.quality_model.measure_shared_degradation(*features)
        is_usable = not any(face.low_quality_reason for face in faces)
        is_match = is_usable and identity_score >= self._pack.match_threshold
        self._audit.buffer_action(key, "verify", None)
        return VerificationResult(score, is_match, [face.to_query_face() for face in faces])


def _detect_faces(data: bytes, pack: Pack, with_preview: bool) -> DetectionResult:
    photo = open_photo(data)
    preview = render_preview(photo) if with_preview else None
    return DetectionResult(photo.width, photo.height, pack.detect_faces(photo), preview)
