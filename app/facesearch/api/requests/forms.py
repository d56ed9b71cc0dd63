"""The multipart forms that the routes of several features share."""

from typing import Annotated

from fastapi import UploadFile
from pydantic import Field

from facesearch.api.requests.fields import (
    Boxes,
    Files,
    IdList,
    Multipart,
    RequestBody,
    to_uploads,
)
from facesearch.services.people.training import ExampleInput

MAX_EXAMPLE_PHOTOS = 100
MAX_EXAMPLE_FACES = 5000


class FileForm(RequestBody):
    file: UploadFile


SingleFileForm = Annotated[FileForm, Multipart]


class ExamplesForm(RequestBody):
    examples: Files = Field([], max_length=MAX_EXAMPLE_PHOTOS, description="Photos of the person.")
    negatives: Files = Field([], max_length=MAX_EXAMPLE_PHOTOS, description="Photos of others.")
    face_ids: IdList = Field(
        [], max_length=MAX_EXAMPLE_FACES, description="Stored faces to confirm. They always match."
    )
    negative_face_ids: IdList = Field(
        [], max_length=MAX_EXAMPLE_FACES, description="Stored faces to reject. They never match."
    )
    box: Boxes = Field([])

    def to_example_input(self) -> ExampleInput:
        boxes = self.box
        if len(boxes) == len(self.examples):
            # Boxes may be sent for the positive examples alone.
            boxes = boxes + [""] * len(self.negatives)
        uploads = to_uploads(self.examples + self.negatives, boxes)
        examples, negatives = uploads[: len(self.examples)], uploads[len(self.examples) :]
        return ExampleInput(examples, negatives, self.face_ids, self.negative_face_ids)
