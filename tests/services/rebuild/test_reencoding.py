import time
from datetime import timedelta

import pytest
import sqlalchemy as sa

from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.periodic_tasks import TaskIntervals
from facesearch.services.rebuild.index_switch import IndexSwitchService
from facesearch.store import schema
from facesearch.store.db.columns import get_utc_now
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    make_file_parts,
    make_group_photo,
    open_api,
    wait_for_job,
)


@pytest.mark.parametrize("recipe", ["pixels", "fused"])
def test_reencoding_preserves_ids_labels_and_classifiers(
    api, album, photos_by_person, recipe, monkeypatch
):
    for person_index, photos in enumerate(photos_by_person[:6]):
        album.add_photos(photos[3:8], label=f"p{person_index}")
    album.add_photos([make_group_photo(photos_by_person[4][8], photos_by_person[10][0])])
    assert_status(
        album.post(
            "/erasures",
            files=make_file_parts("examples", photos_by_person[10][1:4]),
            data={"dry_run": False},
        )
    )
    classifier = album.create_classifier(photos_by_person[4][:3])
    expected_labels = {
        face["id"]: face["label"] for face in assert_status(album.get("/faces"))["faces"]
    }
    build = IndexSwitchService.build_state

    def build_then_upload(*arguments):
        state = build(*arguments)
        (late_image,) = album.add_photos(photos_by_person[4][9:], label="p4")
        expected_labels[late_image["faces"][0]["id"]] = "p4"
        return state

    monkeypatch.setattr(IndexSwitchService, "build_state", build_then_upload)
    wait_for_job(api, album.post("/encodings", json={"recipe": recipe}))

    assert assert_status(album.get())["recipe"] == recipe
    hits = album.search_by_model(classifier["id"], matches_only=False, k=100)
    assert {hit["face_id"]: hit["label"] for hit in hits} == expected_labels
    assert {hit["label"] for hit in hits[:4]} <= {"p4", None}
    assert album.search_by_photos(photos_by_person[5][:3], matches_only=False)[0]["label"] == "p5"


def test_reencoding_requires_originals(api, vector_collection):
    for collection in (vector_collection, CollectionApi.create(api, keep_originals=False)):
        assert_error_response(
            collection.post("/encodings", json={"recipe": "pixels"}), 409, "no_originals"
        )


@pytest.mark.parametrize("backend", [None])
@pytest.mark.parametrize(
    ("clock_offset_hours", "grace_seconds", "expected_count"), [(-1, 600, 2), (1, 0, 1)]
)
def test_replaced_encoding_is_kept_for_the_grace_period_despite_a_clock_jump(
    settings, packs, photos_by_person, clock_offset_hours, grace_seconds, expected_count
):
    intervals = TaskIntervals(encoding_grace_seconds=grace_seconds)
    with open_api(settings, packs, intervals=intervals) as api:
        collection = CollectionApi.create(api)
        collection.add_photos(photos_by_person[0][:1])
        wait_for_job(api, collection.post("/encodings", json={"recipe": "deep"}))
        heartbeat_at = get_utc_now() + timedelta(hours=clock_offset_hours)
        with api.container.database.begin_write() as connection:
            connection.execute(schema.jobs.update().values(heartbeat_at=heartbeat_at))
        for _ in range(2):
            api.container.reencoding.delete_unused_encodings()
        with api.container.database.connect() as connection:
            assert len(connection.execute(sa.select(schema.encodings.c.id)).all()) == expected_count


@pytest.mark.parametrize("backend", [None])
def test_switch_is_visible_once_its_job_is_reported_done(api, album, monkeypatch):
    publish_state = CollectionRegistry._publish_after_commit

    def publish_state_late(registry, state):
        time.sleep(0.5)
        publish_state(registry, state)

    assert assert_status(album.get())["index"]["kind"] == "auto"
    monkeypatch.setattr(CollectionRegistry, "_publish_after_commit", publish_state_late)
    wait_for_job(api, album.put("/index", json={"kind": "scan"}))
    assert assert_status(album.get())["index"]["kind"] == "scan"
