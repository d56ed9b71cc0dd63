from contextlib import closing

import pytest

from facesearch.errors import SetupError, UnavailableError
from facesearch.store.db.database import Database
from harness.serving import CollectionApi
from harness.synthetic import generate_faces


@pytest.mark.parametrize(
    "url",
    ["db:hunter2", "mysql://me:hunter2@db/faces", "postgresql://me:hunter2@db:port/x", "sqlite://"],
)
def test_invalid_url_is_rejected_without_revealing_the_password(url):
    with pytest.raises(SetupError, match="FACESEARCH_DATABASE_URL") as error:
        Database(url)
    assert "hunter2" not in error.value.detail


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg"])
def test_postgres_url_accepts_scheme_aliases_and_options(cluster, scheme):
    url = cluster.get_url("postgres").replace("postgresql", scheme) + "?application_name=custom"
    with closing(Database(url)) as database, database.connect() as connection:
        assert connection.exec_driver_sql("SHOW application_name").scalar() == "custom"


def test_postgres_connection_error_is_logged_and_hidden_from_clients(cluster, caplog):
    with pytest.raises(UnavailableError) as error, Database(cluster.get_url("absent")).connect():
        pass
    assert '"absent" does not exist' in caplog.text
    assert "absent" not in error.value.detail


def test_failed_write_is_rolled_back(settings):
    settings.data_dir.mkdir()
    with closing(Database(settings.database)) as database:
        with database.begin_write() as connection:
            connection.exec_driver_sql("CREATE TABLE notes (note TEXT)")
        with pytest.raises(KeyError), database.begin_write() as connection:
            connection.exec_driver_sql("INSERT INTO notes VALUES ('lost')")
            raise KeyError
        with database.connect() as connection:
            assert connection.exec_driver_sql("SELECT * FROM notes").all() == []


@pytest.mark.parametrize("backend", ["postgres"], indirect=True)
def test_postgres_uses_an_index_scan_for_a_small_table(api):
    def explain_lookup_after(statement):
        with api.container.database.connect() as connection:
            connection.exec_driver_sql(statement)
            return connection.exec_driver_sql("EXPLAIN SELECT * FROM faces WHERE id = 1").scalar()

    assert "Index Scan using pk_faces" in explain_lookup_after("SELECT 1")
    CollectionApi.create(api, dimension=128).add_vectors(generate_faces(5, 10)[0])
    assert "Index Scan using pk_faces" in explain_lookup_after("ANALYZE faces")
