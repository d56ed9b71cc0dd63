"""Merges the date, caption and keywords of an edited file into its stored photo."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from facesearch.formats.attributes import PhotoAttributes
from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.store.repositories.images import StoredImage

FileValues = dict[str, Any]  # `taken_at`, and the metadata fields that a file provides


def get_file_values(metadata: PhotoMetadata) -> FileValues:
    names = ("taken_at", "caption", "keywords")
    return {name: value for name in names if (value := getattr(metadata, name))}


def digest_file_values(values: FileValues) -> dict[str, str]:
    """Only digests are stored, so that a value that is deleted from the photo leaves no copy."""
    return {name: _compute_digest(value) for name, value in values.items()}


def merge_file_values(
    image: StoredImage,
    old_digests: Mapping[str, str],
    new_values: FileValues,
    attributes: PhotoAttributes,
) -> dict[str, Any]:
    """Return the update of `image`'s columns for the values that changed in the file.

    A value that the file did not change keeps any correction that was made through the API.
    The upload's own `attributes` take precedence over the file.
    """
    update: dict[str, Any] = {}
    metadata = dict(image.metadata)
    explicit_values = attributes.metadata | {"taken_at": attributes.taken_at}
    for name in old_digests.keys() | new_values.keys():
        value = new_values.get(name)
        stored_value = image.taken_at if name == "taken_at" else metadata.get(name)
        if explicit_values.get(name) or _compute_digest(value) == old_digests.get(name):
            continue
        if value is None and _compute_digest(stored_value) != old_digests[name]:
            continue  # The file lost a value that was already replaced.
        if name == "taken_at":
            update |= {name: value} if value != stored_value else {}
        elif value is None:
            del metadata[name]
        else:
            metadata[name] = value
    return update | ({"metadata": metadata} if metadata != image.metadata else {})


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
