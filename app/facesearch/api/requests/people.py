"""Request bodies of the classifier and group routes."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, FailFast, Field

from facesearch.api.requests.fields import Id, RequestBody, convert_blank_to_none
from facesearch.api.requests.forms import ExamplesForm
from facesearch.formats.attributes import Text
from facesearch.formats.names import compute_name_key


def _require_visible_name(name: str) -> str:
    if not compute_name_key(name):
        raise ValueError("a name needs a character other than white space")
    return name


_PersonName = Annotated[Text, AfterValidator(_require_visible_name), Field(examples=["The bride"])]


class Name(RequestBody):
    """The person whom a group shows."""

    name: _PersonName
    exclude_face_ids: Annotated[list[Id], FailFast()] = Field(
        [], description="Faces of the group that stay unlabelled."
    )


class ClassifierUpdate(RequestBody):
    """An omitted field keeps its value. A null `external_id` clears it."""

    name: _PersonName = Field(default_factory=str)
    external_id: Text | None = None


class ClassifierMerge(RequestBody):
    classifier_id: Id = Field(description="The person to merge into the one in the path.")


class NewClassifierForm(ExamplesForm):
    name: _PersonName
    mine: bool = Field(True, description="Also learn from the collection's confident matches.")
    external_id: Annotated[Text | None, BeforeValidator(convert_blank_to_none)] = None


class MoreExamplesForm(ExamplesForm):
    mine: bool | None = Field(None, description="Omit it to keep the current value.")
