"""An erasure plan, and its storage between the dry run and the request that executes it."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, Self

from pydantic import BaseModel

from facesearch.errors import ConflictError
from facesearch.services.deletion.erasure.matching import PersonMatcher
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Connection
from facesearch.store.repositories import erasures
from facesearch.store.repositories.erasures import StoredPlan

SharedPhotos = Literal["redact", "delete"]

# A stored plan holds the person's features, so it is kept only long enough for a review.
PLAN_LIFETIME = timedelta(hours=1)


class StalePlanError(ConflictError):
    def __init__(self, cause: str) -> None:
        detail = f"Nothing was erased, because {cause}. Request a new plan with dry_run=true."
        super().__init__("stale_plan", detail)


class PlanContents(BaseModel):
    """What the user reviews. It is stored as JSON."""

    face_ids: list[int]
    near_miss_ids: list[int]
    rejected_face_ids: list[int]  # the request's negative examples
    face_labels: dict[int, str]  # the label of each face of `face_ids` that has one
    shared_image_ids: list[int]  # photos that also show other people
    named_classifier_id: int | None  # the request's `classifier_id`
    classifier_ids: list[int]
    example_ids: list[int]
    labels: list[str]  # the labels that were inferred to name the person
    names: list[str]  # `labels`, and the names of `classifier_ids`
    encoding_id: int
    last_face_id: int  # faces with a higher id were added after planning
    shared_photos: SharedPhotos = "redact"
    block_uploads: bool = False


@dataclass(frozen=True)
class Plan:
    contents: PlanContents
    matcher: PersonMatcher

    @classmethod
    def from_stored(cls, row: StoredPlan) -> Self:
        return cls(PlanContents.model_validate(row.contents), PersonMatcher.from_bytes(row.matcher))


def store_plan(connection: Connection, collection_id: int, plan: Plan) -> StoredPlan:
    row = StoredPlan(
        secrets.token_hex(16),
        collection_id,
        get_utc_now() + PLAN_LIFETIME,
        plan.contents.model_dump(mode="json"),
        plan.matcher.to_bytes(),
    )
    erasures.insert_plan(connection, row)
    return row


def require_stored_plan(connection: Connection, collection_id: int, plan_id: str) -> StoredPlan:
    row = erasures.find_plan(connection, collection_id, plan_id)
    if row is None:
        raise StalePlanError(f"plan {plan_id!r} has expired, was executed or does not exist")
    return row


def delete_plans_of_person(
    connection: Connection,
    collection_id: int,
    plan: Plan,
    plan_id: str | None,
    erased_ids: Collection[int],
) -> None:
    """Delete the executed plan and the person's other dry runs, which hold their features too."""
    for row in erasures.list_plans(connection, collection_id):
        other_plan = Plan.from_stored(row)
        if (
            row.id == plan_id
            or other_plan.contents.encoding_id != plan.contents.encoding_id
            or not set(other_plan.contents.face_ids).isdisjoint(erased_ids)
            or (plan.matcher.compute_margins(other_plan.matcher.positives) >= 0).any()
        ):
            erasures.delete_plan(connection, row.id)
