"""Checks what an authenticated API key is allowed to do."""

from facesearch.errors import ForbiddenError
from facesearch.scopes import SCOPES, Scope
from facesearch.store.repositories.keys import ApiKey


def require_scope(key: ApiKey, scope: Scope, operation: str = "This route") -> None:
    """Raise ForbiddenError unless `key` has `scope` or a higher one. `operation` names the call."""
    if SCOPES.index(key.scope) < SCOPES.index(scope):
        detail = f"{operation} requires a key of scope {scope!r}; this key has scope {key.scope!r}."
        raise ForbiddenError("scope_too_small", detail)


def require_collection_access(key: ApiKey, collection_name: str) -> None:
    """Raise ForbiddenError if `key` is limited to collections other than `collection_name`."""
    if not key.can_access_collection(collection_name):
        detail = f"This key is limited to collections other than {collection_name[:64]!r}."
        if not key.collections:
            detail = "Every collection of this key was deleted. Create a new key."
        raise ForbiddenError("collection_not_allowed", detail)
