"""The errors that users see. The server raises them, and the client raises them again."""

from typing import Any, ClassVar


class FaceSearchError(Exception):
    """An error with a stable `code`, a `detail` for people, and `extra` response fields."""

    status: ClassVar[int] = 500

    def __init__(self, code: str, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.extra = extra

    def __reduce__(self) -> tuple[Any, ...]:
        """Support pickling, which by default would call the constructor with `detail` alone."""
        return type(self), (self.code, self.detail), vars(self)


class UnauthorizedError(FaceSearchError):
    """The key is missing, unknown or revoked."""

    status = 401


class ForbiddenError(FaceSearchError):
    """The key's scope or collections do not allow the request."""

    status = 403


class NotFoundError(FaceSearchError):
    """The requested resource does not exist."""

    status = 404


class ConflictError(FaceSearchError):
    """The request is valid, but conflicts with the stored data."""

    status = 409


class TooLargeError(FaceSearchError):
    """The input exceeds a documented size limit."""

    status = 413


class InvalidInputError(FaceSearchError):
    """The input is malformed or has an invalid value."""

    status = 422


class BusyError(FaceSearchError):
    """A rate or concurrency limit was reached. The request may be retried."""

    status = 429


class UnavailableError(FaceSearchError):
    """A dependency, such as the database, is unavailable. The request may be retried."""

    status = 503


class SetupError(FaceSearchError):
    """The service cannot start with its current configuration."""


def make_not_found_error(collection_name: str, kind: str, row_id: int) -> NotFoundError:
    """Return the error for a missing row. `kind` is its type, such as "face" or "image"."""
    detail = f"The collection {collection_name!r} has no {kind} {row_id}. It may have been deleted."
    return NotFoundError(f"{kind}_not_found", detail)
