"""Converts the services' results to response models."""

from dataclasses import asdict
from typing import Any

from fastapi import Response
from pydantic_core import to_json

from facesearch.api import replies
from facesearch.services.collections.service import CollectionSummary
from facesearch.services.people.summary import PersonSummary
from facesearch.services.photos.commit import IngestResult
from facesearch.services.photos.pictures import CONFIGURED_KEY_ID, PictureKind, PictureService
from facesearch.services.recognition.face_selection import QueryFace
from facesearch.services.search.service import SearchPage
from facesearch.store.repositories.examples import Example
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.images import StoredImage
from facesearch.store.repositories.jobs import Job
from facesearch.store.repositories.keys import ApiKey
from facesearch.vision.face import Box


def to_json_response(fields: dict[str, Any]) -> Response:
    """Serialize a response model's `fields`. On a hot route, building the model costs too much."""
    return Response(to_json(fields, inf_nan_mode="null"), media_type="application/json")


def serialize_box(box: Box) -> replies.Box:
    return replies.Box(**asdict(box))


def serialize_collection(summary: CollectionSummary) -> replies.Collection:
    encoding = summary.generation.encoding
    return replies.Collection(
        **summary.collection._asdict(),
        pack=encoding.pack,
        recipe=encoding.recipe,
        dimension=encoding.dimension,
        pool_id=summary.generation.pool.id,
        index=summary.index_description,
    )


def serialize_job(job: Job) -> replies.Job:
    return replies.Job(**job._asdict())


class Serializer:
    """Builds the response models that depend on the key: signed URLs and hidden fields."""

    def __init__(self, pictures: PictureService, key: ApiKey) -> None:
        self._sign_url = pictures.create_url_signer(key.id or CONFIGURED_KEY_ID)
        self._is_find_key = key.scope == "find"

    def serialize_face(self, face: StoredFace) -> replies.Face:
        return replies.Face.model_validate(self._get_face_fields(face))

    def serialize_image(self, image: StoredImage, faces: list[StoredFace]) -> replies.Image:
        return replies.Image.model_validate(self.get_image_fields(image, faces))

    def get_image_fields(self, image: StoredImage, faces: list[StoredFace]) -> dict[str, Any]:
        """Return every field of `replies.Image`."""
        return {
            "id": image.id,
            "filename": image.filename,
            "status": "added",
            "error": None,
            "updated": False,
            "not_applied": [],
            "width": image.width,
            "height": image.height,
            "orientation": image.orientation,
            "faces": [self._get_face_fields(face) for face in faces],
            "main_face_deleted": image.main_face_deleted,
            "external_id": image.external_id,
            "taken_at": image.taken_at,
            "metadata": image.metadata,
            "sha256": image.sha256,
            **self._sign_image_urls(image.id, image),
        }

    def serialize_ingest_result(self, result: IngestResult) -> replies.Image:
        if result.image is None:
            error = replies.Rejection.model_validate(result.error, from_attributes=True)
            return replies.Image(
                filename=result.filename,
                status=result.status,
                error=error,
            )
        upload_fields = {
            name: getattr(result, name) for name in ("filename", "status", "not_applied")
        }
        return self.serialize_image(result.image, result.faces).model_copy(update=upload_fields)

    def serialize_example(self, example: Example) -> replies.Example:
        thumbnail_url = self._sign_url("examples", example.id) if example.crop_key else None
        if example.face_id and example.has_thumbnail:
            thumbnail_url = self._sign_url("faces", example.face_id)
        return replies.Example(
            id=example.id,
            positive=example.positive,
            face_id=example.face_id,
            thumbnail_url=thumbnail_url,
        )

    def serialize_classifier(self, person: PersonSummary) -> replies.Classifier:
        outliers = None
        if person.outliers is not None:
            outliers = [replies.Outlier(**outlier._asdict()) for outlier in person.outliers]
        return replies.Classifier(
            **person.classifier._asdict(),
            pool_id=person.pool_id,
            mined_face_ids=person.mined_face_ids,
            example_count=person.example_count,
            negative_count=person.negative_count,
            suggestion_count=person.suggestion_count,
            examples=[self.serialize_example(example) for example in person.examples],
            outliers=outliers,
        )

    def get_search_page_fields(self, page: SearchPage) -> dict[str, Any]:
        """Return every field of `replies.Results`."""
        hits = page.hits
        if self._is_find_key:
            hits = [hit._replace(face=_remove_private_fields(hit.face)) for hit in hits]
        results = [
            {
                "face_id": face.id,
                "image_id": face.image_id,
                "filename": face.filename,
                "box": _serialize_face_box(face),
                "quality": face.quality,
                "score": score,
                "match": match,
                "label": face.label,
                "metadata": face.metadata or {},
                "external_id": face.external_id,
                "taken_at": face.taken_at,
                "thumbnail_url": self._sign_url("faces", face.id) if face.thumbnail_key else None,
                **self._sign_image_urls(face.image_id, face),
            }
            for face, score, match in hits
        ]
        return {
            "next_cursor": page.next_cursor,
            "results": results,
            "total": page.total,
            "query_faces": [serialize_query_face(face) for face in page.query_faces],
            "notices": [] if self._is_find_key else page.notices,
            "timings_ms": page.stopwatch.to_milliseconds(),
        }

    def _get_face_fields(self, face: StoredFace) -> dict[str, Any]:
        return {
            "id": face.id,
            "image_id": face.image_id,
            "box": _serialize_face_box(face),
            "confidence": face.confidence,
            "quality": face.quality,
            "label": face.label,
            "suggestion": face.suggestion and face.suggestion._asdict(),
            "external_id": face.external_id,
            "thumbnail_url": self._sign_url("faces", face.id) if face.thumbnail_key else None,
        }

    def _sign_image_urls(
        self, image_id: int | None, row: StoredImage | StoredFace
    ) -> dict[str, Any]:
        if image_id is None or not (row.original_key or row.preview_key):
            return {"image_url": None, "preview_url": None}
        kind: PictureKind = "sanitized" if self._is_find_key else "images"
        return {
            "image_url": self._sign_url(kind, image_id) if row.original_key else None,
            "preview_url": self._sign_url("previews", image_id),
        }


def serialize_query_face(face: QueryFace) -> replies.QueryFace:
    return replies.QueryFace(**face._asdict() | {"box": serialize_box(face.box)})


def _remove_private_fields(face: StoredFace) -> StoredFace:
    """Remove what a `find` key must not see. A file name often contains the label."""
    return face._replace(label=None, metadata=None, filename=None, taken_at=None)


def _serialize_face_box(face: StoredFace) -> Any:
    if face.image_id is None:
        return None
    return {"x": face.x, "y": face.y, "width": face.width, "height": face.height}
