"""Queries on classifiers and their trained weights."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from more_itertools import chunked

from facesearch.core.mining import TrainingResult
from facesearch.core.pool import Classifier, Pool
from facesearch.store import schema
from facesearch.store.blobs.blob_gc import schedule_blob_deletion
from facesearch.store.db.bulk import insert_columns
from facesearch.store.db.columns import build_in_clause, get_record_columns, get_utc_now
from facesearch.store.db.database import Connection, allocate_ids, insert_rows, insert_with_new_ids
from facesearch.store.db.prepared import PreparedQuery
from facesearch.store.repositories.generations import Generation
from facesearch.store.schema import classifiers, examples, faces, fits, mined_faces

_KEYS_PER_QUERY = 5000


class StoredClassifier(NamedTuple):
    id: int
    collection_id: int
    name: str
    name_key: str
    external_id: str | None
    mine: bool
    from_label: bool
    photo_count: int
    revision: int
    version: int
    created_at: datetime


_SELECT_CLASSIFIERS = sa.select(*get_record_columns(classifiers, StoredClassifier)).order_by(
    classifiers.c.id
)
_SELECT_BY_NAME_KEY = PreparedQuery(
    _SELECT_CLASSIFIERS.filter_by(
        collection_id=sa.bindparam("collection_id"), name_key=sa.bindparam("name_key")
    )
)


def make_unsaved_classifier(
    collection_id: int, name: str, name_key: str, mine: bool, external_id: str | None = None
) -> StoredClassifier:
    return StoredClassifier(
        0, collection_id, name, name_key, external_id, mine, False, 0, 0, 0, get_utc_now()
    )


def insert_classifier(connection: Connection, classifier: StoredClassifier) -> StoredClassifier:
    version = _increment_classifiers_version(connection, classifier.collection_id)
    classifier = classifier._replace(version=version)
    (new_id,) = insert_with_new_ids(connection, classifiers, [classifier._asdict()])
    return classifier._replace(id=new_id)


def insert_label_classifiers(
    connection: Connection,
    collection_id: int,
    names: Sequence[str],
    name_keys: Sequence[str],
    photo_counts: Sequence[int],
) -> range:
    """Insert one classifier without weights for each of `names`, and return their ids."""
    ids = allocate_ids(connection, classifiers, len(names))  # Also an empty call takes the lock.
    if ids:
        insert_columns(
            connection,
            classifiers,
            {"id": ids, "name": names, "name_key": name_keys, "photo_count": photo_counts},
            collection_id=collection_id,
            mine=True,
            from_label=True,
            revision=0,
            version=_increment_classifiers_version(connection, collection_id),
            created_at=get_utc_now(),
        )
    return ids


def find_classifier_by_key(
    connection: Connection, collection_id: int, name_key: str
) -> StoredClassifier | None:
    rows = _SELECT_BY_NAME_KEY.fetch_rows(
        connection, collection_id=collection_id, name_key=name_key
    )
    return StoredClassifier._make(rows[0]) if rows else None


def list_names_by_key(
    connection: Connection, collection_id: int, name_keys: Iterable[str]
) -> list[tuple[str, str, int]]:
    """Return the name key, name and id of each classifier that has one of `name_keys`."""
    statement = sa.select(*classifiers.c["name_key", "name", "id"]).where(
        classifiers.c.collection_id == collection_id,
        classifiers.c.name_key.in_(sa.bindparam("keys", expanding=True)),
    )
    return [
        (name_key, name, row_id)
        for batch in chunked(name_keys, _KEYS_PER_QUERY)
        for name_key, name, row_id in connection.execute(statement, {"keys": batch})
    ]


def get_classifiers(connection: Connection, ids: Iterable[int]) -> list[StoredClassifier]:
    rows = connection.execute(_SELECT_CLASSIFIERS.where(build_in_clause(classifiers.c.id, ids)))
    return [StoredClassifier._make(row) for row in rows]


def find_classifier(connection: Connection, classifier_id: int) -> StoredClassifier | None:
    row = connection.execute(_SELECT_CLASSIFIERS.filter_by(id=classifier_id)).first()
    return StoredClassifier._make(row) if row else None


def list_classifiers(
    connection: Connection, collection_id: int, after: int = 0, limit: int | None = None
) -> list[StoredClassifier]:
    statement = _SELECT_CLASSIFIERS.filter_by(collection_id=collection_id)
    rows = connection.execute(statement.where(classifiers.c.id > after).limit(limit))
    return [StoredClassifier._make(row) for row in rows]


def list_changed_classifiers(
    connection: Connection, collection_id: int, since_version: int
) -> list[StoredClassifier]:
    """Return the classifiers created or changed after `classifiers_version` was `since_version`."""
    statement = _SELECT_CLASSIFIERS.filter_by(collection_id=collection_id).order_by(None)
    rows = connection.execute(statement.where(classifiers.c.version > since_version))
    return sorted(map(StoredClassifier._make, rows))


def list_fitted_classifiers(connection: Connection, collection_id: int) -> list[StoredClassifier]:
    """Return the classifiers that have weights for any generation."""
    statement = _SELECT_CLASSIFIERS.filter_by(collection_id=collection_id)
    is_fitted = sa.exists().where(fits.c.classifier_id == classifiers.c.id)
    return [StoredClassifier._make(row) for row in connection.execute(statement.where(is_fitted))]


def list_classifier_ids(connection: Connection, collection_id: int) -> list[int]:
    statement = sa.select(classifiers.c.id).filter_by(collection_id=collection_id)
    return list(connection.scalars(statement.order_by(classifiers.c.id)))


def count_classifiers(connection: Connection, collection_id: int) -> int:
    statement = sa.select(sa.func.count()).where(classifiers.c.collection_id == collection_id)
    return connection.execute(statement).scalar_one()


def update_classifier(
    connection: Connection, classifier: StoredClassifier, **values: str | bool | None
) -> None:
    version = _increment_classifiers_version(connection, classifier.collection_id)
    statement = classifiers.update().filter_by(id=classifier.id)
    connection.execute(statement.values(version=version, **values))


def recount_photos(connection: Connection, ids: Collection[int]) -> None:
    """Set `photo_count` from the confirmed faces. A face without a photo counts as one photo."""
    if not ids:
        return
    photo_id = sa.func.coalesce(faces.c.image_id, -faces.c.id)
    photo_count = (
        sa.select(sa.func.count(photo_id.distinct()))
        .join_from(examples, faces)
        .where(examples.c.classifier_id == classifiers.c.id, examples.c.positive)
    )
    statement = classifiers.update().where(build_in_clause(classifiers.c.id, ids))
    connection.execute(statement.values(photo_count=photo_count.scalar_subquery()))


def increment_photo_counts(connection: Connection, increment_by_id: Mapping[int, int]) -> None:
    ids_by_increment = defaultdict(list)
    for classifier_id, increment in increment_by_id.items():
        ids_by_increment[increment].append(classifier_id)
    for increment, ids in ids_by_increment.items():
        statement = classifiers.update().where(build_in_clause(classifiers.c.id, ids))
        connection.execute(statement.values(photo_count=classifiers.c.photo_count + increment))


def delete_empty_label_classifiers(
    connection: Connection, collection_id: int, ids: Collection[int]
) -> None:
    """Delete those of `ids` that a label enrolled, and that have no example or `external_id`."""
    if not ids:
        return
    statement = sa.select(classifiers.c.id).where(
        build_in_clause(classifiers.c.id, ids),
        classifiers.c.from_label,
        classifiers.c.external_id.is_(None),
        ~sa.exists().where(examples.c.classifier_id == classifiers.c.id),
    )
    if empty_ids := list(connection.scalars(statement)):
        delete_classifiers(connection, collection_id, empty_ids)


def delete_classifiers(connection: Connection, collection_id: int, ids: list[int]) -> None:
    _increment_classifiers_version(connection, collection_id)
    schedule_blob_deletion(
        connection, examples.c.crop_key, build_in_clause(examples.c.classifier_id, ids)
    )
    connection.execute(classifiers.delete().where(build_in_clause(classifiers.c.id, ids)))


def list_classifier_ids_using_faces(connection: Connection, face_ids: list[int]) -> list[int]:
    """Return the ids of the classifiers that have an example or a mined face in `face_ids`."""
    selects = [
        sa.select(table.c.classifier_id).where(build_in_clause(table.c.face_id, face_ids))
        for table in (examples, mined_faces)
    ]
    return list(connection.scalars(sa.union(*selects)))


def invalidate_weights(connection: Connection, collection_id: int, ids: list[int]) -> set[int]:
    """Record that the examples of `ids` changed, and return the ids that lost their weights."""
    if not ids:
        return set()
    version = _increment_classifiers_version(connection, collection_id)
    update = classifiers.update().values(revision=classifiers.c.revision + 1, version=version)
    connection.execute(update.where(build_in_clause(classifiers.c.id, ids)))
    connection.execute(
        mined_faces.delete().where(build_in_clause(mined_faces.c.classifier_id, ids))
    )
    delete = fits.delete().where(build_in_clause(fits.c.classifier_id, ids))
    return set(connection.scalars(delete.returning(fits.c.classifier_id)))


def save_weights(
    connection: Connection, classifier_id: int, generation_id: int, trained: TrainingResult
) -> None:
    key = {"classifier_id": classifier_id, "generation_id": generation_id}
    row: dict[str, object] = {**key, "match_classifier": _to_bytes(trained.match_classifier)}
    if trained.ranking_classifier is not trained.match_classifier:
        row["ranking_classifier"] = _to_bytes(trained.ranking_classifier)
    insert_rows(connection, fits, [row])
    mined_rows = [key | {"face_id": face_id} for face_id in trained.mined_ids.tolist()]
    insert_rows(connection, mined_faces, mined_rows)


def load_weights(
    connection: Connection, ids: Iterable[int], generation: Generation
) -> dict[int, TrainingResult]:
    """Return weights by classifier id, omitting classifiers not trained for `generation`."""
    mined_ids: dict[int, list[int]] = {classifier_id: [] for classifier_id in ids}

    def select_rows(table: sa.Table) -> sa.Select[*tuple[object, ...]]:
        statement = table.select().where(build_in_clause(table.c.classifier_id, mined_ids))
        # `+ 0` stops SQLite from choosing the much less selective index on `generation_id`.
        return statement.where(table.c.generation_id + 0 == generation.id)

    weight_rows = connection.execute(select_rows(fits)).all()
    for row in connection.execute(select_rows(mined_faces)):
        mined_ids[row.classifier_id].append(row.face_id)
    results = {}
    for row in weight_rows:
        ranking_classifier = match_classifier = _from_bytes(generation.pool, row.match_classifier)
        if row.ranking_classifier:
            ranking_classifier = _from_bytes(generation.pool, row.ranking_classifier)
        results[row.classifier_id] = TrainingResult(
            ranking_classifier, match_classifier, np.array(mined_ids[row.classifier_id], np.int64)
        )
    return results


def _increment_classifiers_version(connection: Connection, collection_id: int) -> int:
    """Tell every server that a classifier of the collection changed. Return the new version."""
    column = schema.collections.c.classifiers_version
    statement = schema.collections.update().filter_by(id=collection_id).values({column: column + 1})
    version: int = connection.execute(statement.returning(column)).scalar_one()
    return version


def _to_bytes(classifier: Classifier) -> bytes:
    return np.append(classifier.weights, classifier.bias).astype("<f8").tobytes()


def _from_bytes(pool: Pool, data: bytes) -> Classifier:
    values = np.frombuffer(data, "<f8")
    return Classifier(pool, values[:-1], float(values[-1]))
