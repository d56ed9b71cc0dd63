import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
import sqlalchemy as sa

from facesearch.store.blobs import s3
from facesearch.store.db import postgres
from facesearch.store.db.database import Database
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    get_face_ids,
    make_file_parts,
    wait_for_job,
)
from harness.synthetic import generate_faces
from tests.deployment.relay import Relay


def assert_retryable_error(response, code):
    assert_error_response(response, 503, code)
    assert response.headers["retry-after"]
    assert "127.0.0.1" not in response.text


@contextmanager
def stop_temporarily(cluster):
    cluster.stop("immediate")
    try:
        yield
    finally:
        cluster.start()


@pytest.mark.parametrize("failure_mode", ["restart", "hang"])
def test_service_recovers_from_a_database_outage(
    failure_mode, start_replica, cluster, postgres_url
):
    with closing(Relay(cluster.port)) as relay:
        relay_url = postgres_url.replace(f":{cluster.port}/", f":{relay.port}/")
        url = f"{relay_url}?connect_timeout=2" if failure_mode == "hang" else postgres_url
        api = start_replica(database_url=url, metrics_key="for-prometheus")
        collection = CollectionApi.create(api, dimension=128)
        features, _ = generate_faces(30, 4)
        face_ids = collection.add_vectors(features[:100])

        def search(_=None):
            fields = {"face_id": face_ids[0], "k": 1000, "matches_only": False}
            return collection.post("/search/by-example", data=fields)

        def get_metrics():
            return api.get("/metrics", headers={"Authorization": "Bearer for-prometheus"})

        with ThreadPoolExecutor(8) as executor:
            list(executor.map(search, range(32)))  # Fill the pool with connections.
            with relay.pause_traffic() if failure_mode == "hang" else stop_temporarily(cluster):
                calls = (search, lambda: api.get("/readyz"), collection.delete, get_metrics)
                *error_responses, metrics = executor.map(lambda call: call(), calls, timeout=60)
                for response in error_responses:
                    assert_retryable_error(response, "database_unavailable")
                assert "facesearch_database_up 0.0" in metrics.text
                assert_status(api.get("/healthz"))
            for response in executor.map(search, range(32)):
                assert_status(response)
        face_ids += collection.add_vectors(features[100:])
        assert sorted(get_face_ids(assert_status(search())["results"])) == face_ids
        wait_for_job(api, collection.put("/index", json={"kind": "scan"}))


def test_dropped_idle_connections_are_replaced(cluster, postgres_url):
    with closing(Database(postgres_url)) as database:
        with database.connect(), database.connect():
            pass
        name = database.url.database
        cluster.execute(
            f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        with database.connect() as first, database.begin_write() as second:
            assert first.exec_driver_sql("SELECT 7").scalar() == 7
            assert second.exec_driver_sql("SELECT 7").scalar() == 7


def test_slow_statement_is_not_treated_as_a_hang(postgres_url):
    url = sa.make_url(postgres_url).set(drivername="postgresql+psycopg")
    with postgres.connect(url, probe_interval_seconds=0.1) as connection:
        assert connection.execute("SELECT 7 FROM pg_sleep(0.6)").fetchone() == (7,)


@pytest.mark.parametrize("failure_mode", ["refuse_connections", "pause_traffic"])
def test_service_recovers_from_a_storage_outage(
    failure_mode, start_replica, s3_server, s3_url, photos_by_person, monkeypatch
):
    monkeypatch.setattr(s3, "S3BlobStore", partial(s3.S3BlobStore, read_timeout_seconds=3))
    with closing(Relay(s3_server.port)) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
        api = start_replica(storage_url=s3_url)
        album = CollectionApi.create(api)
        (image,) = album.add_photos(photos_by_person[0][:1])
        batch = make_file_parts(
            "files", [photo for person in photos_by_person[1:11] for photo in person]
        )

        with getattr(relay, failure_mode)():
            start_time = time.monotonic()
            assert_retryable_error(album.post("/images", files=batch), "storage_unavailable")
            assert time.monotonic() - start_time < 60, "the photos timed out one by one"
            assert_retryable_error(api.get(image["image_url"]), "storage_unavailable")
            assert len(album.search_by_example(face_id=image["faces"][0]["id"])) == 1
            assert_status(api.get("/readyz"))

        assert api.get(image["image_url"]).content == photos_by_person[0][0].read_bytes()
        assert album.add_photos(photos_by_person[1][:1])[0]["status"] == "added"
        assert assert_status(album.get())["image_count"] == 2
