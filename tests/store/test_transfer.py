from facesearch.store import schema
from facesearch.store.backup.transfer import BLOB_KEY_COLUMNS

OTHER_KEY_COLUMNS = {
    "pending_blobs.key",  # blobs that no row references
    "idempotency_records.key",
    "source_files.key",
    "classifiers.name_key",
}


def test_backup_covers_every_blob_key_column():
    columns = [column for table in schema.metadata.tables.values() for column in table.c]
    key_columns = {str(column) for column in columns if column.name.endswith("key")}
    assert key_columns - OTHER_KEY_COLUMNS == set(map(str, BLOB_KEY_COLUMNS))
