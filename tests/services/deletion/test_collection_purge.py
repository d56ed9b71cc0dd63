"""A large collection is hidden in one short transaction, and its rows are deleted in batches."""

import pytest
import sqlalchemy as sa

from facesearch.errors import UnavailableError
from facesearch.store import schema
from facesearch.store.repositories import collection_purge
from harness.serving import (
    SHORT_TASK_INTERVALS,
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    open_api,
    wait_until,
)


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr(collection_purge, "BATCH_SIZE", 2)


def count_rows(api):
    tables = (schema.collections, schema.faces, schema.images, schema.classifiers)
    with api.container.database.connect() as connection:
        return [connection.scalar(sa.select(sa.func.count()).select_from(t)) for t in tables]


def test_rows_and_blobs_are_gone_when_the_request_returns(api, album, photos_by_person):
    album.add_photos(photos_by_person[0][:3], label="ann")
    assert_status(album.delete(), 204)
    assert count_rows(api) == [0, 0, 0, 0]
    assert not list(api.container.blobs.list())


def test_interrupted_purge_stays_hidden_and_resumes(settings, packs, photos_by_person, monkeypatch):
    def fail_batch(*_):
        raise UnavailableError("database_unavailable", "Injected by the test.")

    with monkeypatch.context() as patch, open_api(settings, packs) as api:
        patch.setattr(collection_purge, "purge_batch", fail_batch)
        album = CollectionApi.create(api)
        image = album.add_photos(photos_by_person[0][:3], label="ann")[0]
        (example,) = album.create_classifier(photos_by_person[1][:1], "bo")["examples"]
        assert_status(album.delete(), 204)
        assert count_rows(api) == [1, 3, 3, 2]
        assert_error_response(album.get(), 404, "collection_not_found")
        assert assert_status(api.get("/v1/collections"))["collections"] == []
        for url in (
            image["image_url"],
            image["faces"][0]["thumbnail_url"],
            example["thumbnail_url"],
        ):
            assert_error_response(api.get(url), 404, "picture_not_stored")
        assert assert_status(CollectionApi.create(api).get())["face_count"] == 0
    with open_api(settings, packs, intervals=SHORT_TASK_INTERVALS) as api:
        wait_until(lambda: count_rows(api) == [1, 0, 0, 0] and not list(api.container.blobs.list()))
    assert not find_inconsistencies(settings)
