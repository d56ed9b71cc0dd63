"""Routes for API keys and the audit log."""

from functools import partial
from typing import Annotated

from fastapi import Depends

from facesearch.api import replies
from facesearch.api.dependencies import ApiKeyDep, inject
from facesearch.api.middleware.access import create_guarded_router, declare_route_policy
from facesearch.api.requests.fields import PathId
from facesearch.api.requests.keys import KeyRequest
from facesearch.api.requests.pagination import Pagination
from facesearch.errors import ForbiddenError
from facesearch.services.access.audit import AuditLog
from facesearch.services.access.keys import KeyService

router = create_guarded_router("/v1", "stewardship")

KeyServiceDep = Annotated[KeyService, inject(lambda container: container.keys)]
AuditLogDep = Annotated[AuditLog, inject(lambda container: container.audit)]


async def _require_unlimited_key(key: ApiKeyDep) -> None:
    # A limited key could otherwise create a key for any other collection.
    if key.collections is not None:
        detail = "Managing keys requires an admin key that is not limited to collections."
        raise ForbiddenError("collection_not_allowed", detail)


_UNLIMITED_KEY_ONLY = [Depends(_require_unlimited_key)]


@router.post(
    "/keys",
    status_code=201,
    dependencies=_UNLIMITED_KEY_ONLY,
    openapi_extra=declare_route_policy("admin"),
)
def create_key(keys: KeyServiceDep, actor: ApiKeyDep, body: KeyRequest) -> replies.NewKey:
    """Create a key. Managing keys needs an admin key that is not limited to collections."""
    key, secret = keys.create_key(actor, body.name, body.scope, body.collections, body.expires_at)
    return replies.NewKey(**key._asdict(), key=secret)


@router.get("/keys", dependencies=_UNLIMITED_KEY_ONLY, openapi_extra=declare_route_policy("admin"))
def list_keys(keys: KeyServiceDep, pagination: Pagination) -> replies.Keys:
    page, cursor = pagination.fetch_page(keys.list_keys, lambda key: key.id)
    return replies.Keys(keys=[replies.Key(**key._asdict()) for key in page], next_cursor=cursor)


@router.get("/keys/current", openapi_extra=declare_route_policy("search"))
def get_own_key(key: ApiKeyDep) -> replies.Key:
    """Return the scope, collections and expiry of the key that this request was sent with."""
    return replies.Key(**key._asdict())


@router.delete(
    "/keys/{key_id}",
    status_code=204,
    dependencies=_UNLIMITED_KEY_ONLY,
    openapi_extra=declare_route_policy("admin"),
)
def revoke_key(keys: KeyServiceDep, actor: ApiKeyDep, key_id: PathId) -> None:
    """Revoke a key and its signed links. When this returns, no server accepts it."""
    keys.revoke_key(actor, key_id)


@router.get("/audit", openapi_extra=declare_route_policy("admin"))
def list_audit_entries(
    audit_log: AuditLogDep, key: ApiKeyDep, pagination: Pagination
) -> replies.AuditEntries:
    """List the audit entries of this key's collections, oldest first.

    The actions are `search`, `identify`, `verify`, `download` (an original), `download_sanitized`
    (a `find` key's copy), `export`, `delete_image`, `delete_images`, `delete_face`,
    `delete_classifier`, `delete_example`, `delete_collection`, `merge_classifiers`, `erase`,
    `lift_erasure`, `lift_upload_block`, `expire`, `create_key` and `revoke_key`. A download by a
    signed link is recorded under the key that requested the link.
    """
    page, cursor = pagination.fetch_page(
        partial(audit_log.list_entries, key), lambda entry: entry.id
    )
    entries = [replies.AuditEntry(**entry._asdict()) for entry in page]
    return replies.AuditEntries(entries=entries, next_cursor=cursor)
