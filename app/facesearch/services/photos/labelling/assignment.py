"""Assigns a photo's names to its faces by position and by count, without recognition."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.formats.metadata.regions import to_upright_box
from facesearch.formats.names import compute_name_key
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.images import StoredImage
from facesearch.vision.face import Box, Face
from facesearch.vision.main_face import compute_iou, select_face_in_box, select_main_face

# Admits a region around the head and shoulders, and no face in the background of a large region.
_MIN_REGION_IOU = 0.1


class UnassignedName(NamedTuple):
    """A name that only recognition can assign."""

    name: str
    is_label: bool  # False for a name in the photo's metadata
    fallback_face_id: int | None  # the clear main face, to use while the person is unknown


class Assignment(NamedTuple):
    name_by_face: dict[int, str]
    unassigned_names: list[UnassignedName]


def assign_names(
    image: StoredImage,
    faces: Sequence[StoredFace],
    label: str | None,
    metadata: PhotoMetadata,
    provisional_face_ids: Collection[int],
) -> Assignment:
    """Assign `label` and the names in `metadata`. Only a provisional label is ever replaced."""
    stored_names = {
        face.id: face.label for face in faces if face.label and face.id not in provisional_face_ids
    }
    name_by_face: dict[int, str] = {}
    is_single_face = len(faces) == 1 and not image.main_face_deleted
    if label and is_single_face and not stored_names:
        name_by_face[faces[0].id] = label
    for face_id, name in _match_regions(image, faces, metadata).items():
        if face_id not in stored_names:
            name_by_face.setdefault(face_id, name)

    assigned_names = stored_names | name_by_face
    free_ids = [face.id for face in faces if face.id not in assigned_names]
    if not free_ids:
        return Assignment(name_by_face, [])
    # A region gives its person's position, so its name goes to no other face.
    placed_names = (*assigned_names.values(), *(region.name for region in metadata.regions))
    placed_keys = set(map(compute_name_key, placed_names))
    people_by_key = {compute_name_key(name): name for name in metadata.people}
    unassigned_names = []
    if label and compute_name_key(label) not in placed_keys:
        main_face_id = select_clear_main_face(image, faces)
        fallback_face_id = main_face_id if main_face_id in free_ids else None
        unassigned_names.append(UnassignedName(label, True, fallback_face_id))
        placed_keys.add(compute_name_key(label))
    people = [name for key, name in people_by_key.items() if key not in placed_keys]
    is_unambiguous = len(people) == len(free_ids) == 1 and len(people_by_key) <= len(faces)
    if is_unambiguous and not (unassigned_names or image.main_face_deleted):
        name_by_face[free_ids[0]] = people[0]
    else:
        unassigned_names += [UnassignedName(name, False, None) for name in people]
    return Assignment(name_by_face, unassigned_names)


def list_unapplied_fields(
    faces: Sequence[StoredFace], label: str | None, metadata: PhotoMetadata
) -> list[str]:
    """Return "label" and "names" if `label` or a name in `metadata` is on none of `faces`."""
    keys = {compute_name_key(face.label) for face in faces if face.label}
    names_by_field = {"label": [label] if label else [], "names": metadata.names}
    return [
        field
        for field, names in names_by_field.items()
        if not keys.issuperset(map(compute_name_key, names))
    ]


def _match_regions(
    image: StoredImage, faces: Sequence[StoredFace], metadata: PhotoMetadata
) -> dict[int, str]:
    """Return the name of the region that best overlaps each face, by face id."""
    id_by_face = _index_faces(faces) if metadata.regions else {}
    matches = []
    for region in metadata.regions:
        box = to_upright_box(region, metadata.orientation, image.width, image.height)
        face = box and select_face_in_box(list(id_by_face), box)
        if box and face and (iou := compute_iou(face.box, box)) >= _MIN_REGION_IOU:
            matches.append((iou, id_by_face[face], region.name))
    return {face_id: name for _, face_id, name in sorted(matches)}


def select_clear_main_face(image: StoredImage, faces: Sequence[StoredFace]) -> int | None:
    id_by_face = _index_faces(faces)
    face = None if image.main_face_deleted else select_main_face(list(id_by_face), image)
    return id_by_face[face] if face else None


def _index_faces(faces: Sequence[StoredFace]) -> dict[Face, int]:
    """Return each face's id by its detection. The selection rules read only the box."""
    boxes = (Box(face.x or 0, face.y or 0, face.width or 1, face.height or 1) for face in faces)
    no_landmarks = np.empty((0, 2), np.float32)
    return {Face(box, 1, no_landmarks): face.id for box, face in zip(boxes, faces, strict=True)}
