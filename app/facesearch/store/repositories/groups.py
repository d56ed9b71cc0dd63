"""Queries on the clusters of unlabelled faces from the latest grouping job."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from facesearch.store.db.columns import build_in_clause
from facesearch.store.db.database import Connection, allocate_ids, insert_rows
from facesearch.store.schema import classifiers, faces, group_members


class NewGroup(NamedTuple):
    face_ids: list[int]
    classifier_id: int | None  # the known person whom the group matches


class Group(NamedTuple):
    id: int
    face_ids: list[int]
    classifier_id: int | None
    name: str | None  # of the classifier


def replace_groups(connection: Connection, collection_id: int, groups: Sequence[NewGroup]) -> None:
    """Store `groups` in order, omitting the faces that no longer exist."""
    connection.execute(group_members.delete().filter_by(collection_id=collection_id))
    statement = sa.select(faces.c.id).filter_by(collection_id=collection_id)
    existing_ids = set(connection.scalars(statement))
    ids = allocate_ids(connection, group_members, len(groups))
    rows = [
        {
            "face_id": face_id,
            "collection_id": collection_id,
            "group_id": group_id,
            "classifier_id": group.classifier_id,
        }
        for group_id, group in zip(ids, groups, strict=True)
        for face_id in group.face_ids
        if face_id in existing_ids
    ]
    insert_rows(connection, group_members, rows)


def list_groups(
    connection: Connection, collection_id: int, is_known: bool, after: int, limit: int
) -> list[Group]:
    """Return the groups of known or of unknown people, without the faces labelled since."""
    columns = group_members.c
    members = (
        sa.select(columns.group_id, classifiers.c.id, classifiers.c.name)
        .join_from(group_members, faces)
        .outerjoin(classifiers, classifiers.c.id == columns.classifier_id)
        .where(columns.collection_id == collection_id, faces.c.label.is_(None))
    )
    page = members.where(
        columns.group_id > after,
        classifiers.c.id.is_not(None) if is_known else classifiers.c.id.is_(None),
    )
    rows = connection.execute(page.distinct().order_by(columns.group_id).limit(limit))
    groups = {row.group_id: Group(row.group_id, [], row.id, row.name) for row in rows}
    statement = members.add_columns(columns.face_id).where(
        build_in_clause(columns.group_id, groups)
    )
    for row in connection.execute(statement.order_by(columns.group_id, columns.face_id)):
        groups[row.group_id].face_ids.append(row.face_id)
    return list(groups.values())


def list_member_ids(connection: Connection, collection_id: int, group_id: int) -> list[int]:
    statement = sa.select(group_members.c.face_id).order_by(group_members.c.face_id)
    return list(
        connection.scalars(statement.filter_by(collection_id=collection_id, group_id=group_id))
    )


def delete_group(connection: Connection, collection_id: int, group_id: int) -> None:
    statement = group_members.delete().filter_by(collection_id=collection_id, group_id=group_id)
    connection.execute(statement)
