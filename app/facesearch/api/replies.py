"""The API's response models. The client imports them too, so they import no server code."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from facesearch.scopes import Scope

Link = Annotated[
    str | None,
    Field(description="An expiring signed path that needs no key. Null if no file is stored."),
]


class Problem(BaseModel):
    """An RFC 9457 problem document. Some have additional fields, such as `boxes`."""

    model_config = ConfigDict(extra="allow")

    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    code: str = Field(examples=["no_face"])
    detail: str = Field(examples=["selfie.jpg: no face was found in the photo."])


class Listing(BaseModel):
    next_cursor: str | None = Field(description="Send it as `cursor` for the next page.")


class Box(BaseModel):
    """A rectangle in pixels of the full-size photo, after its EXIF rotation."""

    x: int = Field(examples=[412])
    y: int = Field(examples=[96])
    width: int = Field(examples=[118])
    height: int = Field(examples=[150])


class Collection(BaseModel):
    name: str = Field(examples=["archive"])
    image_count: int
    face_count: int
    pack: str | None = Field(examples=["opencv"])
    recipe: str | None = Field(examples=["deep"])
    dimension: int = Field(examples=[128])
    pool_id: str = Field(examples=["5c1f0e7a9b3d2c48"])
    index: dict[str, Any] = Field(examples=[{"kind": "auto"}])
    keep_originals: bool
    keep_previews: bool
    retention_days: float | None
    expires_at: datetime | None
    created_at: datetime


class Collections(Listing):
    collections: list[Collection]


class Stump(BaseModel):
    axis: int
    threshold: float


class Pool(BaseModel):
    """With z = (features - centre) @ projection, a stump is +1 if z[axis] > threshold, else -1."""

    pool_id: str
    centre: list[float]
    projection: list[list[float]]
    stumps: list[Stump]


class Suggestion(BaseModel):
    classifier_id: int
    name: str
    score: float = Field(description="The similarity to the person's examples, up to about 1.")


Quality = Annotated[
    float | None,
    Field(
        description="From 0 to 1; below 0.5 a face is not usable as a query. "
        "Null for a vector, and with the recipe `pixels`.",
        examples=[0.93],
    ),
]


class Face(BaseModel):
    id: int
    image_id: int | None
    box: Box | None
    confidence: float | None
    quality: Quality
    label: str | None
    suggestion: Suggestion | None = Field(
        None, description="The one person who clearly matches an unlabelled face."
    )
    external_id: str | None
    thumbnail_url: Link


class Faces(Listing):
    faces: list[Face]


class Rejection(BaseModel):
    code: str = Field(examples=["not_an_image"])
    detail: str


class Image(BaseModel):
    id: int | None = Field(None, description="Null for a rejected or erased file.")
    filename: str = Field(examples=["2024/launch/0031.jpg"])
    status: Literal["added", "duplicate", "rejected", "erased"] = "added"
    error: Rejection | None = None
    updated: bool = Field(False, description="A source's edited file updated this duplicate.")
    not_applied: list[str] = Field(
        [],
        description="Fields that were sent and not stored. `names` means that a name in the "
        "photo's metadata got no face, and `sidecar` that a sidecar is unreadable.",
    )
    width: int | None = None
    height: int | None = None
    orientation: int | None = Field(
        None, description="The file's EXIF orientation. Null for a photo added before 0.2.0."
    )
    faces: list[Face] = Field([], description="The main face is first.")
    main_face_deleted: bool = Field(False, description="If true, `label` cannot be set.")
    external_id: str | None = None
    taken_at: str | None = None
    metadata: dict[str, Any] = {}
    sha256: str | None = None
    image_url: Link = None
    preview_url: Link = None


class Uploaded(BaseModel):
    images: list[Image]


class Images(Listing):
    images: list[Image]
    total: int = Field(description="The number of matching photos on all pages.")


class DeletedImages(BaseModel):
    """The photos that were deleted, or that a dry run would delete."""

    dry_run: bool
    image_count: int
    face_count: int
    image_ids: list[int]


class SourceFiles(Listing):
    """Parallel arrays, with one element per file."""

    keys: list[str] = []
    stamps: list[str] = Field([], description="Empty for a file that must be read again.")
    image_ids: list[int | None] = []
    statuses: list[Literal["stored", "erased", "rejected", "skipped", "missing"]] = []
    details: list[str | None] = Field([], description="A rejection's reason, or `not_applied`.")


class RecordedSourceFiles(BaseModel):
    upload_keys: list[str] = Field(description="Files that were not recorded, and need an upload.")


class SourceSync(BaseModel):
    """Each field maps image ids to file names."""

    deleted: dict[int, str]
    moved: dict[int, str]
    kept: dict[int, str] = Field(description="Photos that also came from elsewhere.")


class FaceIds(BaseModel):
    face_ids: list[int]


class Example(BaseModel):
    id: int
    positive: bool
    face_id: int | None = Field(description="Null for an example that was uploaded.")
    thumbnail_url: Link


class Examples(Listing):
    examples: list[Example]


class Outlier(BaseModel):
    example_id: int
    face_id: int | None = Field(description="Null for an example that was uploaded.")
    filename: str | None = Field(description="Null for a vector, and for an earlier upload.")


class Classifier(BaseModel):
    """A person. Every face whose label is this `name` is a positive example."""

    id: int
    name: str
    external_id: str | None
    photo_count: int = Field(description="The photos, or vectors, with a confirmed face.")
    suggestion_count: int = Field(description="The faces that are suggested to this person.")
    pool_id: str | None = Field(description="Null after the last example is deleted.")
    mine: bool
    mined_face_ids: list[int]
    example_count: int
    negative_count: int
    examples: list[Example] = Field(description="All, unless a list sets `max_examples`.")
    outliers: list[Outlier] | None = Field(
        description="The positive examples that seem to show someone else. Null in a list."
    )
    created_at: datetime
    weights: list[float] | None = Field(None, description="Only with `?weights=true`.")
    bias: float | None = None


class Classifiers(Listing):
    classifiers: list[Classifier]
    total: int


class Result(BaseModel):
    """For a `find` key, `filename`, `label` and `taken_at` are null and `metadata` is empty."""

    face_id: int
    image_id: int | None
    filename: str | None = Field(examples=["2024/launch/0031.jpg"])
    box: Box | None
    quality: Quality
    score: float
    match: bool
    label: str | None
    metadata: dict[str, Any]
    external_id: str | None
    taken_at: str | None
    thumbnail_url: Link
    image_url: Link
    preview_url: Link


class QueryFace(BaseModel):
    filename: str = Field(examples=["selfie.jpg"])
    box: Box
    quality: Quality
    positive: bool = Field(description="False for a photo that was sent in `negatives`.")


class Results(Listing):
    results: list[Result]
    total: int | None = Field(
        None,
        description="The matches on all pages. Null if raw weights match over 100 faces, "
        "or any search over 100,000, and more pages follow.",
    )
    query_faces: list[QueryFace] = Field([], description="The face used from each photo sent.")
    notices: list[str] = Field([], description="Why `filter` may have left no result.")
    timings_ms: dict[str, float] = Field(examples=[{"scan": 0.4, "total": 0.6}])


class Batch(BaseModel):
    searches: list[Results] = Field(description="One for each query, in the order sent.")


class Candidate(BaseModel):
    classifier_id: int
    name: str
    score: float


class IdentifiedFace(BaseModel):
    box: Box
    quality: Quality
    candidates: list[Candidate]


class Identification(BaseModel):
    faces: list[IdentifiedFace]


class DetectedFace(BaseModel):
    box: Box
    confidence: float
    landmarks: list[list[float]] = Field(description="x and y of the eyes, nose and mouth corners.")


class Detection(BaseModel):
    width: int
    height: int
    faces: list[DetectedFace]
    preview: str | None = Field(None, description="With `?preview=true`, a JPEG data URL.")


class Verification(BaseModel):
    score: float = Field(description="The cosine similarity of the two faces' features.")
    match: bool = Field(description="False where the similarity comes from low quality.")
    query_faces: list[QueryFace] = Field(description="The face used from each photo.")


class Erasure(BaseModel):
    dry_run: bool
    plan_id: str | None = Field(description="Send it to execute exactly this plan.")
    expires_at: datetime | None = Field(description="In a dry run, when the plan expires.")
    erasure_id: int | None = Field(description="The id of the erasure record. Null in a dry run.")
    shared_photos: Literal["redact", "delete"]
    block_uploads: bool
    face_ids: list[int]
    image_ids: list[int] = Field(description="Photos of only this person, which are deleted.")
    original_image_ids: list[int] = Field(
        description="Photos that also show others. The original is deleted; the other faces stay."
    )
    redacted_image_ids: list[int] = Field(
        description="Those of `original_image_ids` whose file is replaced by a redacted one."
    )
    classifier_ids: list[int]
    example_ids: list[int]
    names: list[str] = Field(description="The names that are removed from shared photos.")
    faces: list[Face] = Field(description="In a dry run, the faces to review, best match first.")
    near_misses: list[Face] = Field(
        description="In a dry run, similar faces that stay unless sent in `include_face_ids`."
    )


class ErasureRecord(BaseModel):
    id: int
    created_at: datetime
    face_count: int
    file_count: int = Field(description="Files that are rejected if uploaded again.")
    block_uploads: bool
    blocked_names: list[str] | None = Field(description="Null without an upload block.")


class ErasureRecords(Listing):
    erasures: list[ErasureRecord]


class Key(BaseModel):
    id: int | None
    name: str
    scope: Scope
    collections: list[str] | None = Field(
        description="Null for every collection. Deleting a collection removes its name."
    )
    created_at: datetime | None
    revoked_at: datetime | None
    expires_at: datetime | None = None


class NewKey(Key):
    key: str = Field(description="The secret, which only this response contains.")


class Keys(Listing):
    keys: list[Key]


class QrCode(BaseModel):
    data_url: str = Field(description="A PNG image, as a base64 data URL.")


class AuditEntry(BaseModel):
    id: int
    at: datetime
    key_id: int | None
    key_name: str
    action: str = Field(examples=["search"])
    collection: str | None
    details: dict[str, Any]


class AuditEntries(Listing):
    entries: list[AuditEntry]


class Job(BaseModel):
    id: int
    kind: str = Field(examples=["import"])
    collection: str
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    done: int
    total: int | None
    result: dict[str, Any] | None
    error: Rejection | None
    created_at: datetime


class Jobs(Listing):
    jobs: list[Job]


class Group(BaseModel):
    id: int
    size: int
    face_ids: list[int]
    faces: list[Face] = Field(description="The first few faces, for display.")
    classifier_id: int | None = Field(description="The known person whom the group matches.")
    name: str | None = Field(description="That person's name.")


class Groups(Listing):
    groups: list[Group]


class PoolSummary(BaseModel):
    pool_id: str
    stump_count: int
    learned: bool
    current: bool
    created_at: datetime


class Pools(Listing):
    pools: list[PoolSummary]


class Health(BaseModel):
    status: Literal["ok"] = "ok"
