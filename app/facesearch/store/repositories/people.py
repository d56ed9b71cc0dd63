"""The queries that list, summarize and merge people, without reading features or weights."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import sqlalchemy as sa

from facesearch.store.db.columns import build_in_clause, get_record_columns
from facesearch.store.db.database import Connection
from facesearch.store.repositories.classifiers import StoredClassifier
from facesearch.store.repositories.examples import Example
from facesearch.store.schema import classifiers, examples, faces, group_members, mined_faces

SortField = Literal["created_at", "name", "photo_count"]

# Ids increase with creation time.
SORT_COLUMNS = {"created_at": "id", "name": "name_key", "photo_count": "photo_count"}
_NO_FEATURES = np.empty(0, np.float32)


class PersonFilter(NamedTuple):
    name_key: str | None = None
    name_key_part: str | None = None
    external_id: str | None = None


class PersonOrder(NamedTuple):
    field: SortField
    is_descending: bool
    after: tuple[int | str, int] | None  # the sort value and id of the previous page's last row


def list_people(
    connection: Connection,
    collection_id: int,
    person_filter: PersonFilter,
    order: PersonOrder,
    limit: int,
) -> list[StoredClassifier]:
    """Return a page of people. Equal sort values are in ascending id order."""
    column = classifiers.c[SORT_COLUMNS[order.field]]
    statement = (
        sa.select(*get_record_columns(classifiers, StoredClassifier))
        .where(_build_filter_clause(collection_id, person_filter))
        .order_by(column.desc() if order.is_descending else column, classifiers.c.id)
    )
    if order.after is not None:
        value, last_id = order.after
        is_later = column < value if order.is_descending else column > value
        statement = statement.where(is_later | (column == value) & (classifiers.c.id > last_id))
    return [StoredClassifier._make(row) for row in connection.execute(statement.limit(limit))]


def count_people(connection: Connection, collection_id: int, person_filter: PersonFilter) -> int:
    statement = sa.select(sa.func.count()).where(_build_filter_clause(collection_id, person_filter))
    return connection.execute(statement).scalar_one()


def count_examples(connection: Connection, ids: Iterable[int]) -> dict[tuple[int, bool], int]:
    """Return the number of examples by classifier id and `positive`, omitting zeros."""
    key = examples.c["classifier_id", "positive"]
    statement = sa.select(*key, sa.func.count()).where(build_in_clause(key[0], ids)).group_by(*key)
    return {(row.classifier_id, row.positive): row[-1] for row in connection.execute(statement)}


def list_example_records(
    connection: Connection, ids: Iterable[int], after_id: int = 0, limit: int | None = None
) -> dict[int, list[Example]]:
    """Return the examples of the classifiers `ids`, with empty features. `limit` is the total."""
    results: dict[int, list[Example]] = {classifier_id: [] for classifier_id in ids}
    statement = (
        sa.select(*examples.c["classifier_id", "positive", "face_id", "crop_key", "id"])
        .add_columns(faces.c.thumbnail_key.is_not(None))
        .outerjoin_from(examples, faces)
        .where(examples.c.id > after_id)
        .order_by(examples.c.id)
    )
    # An equality lets SQLite read one classifier's examples in id order and stop at `limit`.
    if len(results) == 1:
        statement = statement.where(examples.c.classifier_id == next(iter(results)))
    else:
        statement = statement.where(build_in_clause(examples.c.classifier_id, results))
    for classifier_id, positive, *values in connection.execute(statement.limit(limit)):
        results[classifier_id].append(Example(positive, _NO_FEATURES, *values))
    return results


def list_mined_face_ids(
    connection: Connection, ids: Iterable[int], generation_id: int
) -> dict[int, list[int]]:
    results: dict[int, list[int]] = {classifier_id: [] for classifier_id in ids}
    statement = mined_faces.select().where(build_in_clause(mined_faces.c.classifier_id, results))
    for row in connection.execute(statement.where(mined_faces.c.generation_id == generation_id)):
        results[row.classifier_id].append(row.face_id)
    return results


def move_examples(connection: Connection, source_id: int, target_id: int) -> None:
    """Give `target_id` the examples and groups of `source_id`.

    Of two examples of one face, a positive is kept over a negative, and then the target's.
    """
    other = examples.alias()
    is_superseded = sa.exists().where(other.c.face_id == examples.c.face_id)
    connection.execute(
        examples.delete().where(
            examples.c.classifier_id == target_id,
            ~examples.c.positive,
            is_superseded.where(other.c.classifier_id + 0 == source_id, other.c.positive),
        )
    )
    connection.execute(
        examples.delete().where(
            examples.c.classifier_id == source_id,
            # `+ 0` makes SQLite use the index on `face_id`, which is the selective one.
            is_superseded.where(other.c.classifier_id + 0 == target_id),
        )
    )
    for table in (examples, group_members):
        statement = table.update().filter_by(classifier_id=source_id)
        connection.execute(statement.values(classifier_id=target_id))


def _build_filter_clause(collection_id: int, person_filter: PersonFilter) -> sa.ColumnElement[bool]:
    clause = classifiers.c.collection_id == collection_id
    if person_filter.name_key is not None:
        clause &= classifiers.c.name_key == person_filter.name_key
    if person_filter.name_key_part is not None:
        clause &= classifiers.c.name_key.contains(person_filter.name_key_part, autoescape=True)
    if person_filter.external_id is not None:
        clause &= classifiers.c.external_id == person_filter.external_id
    return clause
