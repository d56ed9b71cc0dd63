"""Finds the collections whose pack is missing or modified, which cannot encode photos."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from facesearch.errors import ConflictError, SetupError
from facesearch.services.recognition.packs import (
    BUILT_IN_PACKS,
    PackRegistry,
    load_pack,
    require_matching_pack,
)
from facesearch.store.db.database import Database
from facesearch.store.repositories import generations
from facesearch.store.repositories.generations import Encoding

log = logging.getLogger(__name__)


def log_pack_errors(database: Database, packs: PackRegistry) -> None:
    for message in _find_pack_errors(database, packs.find_pack_source):
        log.warning("%s", message)


def find_pack_directory_errors(database: Database, default_source: str) -> list[str]:
    """Return a message per collection. Built-in packs are skipped, to avoid a download."""
    get_pack = cache(load_pack)

    def check_encoding(encoding: Encoding) -> None:
        if encoding.pack_source in BUILT_IN_PACKS:
            return
        if default_source not in BUILT_IN_PACKS:  # The directory may have been moved there.
            with suppress(SetupError):
                if get_pack(default_source).fingerprint == encoding.pack_fingerprint:
                    return
        require_matching_pack(encoding, get_pack)

    return list(_find_pack_errors(database, check_encoding))


def _find_pack_errors(
    database: Database, check_encoding: Callable[[Encoding], object]
) -> Iterator[str]:
    with database.connect() as connection:
        encodings_by_name = generations.get_encodings_by_collection_name(connection)
    details: dict[Encoding, str] = {}
    for encoding in set(encodings_by_name.values()):
        try:
            check_encoding(encoding)
        except ConflictError as error:
            details[encoding] = error.detail
    for name, encoding in sorted(encodings_by_name.items()):
        if encoding in details:
            yield f"{name}: {details[encoding]}"
