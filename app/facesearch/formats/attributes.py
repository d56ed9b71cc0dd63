"""Validates a photo's attributes: `label`, `external_id`, `taken_at` and `metadata`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, StringConstraints

from facesearch.formats.names import compute_name_key
from facesearch.formats.text import normalize_json, normalize_text

MAX_TEXT_CHARACTERS = 500
MAX_METADATA_BYTES = 65_536
_MAX_METADATA_DEPTH = 16
_MAX_FILENAME_CHARACTERS = 4096
# PostgreSQL cannot store NUL, and UTF-8 cannot encode an unpaired surrogate.
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def validate_text(text: str) -> str:
    """Return `text` normalized, or raise ValueError if it cannot be stored."""
    if match := _UNSTORABLE_CHARACTER.search(text):
        code_point = f"U+{ord(match[0]):04X}"
        raise ValueError(f"text contains {code_point}; NUL and unpaired surrogates are not allowed")
    return normalize_text(text)


def _validate_short_text(text: str) -> str:
    text = validate_text(text)
    if not 1 <= len(text) <= MAX_TEXT_CHARACTERS:
        raise ValueError(f"text must have 1 to {MAX_TEXT_CHARACTERS} visible characters")
    return text


def sanitize_filename(filename: str) -> str:
    """Normalize, replace unstorable characters and truncate, so that no name is rejected."""
    storable_name = _UNSTORABLE_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", filename)
    return normalize_text(storable_name)[-_MAX_FILENAME_CHARACTERS:]


def normalize_iso_time(text: str) -> str:
    """Return an ISO 8601 date or time in the extended format, which sorts as text."""
    for time_type in (date, datetime):
        with suppress(ValueError):
            return time_type.fromisoformat(text).isoformat()
    raise ValueError(f"{text!r} is not a date like 2024-05-31 or 2024-05-31T14:30")


def _validate_json_value(value: JsonValue, depth: int) -> None:
    if depth > _MAX_METADATA_DEPTH:
        raise ValueError(f"metadata may be nested {_MAX_METADATA_DEPTH} levels deep at most")
    if isinstance(value, str):
        validate_text(value)
    elif isinstance(value, dict | list):
        for child in (*value, *value.values()) if isinstance(value, dict) else value:
            _validate_json_value(child, depth + 1)


def _validate_metadata(value: dict[str, Any]) -> dict[str, Any]:
    _validate_json_value(value, 0)
    metadata: dict[str, Any] = normalize_json(value)
    size = len(json.dumps(metadata, ensure_ascii=False, allow_nan=False).encode())
    if size > MAX_METADATA_BYTES:
        raise ValueError(f"metadata has {size:,} bytes, and the limit is {MAX_METADATA_BYTES:,}")
    return metadata


Text = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_TEXT_CHARACTERS),
    AfterValidator(_validate_short_text),
]
Time = Annotated[str, AfterValidator(normalize_iso_time), Field(examples=["2024-05-31T14:30:00"])]
Metadata = Annotated[dict[str, Any], AfterValidator(_validate_metadata)]


def _is_same_value(field: str, stored_value: str | None, value: str) -> bool:
    if field == "label" and stored_value is not None:
        return compute_name_key(stored_value) == compute_name_key(value)
    return stored_value == value


class PhotoAttributes(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: Text | None = Field(None, description="The name of a person in the photo.")
    external_id: Text | None = None
    taken_at: Time | None = None
    metadata: Metadata = Field(default_factory=dict, examples=[{"event": "launch", "year": 2024}])

    def diff_attributes(self, image: Any, faces: Sequence[Any]) -> tuple[dict[str, Any], list[str]]:
        """Return the update that sets `image`'s missing attributes, and the conflicting names.

        `image` and its `faces` (main face first) are database records or API replies.
        """
        update: dict[str, Any] = {}
        conflicts = []
        current_values = {"external_id": image.external_id, "taken_at": image.taken_at}
        if faces and not image.main_face_deleted:
            current_values["label"] = faces[0].label
        if self.label and any(_is_same_value("label", face.label, self.label) for face in faces):
            current_values["label"] = self.label
        for name, value in self.model_dump(exclude={"metadata"}, exclude_none=True).items():
            if name in current_values and current_values[name] is None:
                update[name] = value
            elif not _is_same_value(name, current_values.get(name), value):
                conflicts.append(name)
        for key, value in self.metadata.items():
            if image.metadata.get(key) is not None:
                if value is not None and image.metadata[key] != value:
                    conflicts.append(f"metadata.{key}")
            elif value is not None or key not in image.metadata:
                update.setdefault("metadata", dict(image.metadata))[key] = value
        return update, conflicts
