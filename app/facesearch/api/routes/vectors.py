"""Routes that upload and export feature vectors."""

from collections.abc import Iterator
from typing import IO, Annotated

from fastapi import Header, Response
from fastapi.responses import StreamingResponse

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.forms import SingleFileForm
from facesearch.services.photos.vectors import VectorService
from facesearch.settings import MIB

router = create_guarded_router(f"{COLLECTION_PATH}/vectors", "vectors")

VectorServiceDep = Annotated[VectorService, inject(lambda container: container.vectors)]

_BINARY_MEDIA_TYPE = "application/octet-stream"
_IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        pattern=r"^[ -~]+$",
        description="For 24 hours, a retry with the same value and file adds nothing, and returns "
        "the first upload's face ids.",
    ),
]


@router.post("", openapi_extra=declare_route_policy("write", "upload"))
def add_vectors(
    vectors: VectorServiceDep,
    collection_name: CollectionNameDep,
    form: SingleFileForm,
    idempotency_key: _IdempotencyKey = None,
) -> replies.FaceIds:
    """Add up to 100,000 vectors: an .npy, or an .npz of `features`, `labels` and `external_ids`.

    One invalid row fails the whole file, and pickled arrays are refused. A collection with a
    `dimension` stores the vectors unchanged, and refits its pool each time it doubles until it has
    10,000 rows, which can change `pool_id`. The recipe `deep` scales them to unit length.
    """
    face_ids = vectors.add_vectors(collection_name, form.file.file, idempotency_key)
    return replies.FaceIds(face_ids=list(face_ids))


@router.get(
    "",
    openapi_extra=declare_route_policy("admin"),
    response_class=Response,
    responses={200: {"content": {_BINARY_MEDIA_TYPE: {}}}},
)
def export_vectors(
    vectors: VectorServiceDep, key: ApiKeyDep, collection_name: CollectionNameDep
) -> Response:
    """Return an .npz of `face_ids`, `features` and `labels` (empty for an unlabelled face)."""
    archive = vectors.export_vectors(collection_name, key)
    headers = {"Content-Disposition": f'attachment; filename="{collection_name}.npz"'}
    return StreamingResponse(
        _stream_and_close(archive), headers=headers, media_type=_BINARY_MEDIA_TYPE
    )


def _stream_and_close(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(MIB):
            yield chunk
