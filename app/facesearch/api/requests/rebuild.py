"""The request bodies that change a collection's index, pool, encoding or faces."""

from typing import Literal

from pydantic import ConfigDict, Field

from facesearch.api.requests.fields import RequestBody
from facesearch.index.options import IndexKind
from facesearch.vision.recipes.recipe import RecipeName


class IndexChoice(RequestBody):
    """An omitted option is chosen automatically for the collection."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"kind": "coarse-to-fine"}]})

    kind: IndexKind
    cells: int | None = Field(None, ge=1, le=65_536, description="For coarse-to-fine and auto.")
    probes: int | None = Field(None, ge=1, le=65_536, description="For coarse-to-fine and auto.")
    dimensions: int | None = Field(None, ge=2, le=4096, description="For pca and milvus.")
    refine: int | None = Field(None, ge=0, le=1_000_000, description="For pca.")


class PoolChoice(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    stumps: int | None = Field(None, ge=15, le=32_768, description="Defaults to the current count.")
    force: bool = Field(False, description="Switch even if held-out accuracy is lower.")


class EncodingChoice(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"pack": "default"}]})

    pack: Literal["default", "opencv", "trial"] | None = Field(
        None, description="`default` is the server's --pack, which may be a directory."
    )
    recipe: RecipeName | None = None


class DetectionOptions(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    ignore_erasures: bool = Field(
        False,
        description="Run even if a new face may show a person erased without an upload block.",
    )
