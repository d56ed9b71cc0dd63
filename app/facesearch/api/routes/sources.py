"""Routes with which `facesearch ingest` keeps a collection in step with a directory tree."""

from typing import Annotated

from fastapi import Query

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, CollectionNameDep, SerializerDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.fields import Multipart
from facesearch.api.requests.sources import (
    KEY_PATTERN,
    SourceFileRecords,
    SourceId,
    SourcePhotosForm,
    SourceSyncRequest,
)
from facesearch.services.sources.ingest import SourceIngestService
from facesearch.services.sources.service import SourceService

router = create_guarded_router(f"{COLLECTION_PATH}/sources/{{source_id}}", "sources")

SourceServiceDep = Annotated[SourceService, inject(lambda container: container.sources)]
SourceIngestDep = Annotated[SourceIngestService, inject(lambda container: container.source_ingest)]

_MAX_PAGE_SIZE = 20_000


@router.get("/files", openapi_extra=declare_route_policy("search"))
def list_source_files(
    sources: SourceServiceDep,
    collection_name: CollectionNameDep,
    source_id: SourceId,
    cursor: Annotated[str | None, Query(pattern=KEY_PATTERN)] = None,
    limit: Annotated[int, Query(ge=1, le=_MAX_PAGE_SIZE)] = _MAX_PAGE_SIZE,
) -> replies.SourceFiles:
    """Return the recorded files of a directory tree, as parallel arrays."""
    rows = sources.list_files(collection_name, source_id, cursor or "", limit + 1)
    names = ("keys", "stamps", "image_ids", "statuses", "details")
    columns = dict(zip(names, zip(*rows[:limit], strict=True), strict=False))
    next_cursor = rows[limit - 1].key if len(rows) > limit else None
    return replies.SourceFiles(**columns, next_cursor=next_cursor)


@router.post("/files", openapi_extra=declare_route_policy("write"))
def record_source_files(
    sources: SourceServiceDep,
    collection_name: CollectionNameDep,
    source_id: SourceId,
    body: SourceFileRecords,
) -> replies.RecordedSourceFiles:
    """Record files that need no upload: stored already, unusable, or missing from the tree."""
    files = [record.to_source_file() for record in body.files]
    upload_keys = sources.record_files(collection_name, source_id, files)
    return replies.RecordedSourceFiles(upload_keys=upload_keys)


@router.post("/images", openapi_extra=declare_route_policy("write", "upload"))
def add_source_images(
    source_ingest: SourceIngestDep,
    serializer: SerializerDep,
    collection_name: CollectionNameDep,
    source_id: SourceId,
    form: Annotated[SourcePhotosForm, Multipart],
) -> replies.Uploaded:
    """Add and record files. One with the key and pixels of a stored photo updates that photo."""
    results = source_ingest.add_files(collection_name, source_id, form.to_source_uploads())
    images = [
        serializer.serialize_ingest_result(result).model_copy(update={"updated": is_updated})
        for result, is_updated in results
    ]
    return replies.Uploaded(images=images)


@router.post("/sync", openapi_extra=declare_route_policy("write"))
def sync_source_images(
    sources: SourceServiceDep,
    key: ApiKeyDep,
    collection_name: CollectionNameDep,
    source_id: SourceId,
    body: SourceSyncRequest,
) -> replies.SourceSync:
    """Rename the photos that moved. Permanently delete those whose only files are missing."""
    paths_by_image = {image.id: image.paths for image in body.images}
    result = sources.sync_images(collection_name, key, source_id, paths_by_image, body.dry_run)
    return replies.SourceSync(
        **{
            name: {image.id: image.filename for image in images}
            for name, images in vars(result).items()
        }
    )
