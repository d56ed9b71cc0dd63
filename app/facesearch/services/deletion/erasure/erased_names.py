"""Keeps an erased person's name out of captions, keywords and the names read from files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from more_itertools import windowed

from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.formats.names import compute_name_digest, compute_name_key
from facesearch.services.deletion.erasure.name_filter import (
    REPLACEMENT,
    NameFilter,
    NamePartFilter,
    list_name_parts,
)
from facesearch.services.people.labels import find_person
from facesearch.store.db.database import Connection
from facesearch.store.repositories import erased_names, images

_TEXT_KEYS = ("caption", "keywords")
_WORD = re.compile(r"\w+(?:['-]\w+)*")
_FULL_NAME_WORD_COUNTS = (2, 3, 4)


def create_photo_name_filter(
    connection: Connection, collection_id: int, names: Sequence[str]
) -> NameFilter:
    """Return the filter for the text of a photo that shows the person with these `names`."""
    part_keys = map(compute_name_key, list_name_parts(names))
    similar_names = erased_names.list_names_containing(connection, collection_id, part_keys)
    return NamePartFilter(names, set(similar_names).difference(names))


def record_erased_names(
    connection: Connection, collection_id: int, erasure_id: int, names: Sequence[str]
) -> None:
    """Store a digest of each name, and remove the full names from every caption and keyword."""
    digests = {compute_name_digest(collection_id, name) for name in names}
    erased_names.insert_digests(connection, erasure_id, digests)
    # In a photo without the person, one word such as "Rose" may not be a name.
    if not (full_names := [name for name in names if len(name.replace("_", " ").split()) > 1]):
        return
    name_filter = NameFilter(full_names)
    updates = {}
    for image_id, metadata in erased_names.iter_metadata(connection, collection_id, _TEXT_KEYS):
        values = {key: metadata[key] for key in _TEXT_KEYS if key in metadata}
        if (filtered_values := name_filter.filter_json(values)) != values:
            updates[image_id] = metadata | filtered_values
    for image_id, metadata in updates.items():
        if image := images.find_image(connection, image_id):
            images.update_image(connection, image, {"metadata": metadata})


def remove_erased_names(
    connection: Connection,
    collection_id: int,
    metadata: PhotoMetadata,
    blocked_names: Sequence[str],
) -> PhotoMetadata:
    """Remove `blocked_names`, and each erased name that no person of the collection has again."""
    candidates = {*metadata.names, *_iter_phrases([metadata.caption, *metadata.keywords])}
    name_by_digest = {compute_name_digest(collection_id, name): name for name in candidates}
    names = [
        name_by_digest[digest]
        for digest in erased_names.list_stored_digests(connection, list(name_by_digest))
        if not find_person(connection, collection_id, name_by_digest[digest])
    ]
    names += blocked_names
    name_filter, digests = NameFilter(names), {compute_name_digest(0, name) for name in names}

    def is_erased(name: str) -> bool:
        # "Ann Lee" stays when "Ann" is erased.
        is_whole_name = name_filter.filter_text(name) == REPLACEMENT
        return is_whole_name or compute_name_digest(0, name) in digests

    return replace(
        metadata,
        caption=name_filter.filter_text(metadata.caption),
        keywords=[
            name_filter.filter_text(text) for text in metadata.keywords if not is_erased(text)
        ],
        regions=[region for region in metadata.regions if not is_erased(region.name)],
        # Without the erased name, the count of names would no longer identify a face.
        people=[] if any(map(is_erased, metadata.names)) else metadata.people,
    )


def _iter_phrases(texts: Sequence[str]) -> Iterator[str]:
    """Yield each text, and each run of its words that could be a full name."""
    for text in filter(None, texts):
        yield text
        words = _WORD.findall(
            text.replace("'s", " ").replace("\N{RIGHT SINGLE QUOTATION MARK}s", " ")
        )
        for word_count in _FULL_NAME_WORD_COUNTS:
            if len(words) >= word_count:
                yield from (" ".join(run) for run in windowed(words, word_count, ""))
