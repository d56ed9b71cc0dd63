"""The pgvector baseline: an HNSW index in conda-forge's PostgreSQL."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psycopg

from facesearch.core.arrays import Floats, Ids
from harness.serving import find_free_port

# PostgreSQL refuses to run as root, and the user `nobody` can read the temporary directory.
_INSTALL_DIRECTORY = Path(tempfile.gettempdir(), "facesearch-pgvector")
_PROCESS_OWNER = {"user": "nobody"} if os.geteuid() == 0 else {}
_SERVER_OPTIONS = (
    "-c shared_buffers=4GB -c maintenance_work_mem=4GB -c fsync=off -c max_wal_size=8GB"
)
_EF_SEARCH_VALUES = (40, 70, 100, 150, 200, 300, 400, 600, 800, 1000)  # 1000 is the maximum
# `ef_construction` is twice the default.
_CREATE_INDEX_SQL = (
    "CREATE INDEX ON faces USING hnsw (features vector_ip_ops) WITH (m = 16, ef_construction = 128)"
)
SEARCH_SQL = (
    "SELECT id, features <#> (SELECT features FROM queries WHERE id = %s) AS score "
    "FROM faces ORDER BY score LIMIT %s"
)


@dataclass(frozen=True)
class PgvectorServer:
    url: str

    def tune_ef_search(self, expected_ids: Ids, target_recall: float) -> tuple[int, float]:
        """Return the lowest ef_search with `target_recall`, else the highest, and its recall.

        `expected_ids` has shape (queries, 10) and holds the exact nearest neighbours.
        """
        with psycopg.connect(self.url) as connection:
            for ef_search in _EF_SEARCH_VALUES:
                connection.execute(f"SET hnsw.ef_search = {ef_search}")
                cursors = [
                    connection.execute(SEARCH_SQL, (row, 10)) for row in range(len(expected_ids))
                ]
                is_retrieved = [
                    np.isin(expected, [face_id for face_id, _ in cursor])
                    for expected, cursor in zip(expected_ids, cursors, strict=True)
                ]
                if np.mean(is_retrieved) >= target_recall:
                    break
        return ef_search, float(np.mean(is_retrieved))

    def get_url(self, ef_search: int) -> str:
        return f"{self.url}?options=-chnsw.ef_search%3D{ef_search}"


@contextmanager
def run_pgvector(faces: Floats, queries: Floats) -> Iterator[PgvectorServer]:
    """Start PostgreSQL with `faces` indexed. The slow index build is cached between runs."""
    if not _INSTALL_DIRECTORY.exists():
        command = ["micromamba", "create", "-qy", "-p", _INSTALL_DIRECTORY, "-c", "conda-forge"]
        subprocess.run([*command, "postgresql", "pgvector"], check=True)
    data_dir = _INSTALL_DIRECTORY / f"data-{hashlib.sha256(faces).hexdigest()[:16]}"
    if not data_dir.exists():
        data_dir.mkdir()
        if _PROCESS_OWNER:
            shutil.chown(data_dir, **_PROCESS_OWNER)
        _run_program("initdb", data_dir, "--username=peer", "--auth=trust")
    port = find_free_port()
    settings = f"-p {port} -h 127.0.0.1 -k '' {_SERVER_OPTIONS}"
    _run_program("pg_ctl", data_dir, "start", "-o", settings, "-l", data_dir / "log")
    url = f"postgresql://peer@127.0.0.1:{port}/postgres"
    try:
        with psycopg.connect(url) as connection:
            if connection.execute("SELECT to_regclass('faces')").fetchone() == (None,):
                connection.execute("CREATE EXTENSION vector")
                _create_vector_table(connection, "faces", faces)
                connection.execute(_CREATE_INDEX_SQL)
            connection.execute("DROP TABLE IF EXISTS queries")
            _create_vector_table(connection, "queries", queries)
        yield PgvectorServer(url)
    finally:
        _run_program("pg_ctl", data_dir, "stop")


def _run_program(program: str, data_dir: Path, *arguments: str | Path) -> None:
    command = [_INSTALL_DIRECTORY / "bin" / program, "-D", data_dir, *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=data_dir, **_PROCESS_OWNER)


def _create_vector_table(connection: psycopg.Connection, table: str, rows: Floats) -> None:
    dimension = rows.shape[1]
    connection.execute(
        f"CREATE TABLE {table} (id integer PRIMARY KEY, features vector({dimension}))"
    )
    # pgvector's binary format: the dimension and an unused 16-bit word, then big-endian floats.
    header = np.array([dimension, 0], ">u2").tobytes()
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["integer", "bytea"])
        for row_id, row in enumerate(rows):
            copy.write_row((row_id, header + row.astype(">f4").tobytes()))
    connection.execute(f"ANALYZE {table}")
