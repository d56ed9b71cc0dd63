"""The request models of the search routes."""

from typing import Annotated, Self

from fastapi import UploadFile
from pydantic import ConfigDict, Field, field_validator, model_validator

from facesearch.api.requests.fields import (
    Boxes,
    Id,
    Numbers,
    RequestBody,
    parse_json_text,
    to_uploads,
)
from facesearch.api.requests.forms import ExamplesForm, FileForm
from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE
from facesearch.services.search.options import FalseMatchRate, SearchOptions
from facesearch.services.search.query import RawWeights
from facesearch.services.search.service import (
    ExampleSearchRequest,
    ModelSearchRequest,
    PhotoSearchRequest,
)


class _SearchBody(SearchOptions, RequestBody):
    _parse_filter = field_validator("filter", mode="before")(parse_json_text)


class PersonSearch(_SearchBody, ExamplesForm):
    mine: bool = Field(
        True,
        description="Also train on confident matches. It affects scores, not `match`.",
    )

    def to_request(self) -> PhotoSearchRequest:
        return PhotoSearchRequest(self.to_example_input(), self.mine, options=self)


class ModelSearch(_SearchBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"classifier_id": 1, "k": 20}]})

    classifier_id: Id | None = None
    weights: Annotated[list[float], Field(fail_fast=True)] | None = Field(
        None, description="One weight per stump of the pool."
    )
    bias: float = 0.0
    pool_id: str | None = None
    together_with: list[Id] = Field(
        [], max_length=20, description="Only photos in which these classifiers all match too."
    )

    @model_validator(mode="after")
    def _require_one_model(self) -> Self:
        if (self.classifier_id is None) == (self.weights is None):
            raise ValueError("send either `classifier_id`, or `weights` with `bias` and `pool_id`")
        if self.weights is not None and self.pool_id is None:
            raise ValueError("`weights` require the `pool_id` of the pool they were fitted on")
        is_rate_unused = self.weights is not None and not self.together_with
        if is_rate_unused and self.false_match_rate != DEFAULT_FALSE_MATCH_RATE:
            raise ValueError(
                f"`false_match_rate` ({self.false_match_rate:g}) does not apply to `weights`, "
                "which have no examples to calibrate on. Send `min_score`, or a `classifier_id`"
            )
        return self

    def to_request(self) -> ModelSearchRequest:
        model = self.classifier_id or RawWeights(self.weights or [], self.bias, self.pool_id or "")
        return ModelSearchRequest(model, self.together_with, options=self)


class StoredExampleSearch(_SearchBody):
    face_id: Id | None = None
    vector: Numbers = Field([], description="A feature vector, as a JSON list.")

    @model_validator(mode="after")
    def _require_one_example(self) -> Self:
        if sum(bool(getattr(self, name, None)) for name in ("file", "face_id", "vector")) != 1:
            raise ValueError("send exactly one of `file`, `face_id` and `vector`")
        return self

    def to_request(self) -> ExampleSearchRequest:
        return ExampleSearchRequest(self.face_id or self.vector, options=self)


class ExampleSearch(StoredExampleSearch):
    file: UploadFile | None = None
    box: Boxes = Field([])

    def to_request(self) -> ExampleSearchRequest:
        if not self.file:
            return super().to_request()
        (upload,) = to_uploads([self.file], self.box)
        return ExampleSearchRequest(upload, options=self)


class IdentifyForm(FileForm):
    false_match_rate: FalseMatchRate = DEFAULT_FALSE_MATCH_RATE


class BatchSearch(RequestBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"queries": [{"classifier_id": 1}, {"face_id": 7}]}]}
    )

    queries: list[ModelSearch | StoredExampleSearch] = Field(
        min_length=1, max_length=100, fail_fast=True
    )
