"""The request body that creates an API key."""

from pydantic import ConfigDict, Field

from facesearch.api.requests.fields import CollectionName, RequestBody
from facesearch.api.requests.future_time import FutureTime
from facesearch.formats.attributes import Text
from facesearch.scopes import Scope


class KeyRequest(RequestBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "app", "scope": "find", "collections": ["gala"]}]}
    )

    name: Text = "unnamed"
    scope: Scope
    collections: list[CollectionName] | None = Field(
        None, min_length=1, max_length=1000, description="Omit it to allow every collection."
    )
    expires_at: FutureTime | None = Field(
        None, description="When the key and its signed links expire."
    )
