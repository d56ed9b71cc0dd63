"""The request body of an erasure."""

from pydantic import Field

from facesearch.api.requests.fields import Id, IdList
from facesearch.api.requests.forms import MAX_EXAMPLE_FACES, ExamplesForm
from facesearch.errors import InvalidInputError
from facesearch.services.deletion.erasure.plan import SharedPhotos
from facesearch.services.deletion.erasure.resolution import ErasureRequest

_PERSON_FIELDS = ("examples", "negatives", "face_ids", "negative_face_ids", "classifier_id")
_ADJUSTMENT_FIELDS = ("include_face_ids", "exclude_face_ids")


class ErasureForm(ExamplesForm):
    classifier_id: Id | None = Field(None, description="Its examples are added to those sent.")
    dry_run: bool | None = Field(
        None, description="True returns a plan and deletes nothing. False plans and deletes."
    )
    plan_id: str | None = Field(
        None, pattern=r"^[A-Za-z0-9_-]{1,64}$", description="Executes the plan of a dry run."
    )
    include_face_ids: IdList = Field(
        [], max_length=MAX_EXAMPLE_FACES, description="With `plan_id`: faces to erase too."
    )
    exclude_face_ids: IdList = Field(
        [], max_length=MAX_EXAMPLE_FACES, description="With `plan_id`: faces to keep."
    )
    shared_photos: SharedPhotos | None = Field(
        None, description="For the file of a photo with other people. The default is `redact`."
    )
    block_uploads: bool | None = Field(
        None, description="True keeps the person's features, to redact them from later uploads."
    )

    def to_request(self) -> ErasureRequest:
        if self.dry_run is None and self.plan_id is None:
            detail = (
                "Send `dry_run=true` to get a plan, `plan_id` to execute one, or "
                "`dry_run=false` to erase without review."
            )
            raise InvalidInputError("invalid_request", detail)
        for name in _PERSON_FIELDS if self.plan_id else _ADJUSTMENT_FIELDS:
            if getattr(self, name):
                detail = (
                    f"`{name}` is not allowed {'with' if self.plan_id else 'without'} `plan_id`. "
                    "Describe the person in a dry run, and adjust its plan with "
                    "`include_face_ids` and `exclude_face_ids`."
                )
                raise InvalidInputError("invalid_request", detail)
        options = self.model_dump(exclude={"dry_run", *ExamplesForm.model_fields})
        return ErasureRequest(bool(self.dry_run), self.to_example_input(), **options)
