"""The format of release 0.2.0, with one function for each topic.

On SQLite, `batch_alter_table` recreates the table, which cascades deletes to its child tables.
Use `op.add_column` and `op.create_index`, which alter it in place.
"""

import itertools
from collections import defaultdict
from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

from facesearch.formats.names import compute_name_key
from facesearch.formats.text import normalize_json
from facesearch.store.repositories.filters import build_value_rows
from facesearch.store.search_text import build_search_text

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _add_key_expiration()
    _remove_deleted_collections_from_keys()
    _create_idempotency_records()
    _add_collection_expiration()
    _mark_erased_originals()
    _mark_images_with_deleted_faces()
    _create_erasure_tables()
    _rename_columns()
    _rename_pending_blobs_table()
    _create_source_files()
    _add_stored_previews()
    _add_face_quality()
    _add_photo_metadata()
    _normalize_text()
    _add_search_text()
    _create_match_tables()
    _log_updated_faces()
    _turn_labels_into_people()


def _remove_deleted_collections_from_keys() -> None:
    """Remove from each key the collections that the audit log shows deleted since its creation."""
    keys = sa.table(
        "keys", sa.column("id"), sa.column("collections", sa.JSON), sa.column("created_at")
    )
    audit = sa.table("audit", sa.column("at"), sa.column("action"), sa.column("collection"))
    connection = op.get_bind()
    last_deletions = (
        sa.select(audit.c.collection, sa.func.max(audit.c.at))
        .where(audit.c.action == "delete_collection")
        .group_by(audit.c.collection)
    )
    deleted_at = dict(connection.execute(last_deletions).all())
    for key_id, names, created_at in connection.execute(sa.select(keys)).all():
        lost = {
            name for name in names or () if name in deleted_at and deleted_at[name] >= created_at
        }
        if lost:
            remaining = [name for name in names if name not in lost]
            connection.execute(keys.update().filter_by(id=key_id).values(collections=remaining))


def _create_idempotency_records() -> None:
    op.create_table(
        "idempotency_records",
        sa.Column("collection_id", ID, autoincrement=False, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("file_sha256", sa.Text(), nullable=False),
        sa.Column("first_face_id", ID, nullable=False),
        sa.Column("face_count", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["collection_id"],
            ["collections.id"],
            name="fk_idempotency_records_collection_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("collection_id", "key", name="pk_idempotency_records"),
    )


def _add_face_quality() -> None:
    """Measuring needs the pack, so the service fills the column in the background."""
    op.add_column("faces", sa.Column("quality", sa.Float(), nullable=True))
    is_unmeasured = sa.text("quality IS NULL AND image_id IS NOT NULL")
    op.create_index(
        "ix_faces_unmeasured",
        "faces",
        ["id"],
        sqlite_where=is_unmeasured,
        postgresql_where=is_unmeasured,
    )


def _add_stored_previews() -> None:
    op.add_column(
        "collections",
        sa.Column("keep_previews", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("images", sa.Column("preview_key", sa.Text(), nullable=True))


def _add_key_expiration() -> None:
    op.add_column("keys", sa.Column("expires_at", sa.DateTime(), nullable=True))


def _add_collection_expiration() -> None:
    op.add_column("collections", sa.Column("expires_at", sa.DateTime(), nullable=True))
    op.add_column("installation", sa.Column("trusted_time", sa.DateTime(), nullable=True))
    op.add_column("installation", sa.Column("pending_time", sa.DateTime(), nullable=True))
    op.add_column("installation", sa.Column("pending_seconds", sa.Float(), nullable=True))


def _mark_erased_originals() -> None:
    """In format 0001, only the audit log distinguishes an erased original from one never kept."""
    op.add_column(
        "images",
        sa.Column("original_erased", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    audit = sa.table("audit", sa.column("action"), sa.column("details", sa.JSON()))
    images = sa.table("images", sa.column("id"), sa.column("original_erased", sa.Boolean()))
    connection = op.get_bind()
    erasures = connection.scalars(sa.select(audit.c.details).where(audit.c.action == "erase")).all()
    for details in erasures:
        for image_id in details.get("original_image_ids", ()):
            connection.execute(images.update().filter_by(id=image_id).values(original_erased=True))


def _mark_images_with_deleted_faces() -> None:
    """In format 0001, the audit log has the id of each deleted face, but not of its photo.

    A photo's faces have consecutive ids. So a deleted face was either in a photo that lost its
    first face, which is flagged, or in the photo of the nearest remaining face before it.
    """
    op.add_column(
        "images",
        sa.Column("has_deleted_faces", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    audit = sa.table("audit", sa.column("action"), sa.column("details", sa.JSON()))
    faces = sa.table("faces", sa.column("id"), sa.column("image_id"))
    flags = (sa.column(name, sa.Boolean()) for name in ("main_face_deleted", "has_deleted_faces"))
    images = sa.table("images", sa.column("id"), *flags)
    mark_images = images.update().values(has_deleted_faces=True)
    connection = op.get_bind()
    connection.execute(mark_images.where(images.c.main_face_deleted))
    lost_first_face = set(
        connection.scalars(sa.select(images.c.id).where(images.c.main_face_deleted))
    )
    # An erasure needs no flag, because `original_erased` is set on each photo that it changed.
    deletions = sa.select(audit.c.details).where(audit.c.action == "delete_face")
    for details in connection.scalars(deletions).all():
        for face_id in details.get("face_ids", ()):
            earlier_faces = sa.select(faces).where(faces.c.id < face_id).order_by(faces.c.id.desc())
            previous = connection.execute(earlier_faces.limit(1)).first()
            if previous is None or previous.image_id is None:
                continue
            next_image_id = connection.scalar(sa.select(faces.c.image_id).filter_by(id=face_id + 1))
            is_only_gap = previous.id == face_id - 1 and (next_image_id or 0) > previous.image_id
            if is_only_gap and previous.image_id + 1 in lost_first_face:
                continue  # No other id can have been the next photo's first face.
            connection.execute(mark_images.where(images.c.id == previous.image_id))


def _create_erasure_tables() -> None:
    def create_child_table(
        name: str, parent: str, primary_key: list[str], *columns: sa.Column
    ) -> None:
        parent_id = f"{parent.removesuffix('s')}_id"
        op.create_table(
            name,
            sa.Column(parent_id, ID, autoincrement=False, nullable=False),
            *columns,
            sa.ForeignKeyConstraint(
                [parent_id], [f"{parent}.id"], name=f"fk_{name}_{parent_id}", ondelete="CASCADE"
            ),
            sa.PrimaryKeyConstraint(*primary_key, name=f"pk_{name}"),
        )

    create_child_table(
        "erasure_plans",
        "collections",
        ["id"],
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.Column("contents", sa.JSON(), nullable=False),
        sa.Column("matcher", sa.LargeBinary(), nullable=False),
    )
    create_child_table(
        "erasures",
        "collections",
        ["id"],
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("face_count", ID, nullable=False),
        sa.Column("file_count", ID, nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
    )
    create_child_table(
        "tombstones",
        "erasures",
        ["erasure_id", "fingerprint"],
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("image_id", ID, nullable=False),
    )
    create_child_table(
        "upload_blocks",
        "erasures",
        ["erasure_id"],
        sa.Column("expires_at", sa.DateTime(), nullable=True),
        sa.Column("names", sa.JSON(), nullable=False),
        sa.Column("matcher", sa.LargeBinary(), nullable=False),
        sa.Column("encoding", sa.JSON(), nullable=False),
        sa.Column("recipe_state", sa.LargeBinary(), nullable=True),
    )
    op.create_index("ix_erasures_collection_id_id", "erasures", ["collection_id", "id"])
    op.create_index("ix_tombstones_fingerprint", "tombstones", ["fingerprint"])
    op.create_index("ix_tombstones_image_id", "tombstones", ["image_id"])
    counters = sa.table("counters", sa.column("name"), sa.column("last_id"))
    op.bulk_insert(counters, [{"name": "erasures", "last_id": 0}])


def _rename_columns() -> None:
    for table, old_name, new_name in [
        ("fits", "judge", "match_classifier"),
        ("fits", "ranker", "ranking_classifier"),
        ("jobs", "deaths", "crash_count"),
        ("jobs", "heard_at", "heartbeat_at"),
        ("job_blobs", "place", "part_index"),
    ]:
        op.alter_column(table, old_name, new_column_name=new_name)


def _rename_pending_blobs_table() -> None:
    """Copy the rows to a new table, because SQLite cannot rename a primary key constraint."""
    op.create_table(
        "pending_blobs",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("written_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("key", name="pk_pending_blobs"),
    )
    op.execute("INSERT INTO pending_blobs SELECT key, written_at FROM doomed_blobs")
    op.drop_table("doomed_blobs")


def _normalize_text() -> None:
    """Normalize the stored text as new input is, so that a filter finds old and new rows."""
    connection = op.get_bind()
    text_columns = {
        "images": ("filename", "external_id"),
        "faces": ("label", "external_id"),
        "classifiers": ("name",),
    }
    for table_name, column_names in text_columns.items():
        for name in column_names:
            table = sa.table(table_name, sa.column("id"), sa.column(name))
            for row_id, text in _list_normalized_values(table, name):
                connection.execute(table.update().filter_by(id=row_id).values({name: text}))
    images = sa.table(
        "images", sa.column("id"), sa.column("collection_id"), sa.column("metadata", sa.JSON())
    )
    value_columns = map(sa.column, ("image_id", "collection_id", "name", "text", "number"))
    image_values = sa.table("image_values", *value_columns)
    for image_id, metadata in _list_normalized_values(images, "metadata"):
        update = images.update().filter_by(id=image_id).values(metadata=metadata)
        collection_id = connection.scalar(update.returning(images.c.collection_id))
        connection.execute(image_values.delete().filter_by(image_id=image_id))
        if rows := build_value_rows(collection_id, image_id, metadata):
            connection.execute(image_values.insert(), rows)


def _list_normalized_values(table: sa.TableClause, name: str) -> list[tuple[int, object]]:
    """Return the id and new value of each row whose column `name` changes and is not emptied."""
    statement = sa.select(table.c.id, table.c[name]).where(table.c[name].is_not(None))
    rows = op.get_bind().execute(statement.execution_options(yield_per=10_000))
    return [
        (row_id, normalized)
        for row_id, value in rows
        if (normalized := normalize_json(value)) and normalized != value
    ]


def _add_search_text() -> None:
    """Call it after every step that rewrites a photo's text."""
    op.add_column("images", sa.Column("search_text", sa.Text(), nullable=False, server_default=""))
    source_columns = [
        sa.column("filename"),
        sa.column("external_id"),
        sa.column("metadata", sa.JSON),
    ]
    images = sa.table("images", sa.column("id"), sa.column("search_text"), *source_columns)
    select = sa.select(images.c.id, *source_columns).order_by(images.c.id).limit(5000)
    update = images.update().where(images.c.id == sa.bindparam("image_id"))
    connection, last_id = op.get_bind(), 0
    while rows := connection.execute(select.where(images.c.id > last_id)).all():
        values = [{"image_id": row.id, "search_text": build_search_text(*row[1:])} for row in rows]
        connection.execute(update, values)
        last_id = rows[-1].id


def _log_updated_faces() -> None:
    op.add_column("changes", sa.Column("updated", sa.LargeBinary))


def _create_match_tables() -> None:
    """The defaults make every collection that has a classifier due for matching."""

    def make_reference(table: str, name: str, parent: str) -> sa.Column:
        key = sa.ForeignKey(f"{parent}.id", name=f"fk_{table}_{name}", ondelete="CASCADE")
        return sa.Column(name, ID, key, autoincrement=False, nullable=False)

    for name in ("matched_version", "matched_generation_id"):
        op.add_column("collections", sa.Column(name, ID, nullable=False, server_default="0"))
    op.add_column("collections", sa.Column("match_progress", sa.JSON(), nullable=True))
    is_due = sa.text(
        "classifiers_version > 0 AND (matched_version <> version + classifiers_version "
        "OR matched_generation_id <> generation_id)"
    )
    op.create_index(
        "ix_collections_matching_is_due",
        "collections",
        ["name"],
        sqlite_where=is_due,
        postgresql_where=is_due,
    )
    op.create_table(
        "person_matches",
        make_reference("person_matches", "face_id", "faces"),
        make_reference("person_matches", "classifier_id", "classifiers"),
        sa.Column("score", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("face_id", "classifier_id", name="pk_person_matches"),
    )
    op.create_index(
        "ix_person_matches_classifier_id_face_id_score",
        "person_matches",
        ["classifier_id", "face_id", "score"],
    )
    op.create_table(
        "match_queue",
        make_reference("match_queue", "face_id", "faces"),
        sa.Column("collection_id", ID, nullable=False),
        sa.PrimaryKeyConstraint("face_id", name="pk_match_queue"),
    )
    op.create_index("ix_match_queue_collection_id", "match_queue", ["collection_id"])


def _turn_labels_into_people() -> None:
    """Make names unique, and make each labelled face an example of the person of that name."""
    text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.alter_column("classifiers", "joint", new_column_name="from_label")
    op.add_column("classifiers", sa.Column("name_key", text, nullable=False, server_default=""))
    op.add_column("classifiers", sa.Column("external_id", text))
    op.add_column("classifiers", sa.Column("photo_count", ID, nullable=False, server_default="0"))
    op.add_column("classifiers", sa.Column("version", ID, nullable=False, server_default="0"))
    op.add_column("group_members", sa.Column("classifier_id", ID))
    for collection_id in _execute("SELECT id FROM collections ORDER BY id").scalars().all():
        label_counts = _execute(
            "SELECT label, count(*) FROM faces "
            "WHERE collection_id = :collection_id AND label IS NOT NULL "
            "GROUP BY label ORDER BY count(*) DESC, min(id)",
            collection_id=collection_id,
        )
        labels = label_counts.scalars().all()
        name_by_key = _make_names_unique(collection_id, labels)
        _enroll_labels(collection_id, labels, name_by_key)
    _add_labelled_faces_as_examples()
    for column, unique in (("name_key", True), ("version", False)):
        name = f"ix_classifiers_collection_id_{column}"
        op.create_index(name, "classifiers", ["collection_id", column], unique=unique)


def _execute(statement: str, **parameters: object) -> sa.CursorResult:
    return op.get_bind().execute(sa.text(statement), parameters)


def _make_names_unique(collection_id: int, labels: list[str]) -> dict[str, str]:
    """Rename all but one of the classifiers that share a name. Return the kept names by key."""
    rows_by_key = defaultdict(list)
    for row in _execute(
        "SELECT id, name, from_label FROM classifiers WHERE collection_id = :id ORDER BY id",
        id=collection_id,
    ).all():
        rows_by_key[compute_name_key(row.name)].append(row)
    used_keys = {*rows_by_key, *map(compute_name_key, labels)}
    set_name = "UPDATE classifiers SET name = :name, name_key = :key WHERE id = :id"
    name_by_key = {}
    for key, rows in rows_by_key.items():
        face_ids = {row.id: _list_positives_with_label(row.id, key) for row in rows}
        # The name stays with the user's classifier that has the most faces with that label.
        first, *others = sorted(rows, key=lambda row: (row.from_label, -len(face_ids[row.id])))
        name_by_key[key] = first.name
        _execute(set_name, name=first.name, key=key, id=first.id)
        assigned_ids = face_ids[first.id]
        names = (f"{first.name[:490].strip()} ({number})" for number in itertools.count(2))
        for row in others:
            name = next(name for name in names if compute_name_key(name) not in used_keys)
            used_keys.add(compute_name_key(name))
            _execute(set_name, name=name, key=compute_name_key(name), id=row.id)
            if not row.from_label:  # Its own faces must not train the namesake.
                for face_id in face_ids[row.id] - assigned_ids:
                    _execute("UPDATE faces SET label = :name WHERE id = :id", name=name, id=face_id)
                assigned_ids |= face_ids[row.id]
    return name_by_key


def _list_positives_with_label(classifier_id: int, key: str) -> set[int]:
    rows = _execute(
        "SELECT faces.id, label FROM examples JOIN faces ON faces.id = face_id "
        "WHERE classifier_id = :id AND positive AND label IS NOT NULL",
        id=classifier_id,
    )
    return {face_id for face_id, label in rows if compute_name_key(label) == key}


def _enroll_labels(collection_id: int, labels: list[str], name_by_key: dict[str, str]) -> None:
    """Insert a classifier for each new name. `labels` has the most frequent spelling first."""
    parameters = {"collection_id": collection_id}
    new_rows = []
    for label in labels:
        key = compute_name_key(label)
        if key not in name_by_key:
            name_by_key[key] = label
            new_rows.append(parameters | {"name": label, "name_key": key})
        elif name_by_key[key] != label:
            _execute(
                "UPDATE faces SET label = :name "
                "WHERE collection_id = :collection_id AND label = :label",
                name=name_by_key[key],
                label=label,
                **parameters,
            )
    if not new_rows:
        return
    last_id = _execute(
        "UPDATE counters SET last_id = last_id + :count WHERE name = 'classifiers' "
        "RETURNING last_id - :count",
        count=len(new_rows),
    ).scalar_one()
    now = datetime.now(UTC).replace(tzinfo=None)
    constants = {"mine": True, "from_label": True, "revision": 0, "created_at": now}
    op.bulk_insert(
        sa.Table("classifiers", sa.MetaData(), autoload_with=op.get_bind(), resolve_fks=False),
        [row | constants | {"id": row_id} for row_id, row in enumerate(new_rows, last_id + 1)],
    )


def _add_labelled_faces_as_examples() -> None:
    """A face that the person has rejected keeps both its label and the rejection."""
    last_id = _execute("SELECT last_id FROM counters WHERE name = 'examples'").scalar_one()
    added_count = _execute(
        """
        INSERT INTO examples (id, classifier_id, positive, face_id)
        SELECT :last_id + row_number() OVER (ORDER BY faces.id), classifiers.id, TRUE, faces.id
        FROM classifiers
        JOIN faces ON faces.collection_id = classifiers.collection_id AND label = classifiers.name
        WHERE NOT EXISTS (
            SELECT 1 FROM examples WHERE face_id = faces.id AND classifier_id + 0 = classifiers.id
        )
        """,
        last_id=last_id,
    ).rowcount
    _execute("UPDATE counters SET last_id = :id WHERE name = 'examples'", id=last_id + added_count)
    for table in ("fits", "mined_faces"):
        _execute(
            f"DELETE FROM {table} "
            "WHERE classifier_id IN (SELECT classifier_id FROM examples WHERE id > :last_id)",
            last_id=last_id,
        )
    _execute(
        """
        UPDATE classifiers SET photo_count = (
            SELECT count(DISTINCT coalesce(image_id, -faces.id))
            FROM examples JOIN faces ON faces.id = face_id
            WHERE classifier_id = classifiers.id AND positive
        )
        """
    )


def _add_photo_metadata() -> None:
    def make_reference(table: str, parent: str) -> sa.ForeignKeyConstraint:
        column = f"{parent.removesuffix('s')}_id"
        return sa.ForeignKeyConstraint(
            [column], [f"{parent}.id"], name=f"fk_{table}_{column}", ondelete="CASCADE"
        )

    op.add_column("images", sa.Column("orientation", sa.Integer(), nullable=True))
    op.create_table(
        "erased_names",
        sa.Column("erasure_id", ID, autoincrement=False, nullable=False),
        sa.Column("name_digest", sa.Text(), nullable=False),
        make_reference("erased_names", "erasures"),
        sa.PrimaryKeyConstraint("erasure_id", "name_digest", name="pk_erased_names"),
    )
    op.create_table(
        "deferred_labels",
        sa.Column("image_id", ID, autoincrement=False, nullable=False),
        sa.Column("name_digest", sa.Text(), nullable=False),
        sa.Column("is_label", sa.Boolean(), nullable=False),
        sa.Column("face_id", ID, autoincrement=False, nullable=True),
        make_reference("deferred_labels", "images"),
        make_reference("deferred_labels", "faces"),
        sa.PrimaryKeyConstraint("image_id", "name_digest", name="pk_deferred_labels"),
    )
    op.create_index("ix_erased_names_name_digest", "erased_names", ["name_digest"])
    op.create_index("ix_deferred_labels_name_digest", "deferred_labels", ["name_digest"])
    op.create_index("ix_deferred_labels_face_id", "deferred_labels", ["face_id"])


def _create_source_files() -> None:
    op.add_column("images", sa.Column("origin", sa.Text(), nullable=True))
    op.add_column("images", sa.Column("pixel_digest", sa.Text(), nullable=True))
    op.add_column("images", sa.Column("file_value_digests", sa.JSON(), nullable=True))
    op.create_table(
        "source_files",
        sa.Column("collection_id", ID, autoincrement=False, nullable=False),
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column(
            "key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False
        ),
        sa.Column("stamp", sa.Text(), nullable=False),
        sa.Column("image_id", ID, autoincrement=False, nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("release", sa.Text(), nullable=False),
        *(
            sa.ForeignKeyConstraint(
                [f"{parent}_id"],
                [f"{parent}s.id"],
                name=f"fk_source_files_{parent}_id",
                ondelete="CASCADE",
            )
            for parent in ("collection", "image")
        ),
        sa.PrimaryKeyConstraint("collection_id", "source_id", "key", name="pk_source_files"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_source_files_image_id", "source_files", ["image_id"])
    for name, table, columns, condition in [
        ("ix_images_without_origin", "images", ["collection_id"], "origin IS NULL"),
        (
            "ix_source_files_missing",
            "source_files",
            ["collection_id", "source_id"],
            "status = 'missing'",
        ),
    ]:
        where = sa.text(condition)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
