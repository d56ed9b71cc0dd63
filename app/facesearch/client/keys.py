"""Client methods for API keys."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from datetime import datetime

from facesearch.api import replies
from facesearch.client.connection import Connection, drop_none_values
from facesearch.scopes import Scope


class Keys:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(
        self,
        scope: Scope,
        *,
        name: str | None = None,
        collections: Sequence[str] | None = None,
        expires_at: datetime | str | None = None,
    ) -> replies.NewKey:
        """Create a key. The reply's `key` is the secret, which cannot be retrieved later.

        `expires_at` needs a UTC offset.
        """
        body = drop_none_values(
            {"scope": scope, "name": name, "collections": collections, "expires_at": expires_at}
        )
        return self._connection.fetch_reply(replies.NewKey, "POST", "/v1/keys", json=body)

    def all(self) -> Iterator[replies.Key]:
        for page in self._connection.iter_pages(replies.Keys, "/v1/keys"):
            yield from page.keys

    def current(self) -> replies.Key:
        """Return the scope and other attributes of the key that this client uses."""
        return self._connection.fetch_reply(replies.Key, "GET", "/v1/keys/current")

    def revoke(self, key_id: int) -> None:
        self._connection.send_request("DELETE", f"/v1/keys/{key_id:d}", idempotent=True)

    def render_qr_code(self, text: str) -> bytes:
        """Return a PNG image of the QR code for `text`, such as a guest link."""
        reply = self._connection.fetch_reply(
            replies.QrCode, "POST", "/v1/qr-codes", json={"text": text}
        )
        return b64decode(reply.data_url.partition(",")[2])
