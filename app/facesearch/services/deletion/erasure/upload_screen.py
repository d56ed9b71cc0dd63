"""Screens an upload for erased files and for people with an upload block."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats, Mask
from facesearch.errors import ConflictError, InvalidInputError
from facesearch.formats.attributes import PhotoAttributes
from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.formats.names import compute_name_key
from facesearch.services.collections.registry import ConcurrentModificationError
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.erased_names import (
    create_photo_name_filter,
    remove_erased_names,
)
from facesearch.services.deletion.erasure.matching import CONFIDENT_MARGIN, PersonMatcher
from facesearch.services.deletion.erasure.name_filter import NameFilter
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.services.recognition.packs import PackRegistry
from facesearch.services.recognition.photo_analysis import analyze_photo
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import erasures
from facesearch.store.repositories.generations import Encoding
from facesearch.vision.face import Box, Face
from facesearch.vision.photo import Photo
from facesearch.vision.pixel_digest import compute_pixel_digest
from facesearch.vision.recipes.recipe import Recipe
from facesearch.vision.redaction import Redaction

BlockCheck = Callable[[Photo, list[Face]], bool]


class ErasedPhotoError(InvalidInputError):
    """The photo is not stored because of an erasure. Its upload status is `erased`."""


class ScreenedPhoto(NamedTuple):
    data: bytes
    filename: str
    details: PhotoAttributes
    main_face_deleted: bool = False
    name_filter: NameFilter | None = None  # set if the photo was redacted


class _BlockedPerson(NamedTuple):
    names: list[str]
    matcher: PersonMatcher

    def match_faces(self, features: Floats) -> Mask:
        """Nobody reviews these matches, so a borderline one does not count."""
        return self.matcher.compute_margins(features) >= CONFIDENT_MARGIN


class UploadScreen:
    """The erasures that apply to one upload request, across its retries."""

    def __init__(self, database: Database, first_erasure_id: int | None = None) -> None:
        self._database = database
        self._first_erasure_id = first_erasure_id  # the latest erasure when the request began
        self._last_erasure_id = 0
        self._blocked: dict[Encoding, list[_BlockedPerson]] = {}

    def load(self, state: CollectionState) -> None:
        """Call before each attempt. An erasure since the first attempt acts as a block."""
        collection_id = state.collection.id
        self._blocked = defaultdict(list)
        with self._database.connect() as connection:
            self._last_erasure_id = erasures.get_last_id(connection, collection_id)
            if self._first_erasure_id is None:
                self._first_erasure_id = self._last_erasure_id
            if not self._last_erasure_id:
                return
            concurrent_ids = erasures.list_ids(connection, collection_id, self._first_erasure_id)
            blocks = erasures.list_blocks(connection, collection_id)
        if set(concurrent_ids) - {block.erasure_id for block in blocks}:
            detail = (
                "A person was erased while this upload was in progress, and it may show them. "
                "Nothing was stored. Check the files, and send them again."
            )
            raise ConflictError("erased_during_upload", detail)
        for block in blocks:
            if block.expires_at is None or block.erasure_id in concurrent_ids:
                matcher = PersonMatcher.from_bytes(block.matcher)
                self._blocked[block.encoding].append(_BlockedPerson(block.names, matcher))

    def check_unchanged(self, connection: Connection, state: CollectionState) -> None:
        """Call in the upload's transaction. Raise if an erasure has committed since `load`."""
        if erasures.get_last_id(connection, state.collection.id) > self._last_erasure_id:
            raise ConcurrentModificationError

    def check_digest(self, connection: Connection, state: CollectionState, digest: str) -> None:
        if not self._last_erasure_id:
            return
        if image_id := erasures.find_erased_image_id(connection, state.collection.id, digest):
            detail = "The file was erased, so it is not stored again."
            raise ErasedPhotoError("erased", detail, image_id=image_id)

    def remove_erased_names(self, state: CollectionState, metadata: PhotoMetadata) -> PhotoMetadata:
        if not self._last_erasure_id or not (metadata.names or metadata.extend_metadata({})):
            return metadata
        people = [person for people in self._blocked.values() for person in people]
        blocked_names = [name for person in people for name in person.names]
        with self._database.connect() as connection:
            return remove_erased_names(connection, state.collection.id, metadata, blocked_names)

    def check_vectors(self, state: CollectionState, features: Floats) -> None:
        """A vector upload is all or nothing, so one blocked row refuses it."""
        for encoding, people in self._blocked.items():
            if encoding != state.generation.encoding:
                detail = (
                    "Vectors cannot be checked against an upload block from before the "
                    "collection was re-encoded. Upload photos, or lift the block."
                )
                raise ConflictError("blocked_person", detail)
            for person in people:
                rows = np.flatnonzero(person.match_faces(features)).tolist()
                if rows:
                    detail = (
                        f"Row {rows[0]} matches an erased person, so nothing was stored. "
                        "Remove the zero-based `rows` from the file, or lift the block."
                    )
                    raise ConflictError("blocked_person", detail, rows=rows)

    def create_block_check(self, state: CollectionState, packs: PackRegistry) -> BlockCheck:
        """Return a function for a decoder task, which finds whether any face is blocked."""
        people_by_recipe = [
            (packs.get_pack_and_recipe(state.generation._replace(encoding=encoding))[1], people)
            for encoding, people in self._blocked.items()
        ]
        return partial(_has_blocked_face, people_by_recipe)

    def screen_photo(
        self,
        state: CollectionState,
        packs: PackRegistry,
        decoder: PhotoDecoder,
        upload: ScreenedPhoto,
    ) -> ScreenedPhoto:
        """Return `upload` itself unless it shows a blocked person. Raise if it was erased."""
        if self._last_erasure_id:
            pixel_digest = decoder.run_task(compute_pixel_digest, upload.data)
            with self._database.connect() as connection:
                self.check_digest(connection, state, pixel_digest.sha256)
        for encoding, people in self._blocked.items():
            # The block's own encoding, which is not the collection's after a re-encoding.
            pack, recipe = packs.get_pack_and_recipe(state.generation._replace(encoding=encoding))
            photo = decoder.run_task(
                analyze_photo, upload.data, pack, recipe, with_thumbnails=False, with_preview=False
            )
            if not photo.faces:
                continue
            is_blocked, names = _match_people(people, photo.features, upload.details.label)
            if is_blocked.all():
                raise ErasedPhotoError("erased", "The photo shows only an erased person.")
            if is_blocked.any():
                boxes: dict[bool, list[Box]] = {True: [], False: []}
                for face, is_covered in zip(photo.faces, is_blocked.tolist(), strict=True):
                    boxes[is_covered].append(face.box)
                redaction = Redaction(photo.width, photo.height, boxes[True], boxes[False])
                with self._database.connect() as connection:
                    name_filter = create_photo_name_filter(connection, state.collection.id, names)
                upload = _redact_upload(
                    decoder, upload, redaction, names, name_filter, bool(is_blocked[0])
                )
        return upload


def _has_blocked_face(
    people_by_recipe: list[tuple[Recipe, list[_BlockedPerson]]], photo: Photo, faces: list[Face]
) -> bool:
    for recipe, people in people_by_recipe:
        features = recipe.compute_features(photo, faces)
        if any(person.match_faces(features).any() for person in people):
            return True
    return False


def _match_people(
    people: list[_BlockedPerson], features: Floats, label: str | None
) -> tuple[Mask, list[str]]:
    """Return which faces are blocked, main face first, and the names of their people."""
    is_blocked, names = np.zeros(len(features), bool), []
    for person in people:
        is_match = person.match_faces(features)
        if _is_one_of(label, person.names) and not is_match.any():
            is_match[0] = True
        if is_match.any():
            is_blocked |= is_match
            names += person.names
    return is_blocked, names


def _is_one_of(label: str | None, names: list[str]) -> bool:
    return label is not None and compute_name_key(label) in map(compute_name_key, names)


def _redact_upload(
    decoder: PhotoDecoder,
    upload: ScreenedPhoto,
    redaction: Redaction,
    names: list[str],
    name_filter: NameFilter,
    is_main_face: bool,
) -> ScreenedPhoto:
    try:
        data = decoder.run_task(redaction.redact_file, upload.data, name_filter.filter_text)
    except (OSError, ValueError, RuntimeError) as error:
        detail = f"The photo shows an erased person, and cannot be redacted ({error})."
        raise ErasedPhotoError("erased", detail) from error
    details = upload.details
    update = {
        "label": None if is_main_face or _is_one_of(details.label, names) else details.label,
        "external_id": name_filter.filter_json(details.external_id),
        "metadata": name_filter.filter_json(details.metadata),
    }
    filename = name_filter.filter_text(upload.filename)
    main_face_deleted = upload.main_face_deleted or is_main_face
    return ScreenedPhoto(
        data, filename, details.model_copy(update=update), main_face_deleted, name_filter
    )
