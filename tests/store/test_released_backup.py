"""A backup made by release 0.1.0 restores completely.

`0001.backup.xz` is that release's `facesearch backup` of the data directory in `0001.tar.xz`, so
the responses recorded in the archive apply to it. Never regenerate it with later code.
"""

import lzma

import pytest

from facesearch.services.admin.backup import restore_backup
from harness.serving import (
    assert_status,
    find_inconsistencies,
    make_auth_headers,
    make_file_parts,
    open_api,
    wait_until,
)
from scripts.make_fixture import FIXTURE_DIRECTORY, read_api_state
from tests.robustness.test_formats import assert_recorded_state, extract_fixture


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return extract_fixture("0001.tar.xz", tmp_path_factory.mktemp("fixture"))


@pytest.fixture
def restored_settings(empty_settings, tmp_path):
    backup_path = tmp_path / "backup"
    backup_path.write_bytes(lzma.decompress((FIXTURE_DIRECTORY / "0001.backup.xz").read_bytes()))
    assert restore_backup(backup_path, empty_settings).revision == "0001"
    return empty_settings


def test_restored_backup_serves_the_recorded_responses(
    restored_settings, record, packs, photos_by_person
):
    probe = make_file_parts("examples", photos_by_person[4][6:8])
    with open_api(restored_settings.model_copy(update={"job_threads": 0}), packs) as api:
        actual = read_api_state(api)
        for key_name, status in [("guest", 200), ("revoked", 401)]:
            headers = make_auth_headers(record["secrets"][key_name])
            response = api.post("/v1/collections/album/search", headers=headers, files=probe)
            assert_status(response, status)
    assert_recorded_state(actual, record["answers"])
    assert not find_inconsistencies(restored_settings)


@pytest.mark.parametrize("empty_settings", ["sqlite"], indirect=True)
def test_queued_import_finishes_after_the_restore(restored_settings, record, packs):
    job_url = f"/v1/jobs/{record['waiting_job_id']}"
    with open_api(restored_settings, packs) as api:
        wait_until(lambda: assert_status(api.get(job_url))["state"] == "done")
        assert assert_status(api.get(job_url))["result"]["added"] == 1
