from functools import partial

import pytest

from harness.commands import assert_success, get_error_line, run_command
from harness.serving import make_auth_headers, run_server


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))


def test_commands_use_saved_key_and_save_replaces_it(tmp_path, make_directory, photos_by_person):
    data_dir, photo = tmp_path / "data", photos_by_person[0][0]
    with run_server(data_dir, api_key="") as server:
        run_cli = partial(run_command, url=server.url)
        assert_success(run_cli("ingest", make_directory({"1.pgm": photo}), "-c", "album"))
        initial_secret = (data_dir / "api-key").read_text().strip()
        (data_dir / "api-key").unlink()
        assert "FACESEARCH_API_KEY" in get_error_line(run_cli("search", photo, "-c", "album"))

        secret = assert_success(run_cli("keys", "create", "--name", "new", "--save")).strip()
        assert (data_dir / "api-key").stat().st_mode & 0o777 == 0o600
        assert_success(run_cli("keys", "revoke", 1))
        assert "1.pgm" in assert_success(run_cli("search", photo, "-c", "album"))
        assert (
            server.client.get("/v1/keys", headers=make_auth_headers(initial_secret)).status_code
            == 401
        )
        assert server.client.get("/v1/keys", headers=make_auth_headers(secret)).status_code == 200
    assert "contains no database" in get_error_line(run_cli("keys", "create", "--scope", "find"))


def test_keys_are_managed_without_server(tmp_path):
    run_keys = partial(run_command, "keys", data_dir=tmp_path / "data")
    assert "contains no database" in get_error_line(run_keys("list"))
    secret = assert_success(
        run_keys("create", "--scope", "find", "--name", "a\x1bpp", "-c", "gala")
    ).strip()
    listing = assert_success(run_keys("list"))
    key_id, scope, _, *rest = listing.splitlines()[1].split()
    assert [key_id, scope, *rest] == ["1", "find", "-", "-", "gala", r"a\x1bpp"]
    assert secret.startswith("fs_") and secret not in listing
    assert "no key with id 9" in get_error_line(run_keys("revoke", 9))
    assert "Invalid --name or --collection ''" in get_error_line(
        run_keys("create", "--scope", "find", "--name", "")
    )


def test_create_requires_scope_and_validates_expires_at(tmp_path):
    run_keys = partial(run_command, "keys", data_dir=tmp_path / "data")
    assert "--scope" in get_error_line(run_keys("create", "--collection", "gala"))
    create = partial(run_keys, "create", "--scope", "find", "--expires-at")
    assert "in the past" in get_error_line(create("2020-01-01T00:00Z"))
    assert "--expires-at" in create("tomorrow").stderr
    assert_success(create("2999-01-01T12:00+02:00"))
    (row,) = assert_success(run_keys("list")).splitlines()[1:]
    assert "2999-01-01T10:00Z" in row
