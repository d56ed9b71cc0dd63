"""Selects one face per example photo, so that all selected faces show the same person."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.services.search.ranking import compute_similarity


class PhotoFaces(NamedTuple):
    features: Floats  # (face_count, dimension), with at least one face
    main_index: int | None  # the clear main face, if the photo has one


class AmbiguousPhotoError(Exception):
    def __init__(self, photo_index: int) -> None:
        self.photo_index = photo_index


def select_example_faces(
    photos: Sequence[PhotoFaces], known_features: Sequence[Floats], threshold: float
) -> list[int]:
    """Return a face index for each photo. `known_features` are confirmed faces of the person."""
    selected = {index: 0 for index, photo in enumerate(photos) if len(photo.features) == 1}
    if len(selected) == len(photos):
        return [0] * len(photos)
    if selected or known_features:
        return _complete_selection(photos, selected, known_features, threshold)

    seeds = _find_seed_faces(photos, threshold)
    face_indices = _complete_selection(photos, dict(seeds[:1]), [], threshold)
    for photo_index, face_index in seeds:
        if face_indices[photo_index] != face_index:  # A second identity has equal support.
            raise AmbiguousPhotoError(photo_index)
    return face_indices


def _complete_selection(
    photos: Sequence[PhotoFaces],
    selected: dict[int, int],
    known_features: Sequence[Floats],
    threshold: float,
) -> list[int]:
    """Resolve the other photos by their most similar face, in order of decreasing similarity."""
    selected = dict(selected)
    references = np.stack(
        [*known_features, *(photos[photo].features[face] for photo, face in selected.items())]
    )
    scores = {
        index: _compute_max_similarity(photo.features, references)
        for index, photo in enumerate(photos)
        if index not in selected
    }
    while scores:
        photo_index = max(scores, key=lambda index: scores[index].max())
        photo, face_scores = photos[photo_index], scores.pop(photo_index)
        face_index = int(face_scores.argmax())
        # Below the threshold, prominence and similarity must indicate the same face.
        if face_scores[face_index] < threshold and face_index != photo.main_index:
            raise AmbiguousPhotoError(photo_index)
        selected[photo_index] = face_index
        for index in scores:
            new_scores = compute_similarity(photos[index].features, photo.features[face_index])
            scores[index] = np.maximum(scores[index], new_scores)
    return [selected[index] for index in range(len(photos))]


def _find_seed_faces(photos: Sequence[PhotoFaces], threshold: float) -> list[tuple[int, int]]:
    """Return (photo index, face index) of the faces that match in the most other photos."""
    match_counts = {
        (photo_index, face_index): sum(
            bool(compute_similarity(other.features, features).max() >= threshold)
            for other in photos
            if other is not photo
        )
        for photo_index, photo in enumerate(photos)
        for face_index, features in enumerate(photo.features)
    }
    max_count = max(match_counts.values())
    seeds = [face for face, count in match_counts.items() if count == max_count]
    main_faces = [face for face in match_counts if face[1] == photos[face[0]].main_index]
    if main_seeds := [face for face in main_faces if face in seeds]:
        return main_seeds
    # A face that is never the main face may be a recurring bystander.
    has_other_subject = len(main_faces) == len(photos) or any(map(match_counts.get, main_faces))
    if has_other_subject or max_count < len(photos) - 1:
        raise AmbiguousPhotoError(seeds[0][0])
    return seeds


def _compute_max_similarity(features: Floats, references: Floats) -> Floats:
    return np.array([compute_similarity(references, row).max() for row in features])
