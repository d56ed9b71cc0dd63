import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from facesearch.errors import FaceSearchError, SetupError, UnavailableError
from facesearch.services.admin.backup import create_backup, restore_backup
from facesearch.services.admin.storage import open_database
from facesearch.settings import Settings
from facesearch.store.backup import file as backup_file
from facesearch.store.backup import transfer
from facesearch.store.backup.file import BackupWriter
from facesearch.store.blobs.base import generate_blob_key, make_storage_unavailable_error
from facesearch.store.blobs.directory import DirectoryBlobStore
from facesearch.store.blobs.factory import open_blob_store
from facesearch.store.db import migrate
from facesearch.store.db.database import read_installation
from harness.commands import assert_success, get_error_line, run_command
from harness.serving import (
    ADMIN_KEY,
    SHORT_TASK_INTERVALS,
    CollectionApi,
    assert_status,
    get_face_ids,
    make_auth_headers,
    open_api,
    wait_until,
)
from harness.synthetic import generate_faces

METADATA = {"city": "Zürich\t\\N\n", "zero": -0.0, "huge": 1e308, "none": None, "list": [1, "a"]}


def make_settings(data_dir, **values):
    return Settings(data_dir=data_dir, api_key=ADMIN_KEY, **values)


def remove_urls(value):
    if isinstance(value, dict):
        return {key: remove_urls(item) for key, item in value.items() if not key.endswith("_url")}
    return list(map(remove_urls, value)) if isinstance(value, list) else value


def read_service_state(api):
    album = CollectionApi(api)
    images = assert_status(album.get("/images"))["images"]
    people = assert_status(album.get("/classifiers"))["classifiers"]
    _, classifier = people  # The first person comes from a label.
    links = [image["image_url"] for image in images]
    links += [face["thumbnail_url"] for image in images for face in image["faces"]]
    links += [example["thumbnail_url"] for person in people for example in person["examples"]]
    results = album.search_by_model(classifier["id"], filter={"city": METADATA["city"]})
    return {
        "responses": remove_urls([images, people, assert_status(api.get("/v1/keys"))]),
        "matching_face_ids": get_face_ids(results),
        "pictures": [api.get(link).raise_for_status().content for link in links],
    }


@pytest.fixture
def api(settings, packs):
    with open_api(settings, packs, intervals=SHORT_TASK_INTERVALS) as client:
        yield client


@pytest.fixture(scope="module")
def backup(tmp_path_factory, packs, photos_by_person):
    """Back up a running SQLite service with the CLI, and record that service's state."""
    directory = tmp_path_factory.mktemp("backup")
    path, data_dir = directory / "backup", directory / "data"
    with open_api(make_settings(data_dir), packs) as api:
        album = CollectionApi.create(api)
        for image in album.add_photos(photos_by_person[0][:2] + photos_by_person[1][:1], label="Å"):
            assert_status(album.patch(f"/images/{image['id']}", json={"metadata": METADATA}))
        album.create_classifier(photos_by_person[0][3:5])
        key = assert_status(api.post("/v1/keys", json={"name": "app", "scope": "search"}), 201)
        output = assert_success(run_command("backup", path, "--data-dir", data_dir))
        assert "images: 3, faces: 3, files: 8" in output
        return SimpleNamespace(
            path=path,
            data_dir=data_dir,
            state=read_service_state(api),
            key=key["key"],
            image_url=image["image_url"],
        )


def test_backup_round_trips_through_postgres_and_s3(
    backup, tmp_path, packs, photos_by_person, blank_postgres_url, s3_url
):
    assert len(backup.state["matching_face_ids"]) == 2
    assert backup.path.stat().st_mode & 0o077 == 0
    stores = {"database_url": blank_postgres_url, "storage_url": s3_url}
    assert_success(run_command("restore", backup.path, data_dir=tmp_path / "postgres", **stores))
    postgres_settings = make_settings(tmp_path / "postgres", **stores)
    with open_api(postgres_settings, packs) as api:
        assert read_service_state(api) == backup.state
        assert_status(api.get("/v1/collections", headers=make_auth_headers(backup.key)))
        assert api.get(backup.image_url).is_client_error
        create_backup(postgres_settings, tmp_path / "second")
        assert CollectionApi(api).add_photos(photos_by_person[2][:1])[0]["id"] == 4

    sqlite_settings = make_settings(tmp_path / "sqlite")
    restore_backup(tmp_path / "second", sqlite_settings)
    with open_api(sqlite_settings, packs) as api:
        assert read_service_state(api) == backup.state
    epochs = set()
    for settings in (make_settings(backup.data_dir), postgres_settings, sqlite_settings):
        with open_database(settings) as database, database.connect() as connection:
            epochs.add(read_installation(connection)[0])
    assert len(epochs) == 3


def test_backup_is_consistent_during_concurrent_uploads_and_deletes(
    api, settings, tmp_path, packs, photos_by_person, monkeypatch
):
    album = CollectionApi.create(api)
    photos = [person_photos[0] for person_photos in photos_by_person]
    current_ids = [image["id"] for image in album.add_photos(photos[:2])]
    initial_ids = list(current_ids)
    add_table = BackupWriter.add_table

    def add_table_then_write(writer, name, *arguments):
        add_table(writer, name, *arguments)
        if name in ("collections", "images", "faces"):
            assert_status(album.delete(f"/images/{current_ids.pop(0)}"), 204)
            current_ids.append(album.add_photos([photos.pop()])[0]["id"])

    monkeypatch.setattr(BackupWriter, "add_table", add_table_then_write)
    assert create_backup(settings, tmp_path / "backup").missing_blobs == 0
    assert set(current_ids).isdisjoint(initial_ids)
    wait_until(lambda: len(list(api.container.blobs.list())) == 4)  # Deferred deletes have run.

    restore_backup(tmp_path / "backup", make_settings(tmp_path / "restored"))
    with open_api(make_settings(tmp_path / "restored"), packs) as restored:
        images = assert_status(CollectionApi(restored).get("/images"))["images"]
        assert [image["id"] for image in images] == initial_ids
        assert [restored.get(image["image_url"]).content for image in images] == [
            photo.read_bytes() for photo in photos[:2]
        ]
        results = CollectionApi(restored).search_by_example(face_id=1, matches_only=False)
        assert sorted(result["image_id"] for result in results) == initial_ids


def test_interrupted_restore_blocks_startup_and_can_be_retried(
    backup, tmp_path, packs, monkeypatch
):
    target = make_settings(tmp_path / "target")
    insert = transfer.insert_tuples

    def insert_until_faces(connection, name, *arguments):
        if name == "faces":
            raise KeyboardInterrupt
        insert(connection, name, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transfer, "insert_tuples", insert_until_faces)
        restore_backup(backup.path, target)
    with pytest.raises(SetupError, match="did not finish"), open_api(target, packs):
        pass
    restore_backup(backup.path, target)
    with open_api(target, packs) as api:
        assert read_service_state(api) == backup.state


def test_backup_of_an_earlier_format_is_migrated_on_restore(backup, tmp_path, monkeypatch):
    scripts = shutil.copytree(migrate.find_script_directory(), tmp_path / "alembic")
    (scripts / "versions" / "later.py").write_text(
        "from alembic import op\n"
        f"revision, down_revision = 'later', {migrate.get_latest_format_version()!r}\n"
        "def upgrade():\n"
        "    op.execute('ALTER TABLE faces RENAME COLUMN label TO person')\n"
    )
    monkeypatch.setattr(migrate, "find_script_directory", lambda: scripts)
    target = make_settings(tmp_path / "target")
    restore_backup(backup.path, target)
    with open_database(target) as database, database.connect() as connection:
        assert connection.exec_driver_sql("SELECT person FROM faces").scalars().all() == ["Å"] * 3


@pytest.mark.parametrize(
    ("corruption", "code"),
    [
        ("UPDATE faces SET label = 'B' WHERE id = 2", "bad_backup"),
        ("DELETE FROM face_features WHERE face_id = 3", "bad_backup"),
        ("UPDATE backup_blobs SET data = substr(data, 2) WHERE rowid = 5", "bad_backup"),
        ("UPDATE backup_blobs SET key = '../../x' WHERE rowid = 5", "bad_backup"),
        ("DELETE FROM backup_blobs WHERE rowid = 5", "bad_backup"),
        ("DELETE FROM backup_contents", "bad_backup"),
        ("PRAGMA user_version = 2", "newer_format"),
        (lambda data: data[: len(data) // 2], "bad_backup"),
        (lambda data: b"", "bad_backup"),
        (lambda data: b"not a backup" * 100, "bad_backup"),
    ],
)
def test_corrupt_backup_is_rejected_before_any_write(backup, tmp_path, corruption, code):
    file, data = tmp_path / "damaged", backup.path.read_bytes()
    file.write_bytes(corruption(data) if callable(corruption) else data)
    if not callable(corruption):
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(corruption)
    target = make_settings(tmp_path / "target")
    with pytest.raises(FaceSearchError) as error:
        restore_backup(file, target)
    assert error.value.code == code
    assert list(open_blob_store(target.storage).list()) == []
    assert restore_backup(backup.path, target).blobs == 8


def test_restore_requires_an_empty_database_and_storage(backup, settings, tmp_path):
    with open_database(settings), pytest.raises(FaceSearchError, match="database is not empty"):
        restore_backup(backup.path, settings)
    other = make_settings(tmp_path / "other")
    open_blob_store(other.storage).put({generate_blob_key(1): b"another service's"})
    with pytest.raises(FaceSearchError, match="storage is not empty"):
        restore_backup(backup.path, other)


def test_backup_neither_overwrites_a_file_nor_creates_a_database(backup, tmp_path):
    with pytest.raises(FaceSearchError, match="exists already"):
        create_backup(make_settings(backup.data_dir), backup.path)
    with pytest.raises(SetupError, match="no facesearch data"):
        create_backup(make_settings(tmp_path), tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []


def test_failed_backup_leaves_no_file(backup, tmp_path, monkeypatch):
    def raise_unavailable(*_):
        raise make_storage_unavailable_error("simulated outage")

    monkeypatch.setattr(DirectoryBlobStore, "get", raise_unavailable)
    with pytest.raises(UnavailableError):
        create_backup(make_settings(backup.data_dir), tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []


def test_backup_reports_missing_blobs(backup, tmp_path, directory_url):
    process = run_command(
        "backup", tmp_path / "backup", data_dir=backup.data_dir, storage_url=directory_url
    )
    assert "lacks 8 stored files" in get_error_line(process)


def test_backup_and_restore_stream_their_rows(settings, packs, tmp_path, monkeypatch):
    for module in (backup_file, transfer):
        monkeypatch.setattr(module, "ROW_BATCH_SIZE", 100)
    features = np.tile(generate_faces(100, 10)[0], (8, 4))
    with open_api(settings, packs) as api:
        CollectionApi.create(api, dimension=512).add_vectors(features)
    tracemalloc.start()
    try:
        create_backup(settings, tmp_path / "backup")
        contents = restore_backup(tmp_path / "backup", make_settings(tmp_path / "restored"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert {table.name: table.rows for table in contents.tables}["face_features"] == len(features)
    assert peak < features.size * 4 * 0.75
