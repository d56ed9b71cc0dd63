"""Queries on the positive and negative training examples of classifiers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.core.arrays import Floats
from facesearch.store.blobs.blob_gc import claim_blobs, schedule_blob_deletion
from facesearch.store.db.columns import build_in_clause
from facesearch.store.db.database import Connection, insert_rows, insert_with_new_ids
from facesearch.store.repositories import features
from facesearch.store.repositories.generations import Generation
from facesearch.store.schema import example_features, examples, face_features, faces


class Example(NamedTuple):
    """A face of the collection, or a crop of an uploaded photo. `id` is 0 until it is inserted."""

    positive: bool
    features: Floats
    face_id: int | None = None
    crop_key: str | None = None
    id: int = 0
    has_thumbnail: bool = False  # False for a crop, and for a face that was added as a vector.


def insert_examples(
    connection: Connection, classifier_id: int, encoding_id: int, new_examples: Sequence[Example]
) -> None:
    """Insert `new_examples`, replacing the classifier's earlier examples of the same faces."""
    face_ids = [example.face_id for example in new_examples if example.face_id is not None]
    statement = examples.delete().filter_by(classifier_id=classifier_id)
    connection.execute(statement.where(build_in_clause(examples.c.face_id, face_ids)))
    rows = [
        {
            "classifier_id": classifier_id,
            "positive": example.positive,
            "face_id": example.face_id,
            "crop_key": example.crop_key,
        }
        for example in new_examples
    ]
    ids = insert_with_new_ids(connection, examples, rows)
    claim_blobs(connection, [example.crop_key for example in new_examples])
    crop_features = {
        example_id: example.features
        for example_id, example in zip(ids, new_examples, strict=True)
        if example.face_id is None
    }
    insert_features(connection, encoding_id, crop_features)


def insert_features(
    connection: Connection, encoding_id: int, features_by_id: dict[int, Floats]
) -> None:
    rows = [
        {"example_id": example_id, "encoding_id": encoding_id, "features": features.to_bytes(row)}
        for example_id, row in features_by_id.items()
    ]
    insert_rows(connection, example_features, rows)


def list_examples_by_classifier(
    connection: Connection, classifier_ids: Iterable[int], generation: Generation
) -> dict[int, list[Example]]:
    """Return each classifier's examples that have features in the encoding of `generation`."""
    results: dict[int, list[Example]] = {classifier_id: [] for classifier_id in classifier_ids}
    face_columns, crop_columns = face_features.c, example_features.c
    encoding_id = generation.encoding_id
    feature_bytes = sa.func.coalesce(face_columns.features, crop_columns.features)
    statement = (
        sa.select(*examples.c["classifier_id", "positive", "face_id", "crop_key", "id"])
        .add_columns(faces.c.thumbnail_key.is_not(None), feature_bytes)
        .outerjoin_from(examples, faces)
        .outerjoin(
            face_features,
            (face_columns.face_id == examples.c.face_id)
            & (face_columns.encoding_id == encoding_id),
        )
        .outerjoin(
            example_features,
            (crop_columns.example_id == examples.c.id) & (crop_columns.encoding_id == encoding_id),
        )
        .where(build_in_clause(examples.c.classifier_id, results), feature_bytes.is_not(None))
        .order_by(examples.c.id)
    )
    rows = connection.execute(statement).all()
    vectors = features.from_bytes([row[-1] for row in rows], generation.encoding.dimension)
    for row, vector in zip(rows, vectors, strict=True):
        classifier_id, positive, face_id, crop_key, example_id, has_thumbnail, _ = row
        example = Example(positive, vector, face_id, crop_key, example_id, has_thumbnail)
        results[classifier_id].append(example)
    return results


def find_classifier_id(connection: Connection, example_id: int) -> int | None:
    statement = sa.select(examples.c.classifier_id).filter_by(id=example_id)
    classifier_id: int | None = connection.scalar(statement)
    return classifier_id


def find_crop_key(connection: Connection, example_id: int) -> str | None:
    key: str | None = connection.scalar(sa.select(examples.c.crop_key).filter_by(id=example_id))
    return key


def delete_examples(connection: Connection, ids: Iterable[int]) -> list[int]:
    """Delete the examples `ids`, and return the ids of their classifiers."""
    condition = build_in_clause(examples.c.id, ids)
    schedule_blob_deletion(connection, examples.c.crop_key, condition)
    statement = examples.delete().where(condition).returning(examples.c.classifier_id)
    return list(set(connection.scalars(statement)))
