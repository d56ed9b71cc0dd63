"""The search options. The request models inherit these classes, so each is declared only here."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat

from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE

FalseMatchRate = Annotated[
    float,
    Field(
        ge=1e-6,
        le=0.5,
        description="The share of absent people who may get any match. Lower is stricter.",
    ),
]


class RankingCriteria(BaseModel):
    """The options that `rank_faces` applies."""

    matches_only: bool = Field(True, description="If false, return the top k, matching or not.")
    min_score: FiniteFloat | None = None
    one_per_photo: bool = Field(False, description="Return only the best face of each photo.")
    exhaustive: bool = Field(False, description="Consider every face, so that none is missed.")


class _PageOptions(BaseModel):
    """The options that `SearchService` resolves before it ranks."""

    k: int = Field(20, ge=1, le=1000, description="The number of results per page.")
    cursor: str | None = Field(None, description="The `next_cursor` of the previous page.")
    filter: dict[str, Any] | None = Field(
        None,
        description="A JSON object that maps each field to a value, a list of values, "
        "or a range with `gte` and `lte`.",
    )


class SearchOptions(RankingCriteria, _PageOptions):
    """The options that every kind of search accepts."""

    false_match_rate: FalseMatchRate = DEFAULT_FALSE_MATCH_RATE
