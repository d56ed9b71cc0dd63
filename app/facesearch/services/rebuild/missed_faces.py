"""Finds the faces of one stored photo that the collection does not have yet."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from facesearch.core.arrays import Floats
from facesearch.errors import InvalidInputError, NotFoundError, TooLargeError
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.upload_screen import BlockCheck, UploadScreen
from facesearch.services.recognition.packs import PackRegistry
from facesearch.store.blobs.base import BlobStore
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.redetection import PhotoSource
from facesearch.vision.face import Box, Face
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.recipe import Recipe

SkipReason = Literal["deleted_faces", "no_original", "unreadable", "blocked_person"]

# Boxes that share more than this fraction of the smaller one show the same head.
_MAX_BOX_OVERLAP = 0.4


class MissedFace(NamedTuple):
    face: Face
    features: Floats  # (dimension,)
    thumbnail: bytes


class MissedFaceFinder:
    def __init__(self, packs: PackRegistry, blobs: BlobStore) -> None:
        self._packs = packs
        self._blobs = blobs

    def find_missed_faces(
        self,
        state: CollectionState,
        screen: UploadScreen,
        source: PhotoSource,
        stored_faces: Sequence[StoredFace],
    ) -> list[MissedFace] | SkipReason:
        """Return the faces to add, the most prominent first, or why the photo must not gain any."""
        if source.has_deleted_faces:  # Nothing records where a deleted face was.
            return "deleted_faces"
        if source.original_key is None:
            return "no_original"
        pack, recipe = self._packs.get_pack_and_recipe(state.generation)
        block_check = screen.create_block_check(state, self._packs)
        try:
            data = self._blobs.get(source.original_key)
            return self._packs.background_decoder.run_task(
                _detect_missed_faces, data, pack, recipe, source, stored_faces, block_check
            )
        except (InvalidInputError, NotFoundError, TooLargeError):
            return "unreadable"


def _detect_missed_faces(
    data: bytes,
    pack: Pack,
    recipe: Recipe,
    source: PhotoSource,
    stored_faces: Sequence[StoredFace],
    has_blocked_face: BlockCheck,
) -> list[MissedFace] | SkipReason:
    photo = open_photo(data)
    if (photo.width, photo.height) != (source.width, source.height):
        return "unreadable"  # The stored boxes refer to another rendering of the file.
    faces = [face for face in pack.detect_faces(photo) if is_new_face(face, stored_faces)]
    # Skip the whole photo, because a neighbour's thumbnail could show the person.
    if faces and has_blocked_face(photo, faces):
        return "blocked_person"
    return [
        MissedFace(face, features, photo.render_thumbnail(face))
        for face, features in zip(faces, recipe.compute_features(photo, faces), strict=True)
    ]


def is_new_face(face: Face, stored_faces: Sequence[StoredFace]) -> bool:
    boxes = (
        Box(stored.x or 0, stored.y or 0, stored.width or 0, stored.height or 0)
        for stored in stored_faces
    )
    return all(
        face.box.compute_intersection_area(box) <= _MAX_BOX_OVERLAP * min(face.box.area, box.area)
        for box in boxes
    )
