from datetime import UTC, datetime

from facesearch import Client
from harness.serving import ADMIN_KEY


def test_client_sets_updates_and_clears_expires_at(server, album):
    first_time, second_time = (datetime(year, 6, 1, tzinfo=UTC) for year in (2098, 2099))
    with Client(server.url, ADMIN_KEY) as client:
        client.create_collection("album", expires_at=first_time)
    assert album.info().expires_at == first_time
    assert album.update(expires_at=second_time).expires_at == second_time
    assert album.update(expires_at=None).expires_at is None
