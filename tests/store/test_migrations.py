import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from facesearch.errors import SetupError
from facesearch.services.admin.storage import open_database
from facesearch.store.schema import metadata


def test_migrations_create_the_declared_schema(settings):
    with open_database(settings) as database, database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_newer_format_is_rejected(settings):
    with open_database(settings) as database, database.begin_write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer release"), open_database(settings):
        pass
