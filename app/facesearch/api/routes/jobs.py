"""Routes that list, read and cancel background jobs."""

from functools import partial
from typing import Annotated

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, inject
from facesearch.api.middleware.access import create_guarded_router, declare_route_policy
from facesearch.api.requests.fields import CollectionName, PathId
from facesearch.api.requests.pagination import Pagination
from facesearch.api.serializers import serialize_job
from facesearch.services.jobs.service import JobService

router = create_guarded_router("/v1/jobs", "jobs")

JobServiceDep = Annotated[JobService, inject(lambda container: container.jobs)]


@router.get("", openapi_extra=declare_route_policy("search"))
def list_jobs(
    jobs: JobServiceDep,
    key: ApiKeyDep,
    pagination: Pagination,
    collection: CollectionName | None = None,
) -> replies.Jobs:
    """List jobs, newest first."""
    page, cursor = pagination.fetch_page(
        partial(jobs.list_jobs, collection, key), lambda job: job.id
    )
    return replies.Jobs(jobs=[serialize_job(job) for job in page], next_cursor=cursor)


@router.get("/{job_id}", openapi_extra=declare_route_policy("search"))
def get_job(jobs: JobServiceDep, key: ApiKeyDep, job_id: PathId) -> replies.Job:
    """Return a job's `state`, its progress as `done` of `total`, and its `result` or `error`."""
    return serialize_job(jobs.get_job(key, job_id))


@router.delete("/{job_id}", openapi_extra=declare_route_policy("write"))
def cancel_job(jobs: JobServiceDep, key: ApiKeyDep, job_id: PathId) -> replies.Job:
    """Cancel a job. An import or a detection keeps what it has added; others change nothing."""
    return serialize_job(jobs.cancel_job(key, job_id))
