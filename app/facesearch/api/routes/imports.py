"""The route that imports an archive of photos."""

from typing import Annotated

from facesearch.api import replies, serializers
from facesearch.api.dependencies import CollectionNameDep, inject
from facesearch.api.middleware.access import (
    COLLECTION_PATH,
    create_guarded_router,
    declare_route_policy,
)
from facesearch.api.requests.fields import Multipart, to_upload
from facesearch.api.requests.photos import ImportForm
from facesearch.services.photos.imports import ImportService

router = create_guarded_router(f"{COLLECTION_PATH}/imports", "jobs")

ImportServiceDep = Annotated[ImportService, inject(lambda container: container.imports)]


@router.post("", status_code=202, openapi_extra=declare_route_policy("write", "archive"))
def import_archive(
    imports: ImportServiceDep,
    collection_name: CollectionNameDep,
    form: Annotated[ImportForm, Multipart],
) -> replies.Job:
    """Start a job that imports the photos of an archive, each under its path.

    The `result` counts `added`, `duplicate`, `rejected` and `erased`, and lists up to 1,000 each of
    `errors`, `not_applied` and `unused_csv_rows`. Links, hidden files, NAS thumbnails and recycle
    bins are skipped. A zip's members must be stored or deflated.
    """
    csv = to_upload(form.csv) if form.csv else None
    job = imports.submit_import(collection_name, form.file.file, csv, form.labels_from_folders)
    return serializers.serialize_job(job)
