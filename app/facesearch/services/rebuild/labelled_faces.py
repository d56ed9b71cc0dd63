"""Samples a collection's labelled faces, for fitting a pool or a recipe."""

from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Ids
from facesearch.core.labels import sample_labelled_rows
from facesearch.store.db.database import Database
from facesearch.store.repositories import faces


class LabelledFaces(NamedTuple):
    face_ids: Ids  # (faces,), ascending
    label_indices: Ids  # (faces,), each face's index into `labels`
    labels: list[str]


def sample_labelled_faces(database: Database, collection_id: int, max_faces: int) -> LabelledFaces:
    with database.connect() as connection:
        labels_by_face = faces.get_labels(connection, collection_id)
    labels = sorted(set(labels_by_face.values()))
    index_by_label = {label: index for index, label in enumerate(labels)}
    face_ids = np.array(sorted(labels_by_face), np.int64)
    label_indices = np.array(
        [index_by_label[labels_by_face[face_id]] for face_id in face_ids.tolist()], np.int64
    )
    rows = sample_labelled_rows(label_indices, max_faces)
    return LabelledFaces(face_ids[rows], label_indices[rows], labels)
