"""The scopes of API keys. The server, the client and the CLI all import them from here."""

from typing import Literal, get_args

Scope = Literal["find", "search", "write", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)  # Each scope includes the ones before it.
