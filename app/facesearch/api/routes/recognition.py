"""The face detection and verification routes. They use the default pack and store nothing."""

from base64 import b64encode
from typing import Annotated

from fastapi import UploadFile
from pydantic import Field

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, inject
from facesearch.api.middleware.access import create_guarded_router, declare_route_policy
from facesearch.api.requests.fields import Boxes, Multipart, RequestBody, to_upload, to_uploads
from facesearch.api.requests.forms import SingleFileForm
from facesearch.api.serializers import serialize_box, serialize_query_face
from facesearch.services.recognition.service import DetectionResult, RecognitionService

router = create_guarded_router("/v1", "compare")

RecognitionServiceDep = Annotated[
    RecognitionService, inject(lambda container: container.recognition)
]


class PairForm(RequestBody):
    first: UploadFile
    second: UploadFile
    box: Boxes = Field([])


@router.post("/detect", openapi_extra=declare_route_policy("search", "query"))
def detect(
    recognition: RecognitionServiceDep, form: SingleFileForm, preview: bool = False
) -> replies.Detection:
    """Return every face in the photo, main face first."""
    return _serialize_detection(recognition.detect_faces(to_upload(form.file), preview))


@router.post("/verify", openapi_extra=declare_route_policy("search", "query"))
def verify(
    recognition: RecognitionServiceDep, key: ApiKeyDep, form: Annotated[PairForm, Multipart]
) -> replies.Verification:
    """Return whether two photos show the same person."""
    result = recognition.verify_faces(key, *to_uploads([form.first, form.second], form.box))
    query_faces = [serialize_query_face(face) for face in result.query_faces]
    return replies.Verification(score=result.score, match=result.match, query_faces=query_faces)


def _serialize_detection(result: DetectionResult) -> replies.Detection:
    faces = [
        replies.DetectedFace(
            box=serialize_box(face.box),
            confidence=face.confidence,
            landmarks=face.landmarks.tolist(),
        )
        for face in result.faces
    ]
    jpeg = result.preview
    data_url = f"data:image/jpeg;base64,{b64encode(jpeg).decode()}" if jpeg else None
    return replies.Detection(
        width=result.width, height=result.height, faces=faces, preview=data_url
    )
