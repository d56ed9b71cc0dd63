"""The table definitions. A test checks that the migrations in alembic/ create the same schema."""

from typing import Any

import sqlalchemy as sa

from facesearch.store.db.columns import Id, OrderedText, UtcTime, get_utc_now

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _make_id_column() -> sa.Column[int]:
    """Return a primary key column whose values are allocated from `counters`."""
    return sa.Column("id", Id, primary_key=True, autoincrement=False)


def _make_foreign_key(
    name: str, parent: str, nullable: bool = False, **options: Any
) -> sa.Column[int]:
    """Return a foreign key to the table `parent`, with cascading deletes."""
    reference = sa.ForeignKey(f"{parent}.id", ondelete="CASCADE")
    return sa.Column(name, Id, reference, nullable=nullable, autoincrement=False, **options)


def _make_required_column(name: str, column_type: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False, **options)


def _make_created_at_column() -> sa.Column[Any]:
    return _make_required_column("created_at", UtcTime, default=get_utc_now)


def _make_partial_index(*names: str) -> sa.Index:
    """Return an index on the columns `names`, over the rows whose last column is not null."""
    is_not_null = sa.text(f"{names[-1]} IS NOT NULL")
    return sa.Index(None, *names, sqlite_where=is_not_null, postgresql_where=is_not_null)


# A single row. `epoch` is a random id of this database, which a restore changes. Index snapshots
# record it, so that no other database loads them.
installation = sa.Table(
    "installation",
    metadata,
    sa.Column("epoch", sa.Text, primary_key=True),
    _make_required_column("link_secret", sa.LargeBinary),
    sa.Column("trusted_time", UtcTime),
    sa.Column("pending_time", UtcTime),
    sa.Column("pending_seconds", sa.Float),
)

# The last id allocated for each table. Unlike a sequence, this makes ids commit in ascending order.
counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    _make_required_column("last_id", Id),
)

# Whether a collection has people, and has changed since `person_matches` was last complete.
MATCHING_IS_DUE = sa.text(
    "classifiers_version > 0 AND (matched_version <> version + classifiers_version "
    "OR matched_generation_id <> generation_id)"
)

collections = sa.Table(
    "collections",
    metadata,
    _make_id_column(),
    _make_required_column("name", sa.Text, unique=True),
    _make_required_column("keep_originals", sa.Boolean),
    _make_required_column("keep_previews", sa.Boolean, server_default=sa.false()),
    sa.Column("retention_days", sa.Float),
    sa.Column("expires_at", UtcTime),
    _make_required_column("index_options", sa.JSON),
    sa.Column("generation_id", Id),
    _make_required_column("version", Id, default=0),
    _make_required_column("classifiers_version", Id, default=0),
    _make_required_column("image_count", Id, default=0),
    _make_required_column("face_count", Id, default=0),
    _make_required_column("matched_version", Id, server_default="0"),
    _make_required_column("matched_generation_id", Id, server_default="0"),
    sa.Column("match_progress", sa.JSON),
    _make_created_at_column(),
    sa.Index(
        "ix_collections_matching_is_due",
        "name",
        sqlite_where=MATCHING_IS_DUE,
        postgresql_where=MATCHING_IS_DUE,
    ),
)

# The change log: the face ids that each write added and removed. In-memory indexes replay it.
changes = sa.Table(
    "changes",
    metadata,
    _make_foreign_key("collection_id", "collections", primary_key=True),
    sa.Column("version", Id, primary_key=True, autoincrement=False),
    _make_required_column("added", sa.LargeBinary),
    _make_required_column("removed", sa.LargeBinary),
    # The faces whose label or photo attributes changed. Null if any face's may have.
    sa.Column("updated", sa.LargeBinary),
)

# How features are extracted from photos. `pack` and `recipe` are null for a vector collection.
encodings = sa.Table(
    "encodings",
    metadata,
    _make_id_column(),
    _make_foreign_key("collection_id", "collections", index=True),
    _make_required_column("dimension", sa.Integer),
    sa.Column("pack", sa.Text),
    sa.Column("pack_source", sa.Text),
    sa.Column("pack_fingerprint", sa.Text),
    sa.Column("recipe", sa.Text),
    sa.Column("recipe_state", sa.LargeBinary),
)

# An encoding with a pool. A rebuild creates a new generation while the current one serves.
generations = sa.Table(
    "generations",
    metadata,
    _make_id_column(),
    _make_foreign_key("encoding_id", "encodings", index=True),
    _make_required_column("pool", sa.LargeBinary),
    _make_required_column("match_threshold", sa.Float),
    _make_required_column("learned", sa.Boolean),
    _make_created_at_column(),
)

images = sa.Table(
    "images",
    metadata,
    _make_id_column(),
    _make_foreign_key("collection_id", "collections"),
    _make_required_column("sha256", sa.Text),
    _make_required_column("filename", OrderedText),
    _make_required_column("media_type", sa.Text),
    _make_required_column("width", sa.Integer),
    _make_required_column("height", sa.Integer),
    sa.Column("orientation", sa.Integer),  # The uploaded file's EXIF tag. Null in format 0001.
    sa.Column("external_id", OrderedText),
    sa.Column("taken_at", OrderedText),
    _make_required_column("metadata", sa.JSON),
    _make_required_column("search_text", sa.Text, server_default=""),
    sa.Column("original_key", sa.Text),
    sa.Column("preview_key", sa.Text),
    # An erasure deleted the original, so uploading the photo again must not restore it.
    _make_required_column("original_erased", sa.Boolean, server_default=sa.false()),
    _make_required_column("main_face_deleted", sa.Boolean, default=False),
    # A face of this photo may have been deleted, so detecting it again must add no face.
    _make_required_column("has_deleted_faces", sa.Boolean, server_default=sa.false()),
    # "source" if only directory trees supplied the photo. Null for a photo of format 0001.
    sa.Column("origin", sa.Text, default="upload"),
    sa.Column("pixel_digest", sa.Text),
    sa.Column("file_value_digests", sa.JSON(none_as_null=True)),
    _make_created_at_column(),
    sa.UniqueConstraint("collection_id", "sha256"),
    sa.Index(
        "ix_images_without_origin",
        "collection_id",
        sqlite_where=sa.text("origin IS NULL"),
        postgresql_where=sa.text("origin IS NULL"),
    ),
    sa.Index(None, "collection_id", "id"),
    sa.Index(None, "collection_id", "created_at"),
    _make_partial_index("collection_id", "external_id"),
    _make_partial_index("collection_id", "taken_at"),
)

# The files of each ingested directory tree. `key` is a digest of the path, and `release` is the
# version that examined the file.
source_files = sa.Table(
    "source_files",
    metadata,
    _make_foreign_key("collection_id", "collections", primary_key=True),
    sa.Column("source_id", sa.Text, primary_key=True),
    sa.Column("key", OrderedText, primary_key=True),
    _make_required_column("stamp", sa.Text),
    _make_foreign_key("image_id", "images", nullable=True, index=True),
    _make_required_column("status", sa.Text),
    sa.Column("detail", sa.Text),
    _make_required_column("release", sa.Text),
    sa.Index(
        "ix_source_files_missing",
        "collection_id",
        "source_id",
        sqlite_where=sa.text("status = 'missing'"),
        postgresql_where=sa.text("status = 'missing'"),
    ),
    sqlite_with_rowid=False,
)

# Each value in an image's metadata, flattened for filters.
image_values = sa.Table(
    "image_values",
    metadata,
    _make_foreign_key("image_id", "images", index=True),
    _make_required_column("collection_id", Id),
    _make_required_column("name", sa.Text),
    _make_required_column("text", OrderedText),
    sa.Column("number", sa.Float),
    sa.Index(None, "collection_id", "name", "text"),
    _make_partial_index("collection_id", "name", "number"),
)

_UNMEASURED = sa.text("quality IS NULL AND image_id IS NOT NULL")
faces = sa.Table(
    "faces",
    metadata,
    _make_id_column(),
    _make_foreign_key("collection_id", "collections"),
    _make_foreign_key("image_id", "images", nullable=True),
    sa.Column("x", sa.Integer),
    sa.Column("y", sa.Integer),
    sa.Column("width", sa.Integer),
    sa.Column("height", sa.Integer),
    sa.Column("confidence", sa.Float),
    sa.Column("quality", sa.Float),  # null for a vector, and until an old face is measured
    sa.Column("landmarks", sa.LargeBinary),
    sa.Column("label", OrderedText),
    sa.Column("external_id", OrderedText),
    sa.Column("thumbnail_key", sa.Text),
    _make_created_at_column(),
    sa.Index(None, "collection_id", "id"),
    _make_partial_index("image_id"),
    sa.Index("ix_faces_unmeasured", "id", sqlite_where=_UNMEASURED, postgresql_where=_UNMEASURED),
    _make_partial_index("collection_id", "label"),
    _make_partial_index("collection_id", "external_id"),
)

face_features = sa.Table(
    "face_features",
    metadata,
    _make_foreign_key("face_id", "faces", primary_key=True),
    _make_foreign_key("encoding_id", "encodings", primary_key=True),
    _make_required_column("features", sa.LargeBinary),
)

# A person. Each face whose `label` is this `name` has a positive row in `examples`.
classifiers = sa.Table(
    "classifiers",
    metadata,
    _make_id_column(),
    _make_foreign_key("collection_id", "collections"),
    _make_required_column("name", sa.Text),
    _make_required_column("name_key", OrderedText, server_default=""),  # See formats/names.py.
    sa.Column("external_id", OrderedText),
    _make_required_column("mine", sa.Boolean),
    # Enrolled by a label alone, and so deleted with the last of the person's faces.
    _make_required_column("from_label", sa.Boolean),
    _make_required_column("photo_count", Id, server_default="0"),
    _make_required_column("revision", Id, default=0),  # Incremented when the examples change.
    # The collection's `classifiers_version` after the last change to this person.
    _make_required_column("version", Id, server_default="0"),
    _make_created_at_column(),
    sa.Index(None, "collection_id", "id"),
    sa.Index(None, "collection_id", "name_key", unique=True),
    sa.Index(None, "collection_id", "version"),
)

# Either a face of the collection, or an uploaded crop with features of its own.
examples = sa.Table(
    "examples",
    metadata,
    _make_id_column(),
    _make_foreign_key("classifier_id", "classifiers", index=True),
    _make_required_column("positive", sa.Boolean),
    _make_foreign_key("face_id", "faces", nullable=True, index=True),
    sa.Column("crop_key", sa.Text),
)

example_features = sa.Table(
    "example_features",
    metadata,
    _make_foreign_key("example_id", "examples", primary_key=True),
    _make_foreign_key("encoding_id", "encodings", primary_key=True),
    _make_required_column("features", sa.LargeBinary),
)

# The weights and bias of each classifier, per generation. A change to the examples deletes the row
# until the next training. If `ranking_classifier` is null, `match_classifier` also ranks.
fits = sa.Table(
    "fits",
    metadata,
    _make_foreign_key("classifier_id", "classifiers", primary_key=True),
    _make_foreign_key("generation_id", "generations", primary_key=True, index=True),
    _make_required_column("match_classifier", sa.LargeBinary),
    sa.Column("ranking_classifier", sa.LargeBinary),
)

mined_faces = sa.Table(
    "mined_faces",
    metadata,
    _make_foreign_key("classifier_id", "classifiers", primary_key=True),
    _make_foreign_key("generation_id", "generations", primary_key=True),
    _make_foreign_key("face_id", "faces", primary_key=True, index=True),
)

# Each face above a person's threshold. Suggestions are derived from these rows.
person_matches = sa.Table(
    "person_matches",
    metadata,
    _make_foreign_key("face_id", "faces", primary_key=True),
    _make_foreign_key("classifier_id", "classifiers", primary_key=True),
    _make_required_column("score", sa.Float),
    sa.Index(None, "classifier_id", "face_id", "score"),
)

# Faces whose label was cleared, and which have yet to be matched with all people.
match_queue = sa.Table(
    "match_queue",
    metadata,
    _make_foreign_key("face_id", "faces", primary_key=True),
    _make_required_column("collection_id", Id, index=True),
)

group_members = sa.Table(
    "group_members",
    metadata,
    _make_foreign_key("face_id", "faces", primary_key=True),
    _make_required_column("collection_id", Id),
    _make_required_column("group_id", Id),
    sa.Column("classifier_id", Id),  # The person whom the group matched, who may since be deleted.
    sa.Index(None, "collection_id", "group_id"),
)

# Blobs that no row references: uncommitted if `written_at` is set, otherwise due for deletion.
pending_blobs = sa.Table(
    "pending_blobs",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("written_at", UtcTime),
)

keys = sa.Table(
    "keys",
    metadata,
    _make_id_column(),
    _make_required_column("name", sa.Text),
    _make_required_column("sha256", sa.Text, unique=True),
    _make_required_column("scope", sa.Text),
    sa.Column("collections", sa.JSON),
    sa.Column("revoked_at", UtcTime),
    sa.Column("expires_at", UtcTime),
    _make_created_at_column(),
)

# What a vector upload with an `Idempotency-Key` added, so that a retry can return the same ids.
idempotency_records = sa.Table(
    "idempotency_records",
    metadata,
    _make_foreign_key("collection_id", "collections", primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    _make_required_column("file_sha256", sa.Text),
    _make_required_column("first_face_id", Id),
    _make_required_column("face_count", sa.Integer),
    _make_created_at_column(),
)

audit = sa.Table(
    "audit",
    metadata,
    _make_id_column(),
    _make_required_column("at", UtcTime),
    sa.Column("key_id", Id),
    _make_required_column("key_name", sa.Text),
    _make_required_column("action", sa.Text),
    sa.Column("collection", sa.Text),
    _make_required_column("details", sa.JSON),
    sa.Index(None, "collection", "id"),
)

# `attempt` is a fencing token: it rejects writes from a worker whose job has been requeued.
jobs = sa.Table(
    "jobs",
    metadata,
    _make_id_column(),
    _make_foreign_key("collection_id", "collections", index=True),
    _make_required_column("kind", sa.Text),
    _make_required_column("arguments", sa.JSON),
    _make_required_column("state", sa.Text, index=True),
    _make_required_column("done", Id, default=0),
    sa.Column("total", Id),
    sa.Column("result", sa.JSON),
    sa.Column("error", sa.JSON),
    _make_required_column("attempt", sa.Integer, default=0),
    _make_required_column("crash_count", sa.Integer, default=0),
    _make_required_column("heartbeat_at", UtcTime, default=get_utc_now),
    _make_created_at_column(),
)

# The parts of a job's input file, such as an archive to import.
job_blobs = sa.Table(
    "job_blobs",
    metadata,
    _make_foreign_key("job_id", "jobs", primary_key=True),
    sa.Column("part_index", sa.Integer, primary_key=True, autoincrement=False),
    _make_required_column("key", sa.Text),
)

# What a dry run returned. `matcher` is the person's classifier, which detects new matches.
erasure_plans = sa.Table(
    "erasure_plans",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _make_foreign_key("collection_id", "collections"),
    _make_required_column("expires_at", UtcTime),
    _make_required_column("contents", sa.JSON),
    _make_required_column("matcher", sa.LargeBinary),
)

erasures = sa.Table(
    "erasures",
    metadata,
    _make_id_column(),
    _make_foreign_key("collection_id", "collections"),
    _make_required_column("face_count", Id),
    _make_required_column("file_count", Id),
    _make_created_at_column(),
    sa.Index(None, "collection_id", "id"),
)

# A hash of each erased file's digest. `image_id` outlives its image, so it is no foreign key.
tombstones = sa.Table(
    "tombstones",
    metadata,
    _make_foreign_key("erasure_id", "erasures", primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True, index=True),
    _make_required_column("image_id", Id, index=True),
)

# An erased person's classifier, with a copy of its encoding so that it outlives a re-encoding.
upload_blocks = sa.Table(
    "upload_blocks",
    metadata,
    _make_foreign_key("erasure_id", "erasures", primary_key=True),
    sa.Column("expires_at", UtcTime),
    _make_required_column("names", sa.JSON),
    _make_required_column("matcher", sa.LargeBinary),
    _make_required_column("encoding", sa.JSON),
    sa.Column("recipe_state", sa.LargeBinary),
)

# A hash of each erased name, which keeps it from being read out of a file's metadata again.
erased_names = sa.Table(
    "erased_names",
    metadata,
    _make_foreign_key("erasure_id", "erasures", primary_key=True),
    sa.Column("name_digest", sa.Text, primary_key=True, index=True),
)

# A name in a group photo that no face has matched yet. `face_id` has the name provisionally.
deferred_labels = sa.Table(
    "deferred_labels",
    metadata,
    _make_foreign_key("image_id", "images", primary_key=True),
    sa.Column("name_digest", sa.Text, primary_key=True, index=True),
    _make_required_column("is_label", sa.Boolean),  # False for a name from the photo's metadata.
    _make_foreign_key("face_id", "faces", nullable=True, index=True),
)

# For each kind of row that references a blob: its blob key column and its public id column.
BLOB_OWNERS = {
    "photo": (images.c.original_key, images.c.id),
    "preview": (images.c.preview_key, images.c.id),
    "face": (faces.c.thumbnail_key, faces.c.id),
    "example": (examples.c.crop_key, examples.c.id),
    "job": (job_blobs.c.key, job_blobs.c.job_id),
}
