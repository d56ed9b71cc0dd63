"""Collections that nobody uses are not loaded, and one collection's fault stays with it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import sqlalchemy as sa

from facesearch.index.index import Index
from facesearch.services.collections import registry
from facesearch.store import schema
from harness.serving import (
    SHORT_TASK_INTERVALS,
    CollectionApi,
    assert_error_response,
    assert_status,
    list_all_items,
    open_api,
    wait_for_job,
    wait_until,
)
from harness.synthetic import generate_faces

only_sqlite = pytest.mark.parametrize("backend", [None])


def create_collections(api, **face_counts):
    for name, face_count in face_counts.items():
        CollectionApi.create(api, name, dimension=128).add_vectors(generate_faces(face_count, 1)[0])


def list_loaded_names(api):
    return sorted(state.name for state in api.container.registry.list_states())


def execute_statement(api, statement):
    with api.container.database.begin_write() as connection:
        connection.execute(statement)


def update_row(api, name, **values):
    execute_statement(api, schema.collections.update().filter_by(name=name).values(values))


@only_sqlite
def test_small_collection_is_loaded_on_use_and_unloaded_when_idle(settings, packs, monkeypatch):
    monkeypatch.setattr(registry, "_MIN_RESIDENT_FACES", 10)
    with open_api(settings, packs) as api:
        create_collections(api, small=3, large=10)
        api.container.index_maintenance.save_all()
        expected = list_all_items(api, "/v1/collections")
    with open_api(settings, packs) as api:
        assert_status(api.get("/readyz"))
        listed = list_all_items(api, "/v1/collections")
        assert list_loaded_names(api) == ["large"]
        for collection in (*listed, *expected):
            assert collection["index"].pop("bytes")
        assert listed == expected
        assert (
            len(CollectionApi(api, "small").search_by_example(face_id=1, matches_only=False)) == 3
        )
        assert list_loaded_names(api) == ["large", "small"]
        for _ in range(2):
            api.container.registry.unload_idle_states()
        assert list_loaded_names(api) == ["large"]


@only_sqlite
def test_idle_polling_runs_no_statement_per_collection(api):
    def count_statements():
        statements = []

        def record_statement(*arguments):
            statements.append(arguments[2])

        tasks = api.container._background_tasks
        for _ in range(2):  # The first pass does the work that the writes have left.
            statements.clear()
            sa.event.listen(sa.Engine, "before_cursor_execute", record_statement)
            tasks.registry.refresh_loaded_states()
            tasks.index_maintenance.compact_and_save()
            tasks.index_maintenance.delete_stale_snapshots()
            tasks.expiration.delete_expired_data()
            sa.event.remove(sa.Engine, "before_cursor_execute", record_statement)
        return len(statements)

    for runner in api.container._runners:
        runner.stop()
    CollectionApi.create(api, "first", dimension=4, retention_days=30)
    expected = count_statements()
    for index in range(10):
        CollectionApi.create(api, f"event-{index}", dimension=4, retention_days=30)
    assert count_statements() == expected


def test_expiry_and_retention_apply_to_unloaded_collections(settings, packs):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    with open_api(settings, packs) as api:
        create_collections(api, expired=2, retained=2, kept=2)
    with open_api(settings, packs) as api:
        execute_statement(api, schema.faces.update().values(created_at=yesterday))
        update_row(api, "expired", expires_at=yesterday)
        update_row(api, "retained", retention_days=0.5)
        update_row(api, "kept", retention_days=2)

        def count_faces():
            return {
                row["name"]: row["face_count"] for row in list_all_items(api, "/v1/collections")
            }

        wait_until(lambda: count_faces() == {"retained": 0, "kept": 2})
        assert not list_loaded_names(api)
    code_counts = []
    for snapshot in sorted(settings.snapshot_dir.iterdir()):
        with np.load(snapshot) as arrays:
            code_counts.append((snapshot.name[0], arrays["codes"].any(axis=1).sum()))
    assert code_counts == [("2", 0), ("3", 2)]


@only_sqlite
def test_collection_without_its_milvus_can_be_listed_changed_and_deleted(settings, packs):
    with open_api(settings, packs) as api:
        create_collections(api, healthy=2, switched=2, deleted=2)
        for name in ("switched", "deleted"):
            update_row(api, name, index_options={"kind": "milvus"})
    with open_api(settings, packs, intervals=SHORT_TASK_INTERVALS) as api:
        assert_status(api.get("/readyz"))
        kinds = [row["index"]["kind"] for row in list_all_items(api, "/v1/collections")]
        assert kinds == ["auto", "milvus", "milvus"]
        assert CollectionApi(api, "healthy").search_by_example(face_id=1)
        switched = CollectionApi(api, "switched")
        search_response = switched.post("/search/by-example", data={"face_id": 3})
        assert_error_response(search_response, 422, "milvus_not_set")
        assert assert_status(switched.patch(json={"retention_days": 9}))["retention_days"] == 9
        wait_for_job(api, switched.put("/index", json={"kind": "scan"}))
        assert switched.search_by_example(face_id=3)
        assert_status(CollectionApi(api, "deleted").delete(), 204)


@only_sqlite
def test_compacted_snapshot_of_another_worker_is_loaded_instead_of_compacting(
    settings, packs, monkeypatch
):
    with open_api(settings, packs) as api:
        for runner in api.container._runners:
            runner.stop()
        create_collections(api, people=2000)
        state = api.container.registry.get_state("people")
        assert state.index.needs_compaction
        snapshots = api.container.index_maintenance._snapshots
        type(snapshots)(settings.snapshot_dir, snapshots._epoch, settings.run_dir).save_snapshot(
            state
        )
        monkeypatch.delattr(Index, "compact")
        api.container.index_maintenance.compact_and_save()
        index = api.container.registry.get_state("people").index
        assert (index.needs_compaction, len(index)) == (False, 2000)
