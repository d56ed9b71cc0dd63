"""`facesearch keys`. It opens the database directly, so it needs no key or running server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from facesearch.cli.options import DataDir, ExpiresAt, load_database_settings
from facesearch.cli.terminal import print_escaped, print_table
from facesearch.errors import InvalidInputError
from facesearch.scopes import SCOPES, Scope

if TYPE_CHECKING:
    from facesearch.services.access.keys import KeyService
    from facesearch.settings import Settings
    from facesearch.store.repositories.keys import ApiKey

_MAX_ID = 2**63 - 1


def build_command_group() -> typer.Typer:
    group = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
    group.command("create")(create_key)
    group.command("list")(list_keys)
    group.command("revoke")(revoke_key)
    return group


def create_key(
    scope: Annotated[
        Scope | None,
        typer.Option(help="The key's scope. Required unless --save is set; then admin by default."),
    ] = None,
    name: Annotated[str, typer.Option(help="Shown in the list and the audit log.")] = "unnamed",
    collections: Annotated[
        list[str] | None,
        typer.Option("--collection", "-c", metavar="NAME", help="Allowed collection; repeatable."),
    ] = None,
    expires_at: ExpiresAt = None,
    save: Annotated[
        bool, typer.Option("--save", help="Save it as the default key for local commands.")
    ] = False,
    data_dir: DataDir = None,
) -> None:
    """Create a key and print its secret, which cannot be retrieved later."""
    from pydantic import TypeAdapter, ValidationError

    from facesearch.api.requests.future_time import FutureTime
    from facesearch.formats.attributes import Text
    from facesearch.services.access.keys import write_key_file

    if scope is None and not save:
        detail = f"--scope is required, except with --save. Pass one of: {', '.join(SCOPES)}."
        raise InvalidInputError("missing_scope", detail)
    try:
        TypeAdapter(list[Text]).validate_python([name, *(collections or ())])
    except ValidationError as error:
        detail = "Invalid --name or --collection {input!r}: {msg}.".format_map(error.errors()[0])
        raise InvalidInputError("bad_name", detail) from error
    try:
        TypeAdapter(FutureTime | None).validate_python(expires_at)
    except ValidationError as error:
        detail = f"Invalid --expires-at: {error.errors()[0]['ctx']['error']}."
        raise InvalidInputError("invalid_request", detail) from error
    settings = load_database_settings(data_dir, allow_new_database=True)
    with _open_key_service(settings) as key_service:
        key, secret = key_service.create_key(
            _make_audit_key(), name, scope or "admin", collections or None, expires_at
        )
    location = "FACESEARCH_DATABASE_URL" if settings.database_url else settings.data_dir
    print_escaped(f"Created key {key.id} with scope {key.scope} in {location}:", err=True)
    print_escaped(secret)
    if save:
        write_key_file(settings.key_file, secret)
        print_escaped(f"Saved in {settings.key_file}.", err=True)


def list_keys(data_dir: DataDir = None) -> None:
    """List the keys, without their secrets."""
    with _open_key_service(load_database_settings(data_dir)) as key_service:
        rows = [
            (
                key.id,
                key.scope,
                f"{key.created_at:%Y-%m-%d}",
                f"{key.revoked_at:%Y-%m-%d}" if key.revoked_at else "-",
                f"{key.expires_at:%Y-%m-%dT%H:%MZ}" if key.expires_at else "-",
                "(all)" if key.collections is None else ", ".join(key.collections) or "(none)",
                key.name,
            )
            for key in key_service.list_keys()
        ]
    print_table(("id", "scope", "created", "revoked", "expires", "collections", "name"), rows)


def revoke_key(
    key_id: Annotated[
        int, typer.Argument(metavar="ID", min=1, max=_MAX_ID, help="The id from `keys list`.")
    ],
    data_dir: DataDir = None,
) -> None:
    """Revoke a key. When this returns, no server accepts it."""
    with _open_key_service(load_database_settings(data_dir)) as key_service:
        key_service.revoke_key(_make_audit_key(), key_id)
    print_escaped(f"Revoked key {key_id}.")


@contextmanager
def _open_key_service(settings: "Settings") -> Iterator["KeyService"]:
    from facesearch.services.access.keys import KeyService
    from facesearch.services.admin.storage import open_database
    from facesearch.store.journal import Journal

    with open_database(settings) as database:
        yield KeyService(database, Journal(settings.journal_dir))


def _make_audit_key() -> "ApiKey":
    """Return the key that identifies these commands in the audit log."""
    from facesearch.store.repositories.keys import ApiKey

    return ApiKey(None, "facesearch keys", "admin")
