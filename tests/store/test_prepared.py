import pytest
import sqlalchemy as sa

from facesearch.errors import UnavailableError
from facesearch.store.db.columns import build_bound_in_clause
from facesearch.store.db.prepared import PreparedQuery
from facesearch.store.schema import collections


def test_rows_equal_those_of_sqlalchemy(api, album):
    """The table has JSON, Boolean and time columns, and the statement has a constant."""
    statement = sa.select(collections).where(
        build_bound_in_clause(collections.c.id), collections.c.name == album.name
    )
    with api.container.database.connect() as connection:
        rows = PreparedQuery(statement).fetch_rows(connection, ids=[1, 2])
        expected_row = connection.execute(statement, {"ids": [1, 2]}).one()
    assert list(map(repr, map(tuple, rows))) == [repr(tuple(expected_row))]


@pytest.mark.parametrize("backend", [None])
def test_driver_error_is_reported_as_an_outage(api):
    query = PreparedQuery(sa.select(sa.table("missing", sa.column("id"))))
    with pytest.raises(UnavailableError), api.container.database.connect() as connection:
        query.fetch_rows(connection)
