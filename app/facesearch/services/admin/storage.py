"""Opens the data directory, the database and the Milvus target that the settings specify."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from filelock import FileLock, Timeout

from facesearch.errors import SetupError
from facesearch.index.milvus import MilvusTarget
from facesearch.runtime.process_group import ProcessGroup
from facesearch.settings import Settings
from facesearch.store.backup.transfer import has_pictures
from facesearch.store.blobs.factory import open_blob_store
from facesearch.store.db.database import Database
from facesearch.store.db.migrate import get_format_version, migrate_database, require_known_format


@contextmanager
def open_database(
    settings: Settings, exclusive: bool = False, group: ProcessGroup | None = None
) -> Iterator[Database]:
    """Connect as `connect_database` does, and migrate the schema to this release's format."""
    with connect_database(settings, exclusive, group) as database:
        migrate_database(database)
        if exclusive and database.is_shared and not settings.storage_url:
            _require_shared_storage(settings, database)
        yield database


@contextmanager
def connect_database(
    settings: Settings, exclusive: bool = False, group: ProcessGroup | None = None
) -> Iterator[Database]:
    """Connect without migrating. `exclusive` locks the data directory against other servers."""
    with ExitStack() as stack:
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            database = stack.enter_context(closing(Database(settings.database, group)))
            if exclusive:
                for path in {settings.data_dir / "facesearch.db", database.file} - {None}:
                    stack.enter_context(
                        FileLock(f"{path}.lock", blocking=False, thread_local=False)
                    )
                with database.connect() as connection:  # Leave a newer release's files as they are.
                    require_known_format(get_format_version(connection))
                (group or ProcessGroup(settings.run_dir)).reset_run_directory()
        except Timeout as error:
            detail = (
                f"Another facesearch server is using {settings.data_dir} or its SQLite file. "
                "Stop it, or give this one a --data-dir of its own."
            )
            raise SetupError("data_folder_in_use", detail) from error
        except OSError as error:
            detail = f"The data directory {settings.data_dir} cannot be used: {error.strerror}."
            raise SetupError("bad_data_folder", detail) from error
        yield database


def _require_shared_storage(settings: Settings, database: Database) -> None:
    """Reject a replica with private storage, which could not read or delete existing photos."""
    with database.connect() as connection:
        has_photos = has_pictures(connection)
    if has_photos and next(open_blob_store(settings.storage).list(), None) is None:
        detail = (
            f"The database has photos that are not in {settings.data_dir}. Servers that share a "
            "database must share its storage: set FACESEARCH_STORAGE_URL to where they are."
        )
        raise SetupError("storage_not_shared", detail)


def get_milvus_target(settings: Settings, epoch: str) -> MilvusTarget | None:
    if settings.milvus_uri is None:
        return None
    token = settings.milvus_token.get_secret_value()
    return MilvusTarget(settings.milvus_uri, token, f"facesearch_{epoch}")
