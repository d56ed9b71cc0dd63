"""A temporary PostgreSQL cluster on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from facesearch.store.db.database import Database
from facesearch.store.db.migrate import migrate_database
from harness.serving import find_free_port

_SERVER_OPTIONS = (
    "-c fsync=off -c full_page_writes=off -c shared_buffers=64MB -c max_connections=200"
)


def require_program(name, *directories):
    """Return the program's path. If it is missing, skip the test, or fail it in CI."""
    path = shutil.which(name, path=os.pathsep.join([*map(str, directories), os.environ["PATH"]]))
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(f"needs the program {name}")
    return path


class Cluster:
    def __init__(self, directory):
        self.port = find_free_port()
        self._directory = directory
        self._database_numbers = itertools.count()
        self._debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(directory, self._user)
        self._run_program(
            "initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' {_SERVER_OPTIONS}"
        self._run_program("pg_ctl", "start", "-o", options, "-l", self._directory / "log")

    def stop(self, mode="fast"):
        self._run_program("pg_ctl", "stop", "-m", mode)

    def get_url(self, name):
        return f"postgresql://tester@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        with (
            closing(Database(self.get_url("postgres"))) as database,
            database.connect() as connection,
        ):
            connection.exec_driver_sql(statement)

    @contextmanager
    def create_database(self, template="migrated"):
        """Yield the URL of a new database. With `template0` it has no tables."""
        name = f"test_{next(self._database_numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield self.get_url(name)
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _run_program(self, name, *arguments):
        process = subprocess.run(
            [
                require_program(name, *self._debian_directories),
                "-D",
                self._directory / "data",
                *arguments,
            ],
            user=self._user,
            cwd=self._directory,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr


@contextmanager
def run_cluster():
    # Not under pytest's directory, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="facesearch-postgres-") as directory:
        cluster = Cluster(Path(directory))
        cluster.start()
        try:
            cluster.execute("CREATE DATABASE migrated")
            with closing(Database(cluster.get_url("migrated"))) as database:
                migrate_database(database)
            yield cluster
        finally:
            cluster.stop("immediate")
