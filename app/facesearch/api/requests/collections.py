"""The request bodies that create and configure a collection."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from facesearch.api.requests.fields import CollectionName, RequestBody
from facesearch.api.requests.future_time import FutureTime
from facesearch.vision.recipes.recipe import RecipeName


class CollectionSettings(RequestBody):
    # Without an example, `/docs` proposes a retention period, which would delete photos.
    model_config = ConfigDict(json_schema_extra={"examples": [{"keep_originals": True}]})

    keep_originals: bool = Field(True, description="False does not store new photos' files.")
    keep_previews: bool = Field(
        False,
        description="Stores a small JPEG of each new photo, so that `preview_url` works "
        "without `keep_originals`.",
    )
    retention_days: float | None = Field(
        None,
        gt=0,
        le=100_000,
        description="Photos and vectors are deleted this many days after their upload.",
    )
    expires_at: FutureTime | None = Field(
        None, description="The whole collection is deleted at this time. Null clears it."
    )


class NewCollection(CollectionSettings):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "archive"}]})

    name: CollectionName
    recipe: RecipeName | None = Field(None, description="Defaults to `deep`.")
    dimension: Annotated[int, Field(ge=2, le=2048)] | None = Field(
        None, description="Creates a collection for your own vectors of this length."
    )

    @model_validator(mode="after")
    def _reject_recipe_with_dimension(self) -> Self:
        if self.recipe and self.dimension:
            raise ValueError("give a recipe for photos or a dimension for vectors, not both")
        return self
