"""Copies tables between a SQLite or PostgreSQL database and a backup file."""

import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from facesearch.errors import ConflictError, SetupError
from facesearch.store import schema
from facesearch.store.backup.file import ROW_BATCH_SIZE, BackupReader, BackupWriter, Rows
from facesearch.store.db import migrate
from facesearch.store.db.bulk import insert_tuples
from facesearch.store.db.database import Connection, read_installation

BLOB_KEY_COLUMNS = tuple(key for key, _ in schema.BLOB_OWNERS.values())
# A restore keeps this many leading characters of the epoch, to identify the original's snapshots.
LINEAGE_LENGTH = 8


def has_pictures(connection: Connection) -> bool:
    photo_key = sa.func.coalesce(schema.images.c.original_key, schema.images.c.preview_key)
    photos = sa.exists().where(photo_key.is_not(None))
    thumbnails = sa.exists().where(schema.faces.c.image_id.is_not(None))
    return bool(connection.scalar(sa.select(photos | thumbnails)))


def export_tables(connection: Connection, writer: BackupWriter) -> None:
    for table in schema.metadata.sorted_tables:
        columns = table.c.keys()
        writer.add_table(
            table.name, columns, _iter_normalized_rows(connection, table.name, columns)
        )


def get_unfinished_restore(connection: Connection) -> str | None:
    """Return the `backup_id` of an interrupted restore, or None if the database is empty.

    Raise `ConflictError` if the database already has facesearch tables.
    """
    tables = set(sa.inspect(connection).get_table_names())
    if tables & {*schema.metadata.tables, "alembic_version"}:
        detail = (
            "The database is not empty, and a restore never overwrites data. Pass a new "
            "--data-dir, or a FACESEARCH_DATABASE_URL on which no server has been started."
        )
        raise ConflictError("database_not_empty", detail)
    if migrate.UNFINISHED_RESTORE_TABLE not in tables:
        return None
    return connection.scalar(_make_marker_table().select())


def begin_restore(connection: Connection, backup_id: str) -> None:
    """Mark the database so that no server starts on it until `finish_restore` commits."""
    marker = _make_marker_table()
    marker.create(connection, checkfirst=True)
    connection.execute(marker.delete())
    connection.execute(marker.insert().values(backup=backup_id))


def finish_restore(connection: Connection, reader: BackupReader) -> None:
    """Load the rows into the schema of the backup's revision, then migrate to the latest."""
    migrate.upgrade_schema(connection, reader.contents.revision)
    for table in reversed(reader.contents.tables):
        connection.execute(sa.table(table.name).delete())  # Remove rows seeded by migrations.
    for table in reader.contents.tables:
        for rows in reader.iter_rows(table):
            insert_tuples(connection, table.name, table.columns, rows)
        if not table.matches_rows(_iter_normalized_rows(connection, table.name, table.columns)):
            detail = f"The restored table {table.name} does not match the backup's checksum."
            raise SetupError("restore_differs", detail)
    migrate.upgrade_schema(connection)
    # Ids allocated after the backup will be reused, so invalidate old snapshots and signed links.
    epoch, _ = read_installation(connection)
    new_epoch = epoch[:LINEAGE_LENGTH] + secrets.token_hex(4)
    values = {"epoch": new_epoch, "link_secret": secrets.token_bytes(32)}
    connection.execute(schema.installation.update().values(values))
    _make_marker_table().drop(connection)


def _make_marker_table() -> sa.Table:
    return sa.Table(migrate.UNFINISHED_RESTORE_TABLE, sa.MetaData(), sa.Column("backup", sa.Text))


def _iter_normalized_rows(connection: Connection, name: str, columns: list[str]) -> Iterator[Rows]:
    """Yield batches of rows, with the same values on SQLite and PostgreSQL."""
    # Reflect the table, because it may have the schema of an earlier revision.
    table = sa.Table(name, sa.MetaData(), autoload_with=connection, resolve_fks=False)
    expressions = [
        sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column
        for column in table.c[tuple(columns)]
    ]
    with connection.execute(
        sa.select(*expressions).execution_options(yield_per=ROW_BATCH_SIZE)
    ) as result:
        for rows in result.partitions():
            yield [tuple(map(_normalize_value, row)) for row in rows]


def _normalize_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(" ", "microseconds")  # SQLAlchemy's format for SQLite.
    if isinstance(value, bool):
        return int(value)
    return value + 0.0 if isinstance(value, float) else value  # SQLite stores -0.0 as 0.0.
