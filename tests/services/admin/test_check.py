import shutil

import pytest
import sqlalchemy as sa
from typer import Exit

from facesearch.cli.check import check
from facesearch.store import schema
from harness.commands import get_error_line, run_command
from harness.serving import CollectionApi, assert_status, get_face_ids, open_api, wait_until


@pytest.fixture
def run_check(settings, monkeypatch, capsys):
    """Return a function that runs the command in-process and returns (exit status, output)."""
    monkeypatch.setenv("FACESEARCH_DATABASE_URL", settings.database)

    def run_in_process(**options):
        try:
            check(settings.data_dir, **options)
        except Exit as exit_error:
            return exit_error.exit_code, capsys.readouterr().out
        return 0, capsys.readouterr().out

    return run_in_process


@pytest.fixture
def album(api, photos_by_person):
    collection = CollectionApi.create(api)
    collection.images = collection.add_photos(photos_by_person[4][:2])
    collection.create_classifier(photos_by_person[4][2:3])
    api.container.index_maintenance.save_all()
    return collection


def execute_statement(api, statement):
    with api.container.database.begin_write() as connection:
        return (
            connection.scalar(statement) if statement.is_select else connection.execute(statement)
        )


def test_orphans_counts_and_thumbnails_are_repaired_while_serving(api, album, settings, run_check):
    assert run_check()[0] == 0
    link = album.images[0]["faces"][0]["thumbnail_url"]
    thumbnail, blob_directory = api.get(link).content, settings.data_dir / "blobs"
    thumbnail_path = blob_directory / execute_statement(
        api, sa.select(schema.faces.c.thumbnail_key).filter_by(id=1)
    )
    thumbnail_path.rename(orphan := thumbnail_path.with_name("0" * 32))
    (blob_directory / "notes.txt").write_text("not ours")
    execute_statement(api, schema.collections.update().values(face_count=7))
    execute_statement(api, schema.counters.update().filter_by(name="faces").values(last_id=1))

    status, report = run_check()
    assert status == 1
    assert "Inconsistencies: 4. Fixable with --repair: 4." in report
    assert orphan.exists()

    assert run_check(repair=True)[0] == run_check()[0] == 0
    assert not orphan.exists()
    assert (blob_directory / "notes.txt").exists()
    assert api.get(link).content == thumbnail
    wait_until(lambda: assert_status(album.get())["face_count"] == 2)


def test_unrepairable_rows_are_reported_until_deleted(api, album, settings, run_check):
    key = execute_statement(api, sa.select(schema.images.c.original_key).filter_by(id=1))
    (settings.data_dir / "blobs" / key).unlink()
    execute_statement(
        api, schema.face_features.update().filter_by(face_id=2).values(features=b"short")
    )
    status, report = run_check(repair=True)
    assert status == 1
    assert "of photo 1 is missing" in report
    assert "face 2 has no features" in report
    for path in ("/faces/2", "/images/1"):
        assert_status(album.delete(path), 204)
    assert run_check()[0] == 0


def test_inconsistent_index_is_rebuilt_by_the_running_server(api, album, run_check):
    execute_statement(api, schema.faces.delete().filter_by(id=2))
    assert "the index is wrong about 1 faces" in run_check()[1]
    assert run_check(repair=True)[0] == 0
    wait_until(lambda: assert_status(album.get())["index"]["faces"] == 1)
    assert get_face_ids(album.search_by_example(face_id=1)) == [1]


def test_corrupt_snapshot_is_reported_and_outdated_one_is_accepted(
    settings, packs, photos_by_person, run_check
):
    with open_api(settings, packs) as api:
        CollectionApi.create(api).add_photos(photos_by_person[0][:2])
    (snapshot,) = settings.snapshot_dir.iterdir()
    old_snapshot = snapshot.read_bytes()
    with open_api(settings, packs) as api:
        CollectionApi(api).add_photos(photos_by_person[0][2:3])
        assert_status(CollectionApi(api).delete("/faces/1"), 204)
    snapshot.write_bytes(old_snapshot)
    assert run_check()[0] == 0
    snapshot.write_bytes(old_snapshot[:-99])
    assert run_check()[0] == 1
    assert run_check(repair=True)[0] == 0
    assert not snapshot.exists()


@pytest.mark.parametrize("backend", [None])
def test_repair_with_an_outdated_copy_keeps_newer_files(
    settings, packs, photos_by_person, tmp_path, run_check
):
    def list_blob_paths():
        return set(settings.data_dir.glob("blobs/*/*/*"))

    database_file, copy = settings.data_dir / "facesearch.db", tmp_path / "copy.db"
    with open_api(settings, packs) as api:
        CollectionApi.create(api).add_photos(photos_by_person[0][:1])
    shutil.copy(database_file, copy)
    old_paths = list_blob_paths()
    with open_api(settings, packs) as api:
        CollectionApi(api).add_photos(photos_by_person[0][1:2])
    newer_paths = list_blob_paths() - old_paths
    shutil.copy(copy, database_file)
    # The copy is detected even after it has stored a later photo under the same id.
    with open_api(settings, packs) as api:
        CollectionApi(api).add_photos(photos_by_person[0][2:3])
    all_paths = list_blob_paths()

    status, report = run_check(repair=True)
    assert (status, len(newer_paths), list_blob_paths()) == (1, 2, all_paths)
    assert "outdated copy" in report
    assert run_check(repair=True, delete_newer_files=True)[0] == 0
    assert list_blob_paths() == all_paths - newer_paths


@pytest.mark.parametrize("backend", [None])
def test_repair_deletes_no_blob_when_database_is_corrupt(settings, packs, photos_by_person):
    with open_api(settings, packs) as api:
        (image,) = CollectionApi.create(api).add_photos(photos_by_person[0][:1])
    file = settings.data_dir / "facesearch.db"
    digest = image["sha256"].encode()  # It is in a row and in an index, which then disagree.
    file.write_bytes(file.read_bytes().replace(digest, digest[::-1], 1))
    result = run_command("check", "--repair", data_dir=settings.data_dir)
    assert result.returncode == 1
    assert "The database is damaged" in result.stdout
    assert len(list(settings.data_dir.glob("blobs/*/*/*"))) == 2


def test_check_fails_on_directory_without_database(tmp_path):
    assert "contains no database" in get_error_line(run_command("check", "--data-dir", tmp_path))
    assert not list(tmp_path.iterdir())
