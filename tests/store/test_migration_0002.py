"""Migration 0002, applied to rows in format 0001."""

from datetime import datetime

import pytest
import sqlalchemy as sa

from facesearch.services.admin.storage import connect_database
from facesearch.store import schema
from facesearch.store.db.migrate import upgrade_schema
from facesearch.store.repositories import keys
from facesearch.store.repositories.consistency import find_lagging_counters

DAY_1, DAY_2, DAY_3 = (datetime(2026, 1, day) for day in (1, 2, 3))
PLACEHOLDER_BY_TYPE = {int: 1, float: 1.0, bool: False, str: "", bytes: b"", datetime: DAY_1}


@pytest.fixture
def connection(empty_settings):
    """Yield a transaction on a database in format 0001."""
    with connect_database(empty_settings) as database, database.begin_migration() as connection:
        upgrade_schema(connection, "0001")
        yield connection


def reflect_table(connection, name):
    return sa.Table(name, sa.MetaData(), autoload_with=connection, resolve_fks=False)


def insert_row(connection, table_name, **values):
    """Insert `values`, with placeholders in the other required columns. Ids default to 1."""
    table = reflect_table(connection, table_name)
    placeholders = {
        column.name: PLACEHOLDER_BY_TYPE.get(column.type.python_type, {})
        for column in table.c
        if not column.nullable
    }
    connection.execute(table.insert().values(placeholders | values))


def read_columns(connection, table_name, *column_names):
    columns = reflect_table(connection, table_name).c[column_names]
    return connection.execute(sa.select(*columns).order_by(*columns)).all()


def test_renamed_columns_keep_their_values(connection):
    for table_name in ("collections", "encodings", "generations", "classifiers"):
        insert_row(connection, table_name)
    insert_row(connection, "fits", judge=b"match", ranker=b"ranking")
    insert_row(connection, "jobs", deaths=7, heard_at=DAY_2)
    insert_row(connection, "job_blobs", place=0, key="first")
    insert_row(connection, "job_blobs", place=1, key="second")

    upgrade_schema(connection)

    weights = read_columns(connection, "fits", "match_classifier", "ranking_classifier")
    assert weights == [(b"match", b"ranking")]
    assert read_columns(connection, "jobs", "crash_count", "heartbeat_at") == [(7, DAY_2)]
    parts = read_columns(connection, "job_blobs", "part_index", "key")
    assert parts == [(0, "first"), (1, "second")]
    connection.execute(schema.collections.delete())
    assert not read_columns(connection, "job_blobs", "key"), "deletes must still cascade"
    assert not read_columns(connection, "fits", "classifier_id"), "deletes must still cascade"


def test_pending_blobs_keeps_the_rows_of_the_old_table(connection):
    insert_row(connection, "doomed_blobs", key="deleted")
    insert_row(connection, "doomed_blobs", key="uncommitted", written_at=DAY_2)

    upgrade_schema(connection)

    rows = read_columns(connection, "pending_blobs", "key", "written_at")
    assert rows == [("deleted", None), ("uncommitted", DAY_2)]
    inspector = sa.inspect(connection)
    assert inspector.get_pk_constraint("pending_blobs")["name"] == "pk_pending_blobs"
    assert not inspector.has_table("doomed_blobs")


def test_keys_lose_the_collections_deleted_since_their_creation(connection):
    grants = [(DAY_1, ["gala"]), (DAY_1, ["gala", "future"]), (DAY_3, ["gala"]), (DAY_1, None)]
    for key_id, (created_at, names) in enumerate(grants, 1):
        values = {"sha256": str(key_id), "collections": names, "created_at": created_at}
        insert_row(connection, "keys", id=key_id, **values)
    insert_row(connection, "audit", id=1, at=DAY_2, action="delete_collection", collection="gala")
    insert_row(connection, "audit", id=2, at=DAY_2, action="search", collection="future")

    upgrade_schema(connection)

    migrated_grants = [key.collections for key in keys.list_keys(connection, 0, None)]
    assert migrated_grants == [[], ["future"], ["gala"], None]


def test_only_originals_in_the_audit_log_are_marked_as_erased(connection):
    insert_row(connection, "collections")
    for image_id in (1, 2):
        insert_row(connection, "images", id=image_id, sha256=str(image_id))
    insert_row(connection, "audit", action="erase", details={"original_image_ids": [2]})

    upgrade_schema(connection)

    assert read_columns(connection, "images", "id", "original_erased") == [(1, False), (2, True)]


def test_stored_text_is_normalized(connection):
    insert_row(connection, "collections")
    metadata = {"lieu\u00a0dit": ["Cafe\u0301"]}
    values = {"filename": "cafe\u0301.jpg", "external_id": "\u200b", "metadata": metadata}
    insert_row(connection, "images", **values)
    insert_row(connection, "image_values", name="lieu\u00a0dit", text="Cafe\u0301")
    insert_row(connection, "faces", image_id=1, label="Zoe\u0308\u00a0Li", external_id="a\u202fb")

    upgrade_schema(connection)

    columns = schema.images.c["filename", "external_id", "metadata"]
    image = connection.execute(sa.select(*columns)).one()
    assert image == ("caf\u00e9.jpg", "\u200b", {"lieu dit": ["Caf\u00e9"]})
    assert read_columns(connection, "image_values", "name", "text") == [("lieu dit", "Caf\u00e9")]
    assert read_columns(connection, "faces", "label", "external_id") == [("Zo\u00eb Li", "a b")]


def insert_people(connection, labels, people):
    """Insert faces from id 1, and classifiers as (name, joint, signed face ids), with weights."""
    for table_name in ("collections", "encodings", "generations"):
        insert_row(connection, table_name)
    for face_id, label in enumerate(labels, 1):
        insert_row(connection, "faces", id=face_id, label=label)
    example_id = 0
    for classifier_id, (name, joint, face_ids) in enumerate(people, 1):
        insert_row(connection, "classifiers", id=classifier_id, name=name, joint=joint)
        insert_row(connection, "fits", classifier_id=classifier_id)
        for face_id in face_ids:
            example_id += 1
            values = {"face_id": abs(face_id), "positive": face_id > 0}
            insert_row(connection, "examples", id=example_id, classifier_id=classifier_id, **values)
    connection.exec_driver_sql("UPDATE counters SET last_id = 100")


def read_people(connection):
    """Return each classifier's signed face ids by name, in id order, and the labels."""
    assert not find_lagging_counters(connection)
    examples = read_columns(connection, "examples", "face_id", "classifier_id", "positive")
    people = {}
    for row_id, name, photo_count in read_columns(
        connection, "classifiers", "id", "name", "photo_count"
    ):
        people[name] = [
            face_id if positive else -face_id
            for face_id, classifier_id, positive in examples
            if classifier_id == row_id
        ]
        assert photo_count == sum(face_id > 0 for face_id in people[name])
    return people, [label for _, label in read_columns(connection, "faces", "id", "label")]


def test_labels_become_people_or_join_the_classifier_of_that_name(connection):
    labels = ["ann", "Ann", "Ann", "bob", "Bob", "Bob", None]
    insert_people(connection, labels, [("Ann", False, [2, -3]), ("first", False, [5, 7])])

    upgrade_schema(connection)

    people, labels = read_people(connection)
    assert people == {"Ann": [1, 2, -3], "first": [5, 7], "Bob": [4, 5, 6]}
    assert labels == ["Ann", "Ann", "Ann", "Bob", "Bob", "Bob", None]
    assert read_columns(connection, "fits", "classifier_id") == [(2,)]


def test_classifiers_that_share_a_name_stay_apart(connection):
    old_people = [("Ann", True, [1, 2, 3, 4]), ("Ann", False, [1]), ("ANN", False, [2, 3])]
    insert_people(connection, ["Ann"] * 4 + ["ann (2)"], old_people)

    upgrade_schema(connection)

    people, labels = read_people(connection)
    assert list(people.items()) == [
        ("ANN (4)", [1, 2, 3, 4]),
        ("ANN (3)", [1]),
        ("ANN", [2, 3, 4]),
        ("ann (2)", [5]),
    ]
    assert labels == ["ANN (3)", "ANN", "ANN", "ANN", "ann (2)"]


def test_every_photo_that_may_have_lost_a_face_is_marked(connection):
    insert_row(connection, "collections")
    # Faces 3 (the last of photo 2) and 6 (the first of photo 4) were deleted.
    face_ids_by_image = {1: [1], 2: [2], 3: [4, 5], 4: [7], 5: [8]}
    for image_id, face_ids in face_ids_by_image.items():
        values = {"sha256": str(image_id), "main_face_deleted": image_id == 4}
        insert_row(connection, "images", id=image_id, **values)
        for face_id in face_ids:
            insert_row(connection, "faces", id=face_id, image_id=image_id)
    for face_id in (3, 6):
        details = {"face_ids": [face_id]}
        insert_row(connection, "audit", id=face_id, action="delete_face", details=details)

    upgrade_schema(connection)

    rows = read_columns(connection, "images", "id", "has_deleted_faces")
    assert [image_id for image_id, is_marked in rows if is_marked] == [2, 4]
