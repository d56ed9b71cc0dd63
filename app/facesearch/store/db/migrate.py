"""Runs the Alembic migrations. A database's format version is its Alembic revision."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from facesearch.errors import SetupError
from facesearch.store.db.database import Connection, Database

# A marker table that a restore creates before its first write and drops in its last commit.
UNFINISHED_RESTORE_TABLE = "unfinished_restore"


def migrate_database(database: Database) -> None:
    with database.begin_migration() as connection:
        if sa.inspect(connection).has_table(UNFINISHED_RESTORE_TABLE):
            detail = "A restore into this database did not finish. Run `facesearch restore` again."
            raise SetupError("unfinished_restore", detail)
        require_known_format(get_format_version(connection))
        upgrade_schema(connection)


def upgrade_schema(connection: Connection, revision: str = "head") -> None:
    config = _build_config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def get_format_version(connection: Connection) -> str | None:
    """Return the database's revision, or None if it has never been migrated."""
    return MigrationContext.configure(connection).get_current_revision()


def get_latest_format_version() -> str | None:
    return ScriptDirectory.from_config(_build_config()).get_current_head()


def require_known_format(revision: str | None) -> None:
    scripts = ScriptDirectory.from_config(_build_config()).walk_revisions()
    if revision is not None and revision not in {script.revision for script in scripts}:
        detail = f"The data has format {revision}, from a newer release. Upgrade facesearch."
        raise SetupError("newer_format", detail)


def _build_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(find_script_directory()).replace("%", "%%"))
    return config


def find_script_directory() -> Path:
    """Return the migrations directory: inside the package in a wheel, alembic/ in a checkout."""
    package = Path(__file__).parents[2]
    wheel_directory = package / "migrations"
    return wheel_directory if wheel_directory.is_dir() else package.parents[1] / "alembic"
