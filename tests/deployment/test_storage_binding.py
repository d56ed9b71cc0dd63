"""No database deletes the files or the snapshots of another."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from facesearch.errors import SetupError
from facesearch.services.admin.backup import create_backup, restore_backup
from facesearch.services.admin.check import ConsistencyChecker
from facesearch.services.admin.storage import open_database
from facesearch.services.admin.storage_binding import StorageBinding
from facesearch.settings import Settings
from facesearch.store.blobs.factory import open_blob_store
from facesearch.store.repositories import collections
from harness.commands import get_error_line, run_command
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_error_response,
    find_inconsistencies,
    make_file_parts,
    open_api,
)
from tests.robustness.test_formats import extract_fixture


@pytest.fixture(params=["directory_url", "s3_url"])
def storage_url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def make_settings(tmp_path, storage_url):
    """Return a factory of settings that differ in database but share all other storage."""

    def make_settings(database_name, **overrides):
        values = {
            "data_dir": tmp_path / "data",
            "database_url": f"sqlite:///{tmp_path / database_name}.db",
            "storage_url": storage_url,
            "api_key": ADMIN_KEY,
        }
        return Settings(**values | overrides)

    return make_settings


@pytest.fixture
def owner(make_settings, packs, photos_by_person):
    settings = make_settings("owner")
    with open_api(settings, packs) as api:
        CollectionApi.create(api).add_photos(photos_by_person[0][:1])
    return settings


directory_only = pytest.mark.parametrize("storage_url", ["directory_url"], indirect=True)


def list_keys(settings):
    return set(open_blob_store(settings.storage).list())


def list_markers(settings):
    return list(open_blob_store(settings.storage).list_directory("installations"))


def delete_markers(settings):
    """Simulate release 0.1.0, which wrote the same files without a marker."""
    keys = [f"installations/{name}" for name in list_markers(settings)]
    open_blob_store(settings.storage).delete(keys)


def apply_repairs(settings):
    with open_database(settings) as database:
        for inconsistency in ConsistencyChecker(settings, database).find_inconsistencies():
            if inconsistency.repair:
                inconsistency.repair()


def assert_start_is_refused(settings, packs):
    with pytest.raises(SetupError, match="belongs to another database"), open_api(settings, packs):
        pass


@pytest.mark.parametrize("has_marker", [True, False])
def test_another_database_neither_starts_nor_repairs(owner, make_settings, packs, has_marker):
    if not has_marker:
        delete_markers(owner)
    keys, other = list_keys(owner), make_settings("other")
    assert_start_is_refused(other, packs)
    with open_database(other) as database, database.begin_write() as connection:
        collections.insert_collection(connection, "people", keep_originals=True, index_options={})
    apply_repairs(other)
    assert "belongs to another database" in find_inconsistencies(other)[0]
    with open_database(other) as database, pytest.raises(SetupError):
        ConsistencyChecker(other, database).storage_binding.claim()
    assert list_keys(owner) == keys

    with open_api(owner, packs):
        assert len(list_markers(owner)) == 1
    assert not find_inconsistencies(owner)


@directory_only
def test_unmarked_storage_with_unknown_files_needs_an_explicit_claim(owner, packs):
    delete_markers(owner)
    open_blob_store(owner.storage).put(
        {(unknown_key := "1/00/" + "0" * 32): b"another database's photo"}
    )
    with open_api(owner, packs):
        assert not list_markers(owner)

    def run_check(*options):
        variables = {"database_url": owner.database, "storage_url": owner.storage}
        return run_command("check", *options, data_dir=owner.data_dir, **variables)

    assert "--claim-storage" in run_check("--repair").stdout
    assert "without --repair" in get_error_line(run_check("--claim-storage", "--repair"))
    assert unknown_key in run_check("--claim-storage").stdout
    assert unknown_key in list_keys(owner)
    apply_repairs(owner)
    assert unknown_key not in list_keys(owner)


@directory_only
def test_two_databases_that_started_on_empty_storage_keep_their_files(
    make_settings, packs, photos_by_person, tmp_path
):
    first, second = make_settings("first"), make_settings("second", data_dir=tmp_path / "second")
    with open_api(first, packs) as first_api, open_api(second, packs) as second_api:
        for api in (first_api, second_api):
            CollectionApi.create(api).add_photos(photos_by_person[0][:1])
    apply_repairs(first)
    apply_repairs(second)
    assert len(list_keys(first)) == 4


def test_a_restored_database_owns_its_new_storage_only(owner, make_settings, packs, tmp_path):
    create_backup(owner, tmp_path / "backup")
    restored = make_settings("restored", storage_url=f"{owner.storage}-restored")
    restore_backup(tmp_path / "backup", restored)
    assert len(list_markers(restored)) == 1
    assert_start_is_refused(make_settings("restored"), packs)
    assert_start_is_refused(make_settings("owner", storage_url=restored.storage), packs)
    with open_api(restored, packs):
        assert not list(restored.data_dir.glob("indexes-*"))
    assert not find_inconsistencies(restored)


@directory_only
def test_a_restore_into_marked_empty_storage_starts(owner, make_settings, packs, tmp_path):
    create_backup(owner, tmp_path / "backup")
    unused = make_settings("unused", storage_url=f"{owner.storage}-used")
    with open_api(unused, packs):
        pass
    restored = make_settings("restored", storage_url=unused.storage)
    restore_backup(tmp_path / "backup", restored)
    with open_api(restored, packs):
        assert len(list_markers(restored)) == 2
    assert not find_inconsistencies(restored)
    assert_start_is_refused(unused, packs)


def test_concurrent_replicas_write_one_marker(make_settings, postgres_url):
    settings = make_settings("replicas", database_url=postgres_url)
    with open_database(settings) as database, ThreadPoolExecutor(4) as executor:
        bindings = [StorageBinding(database, open_blob_store(settings.storage)) for _ in range(4)]
        list(executor.map(StorageBinding.bind, bindings))
        assert all(binding.is_sole_owner() for binding in bindings)


@directory_only
def test_storage_that_was_unavailable_at_start_is_verified_before_a_write(
    owner, make_settings, packs, photos_by_person, tmp_path
):
    marker_directory = tmp_path / "blobs" / "installations"
    shutil.move(marker_directory, tmp_path / "markers")
    marker_directory.write_text("Listing this path fails.")
    with open_api(make_settings("other"), packs) as api:
        marker_directory.unlink()
        shutil.move(tmp_path / "markers", marker_directory)
        response = CollectionApi.create(api).post(
            "/images", files=make_file_parts("files", photos_by_person[1][:1])
        )
        assert_error_response(response, 503, "storage_unavailable")
    assert len(list_keys(owner)) == 2


@directory_only
def test_snapshots_survive_a_start_with_another_database(owner, make_settings, packs):
    (snapshot,) = owner.snapshot_dir.iterdir()
    modified_at = snapshot.stat().st_mtime_ns
    with open_api(make_settings("other", storage_url=None), packs) as api:
        CollectionApi.create(api)
    apply_repairs(owner)
    with open_api(owner, packs):
        assert snapshot.stat().st_mtime_ns == modified_at
    assert len(list(owner.data_dir.glob("indexes-*/*.npz"))) == 1


def test_repair_with_another_database_keeps_the_files_of_format_0001(tmp_path, postgres_url):
    extract_fixture("0001.tar.xz", tmp_path)
    owner = Settings(data_dir=tmp_path / "data")
    other = Settings(data_dir=owner.data_dir, database_url=postgres_url)
    keys = list_keys(owner)
    assert keys
    with open_database(other) as database, database.begin_write() as connection:
        for index in range(10):  # so that every stored key has a known collection id
            collections.insert_collection(
                connection, f"c{index}", keep_originals=True, index_options={}
            )
    result = run_command("check", "--repair", data_dir=other.data_dir, database_url=postgres_url)
    assert (result.returncode, list_keys(owner)) == (1, keys)
    assert "belongs to another database" in result.stdout
    with open_database(owner) as database:
        binding = StorageBinding(database, open_blob_store(owner.storage))
        binding.bind()
        assert binding.is_sole_owner()
