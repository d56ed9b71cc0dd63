import pytest

from harness.commands import assert_success, get_error_line, run_command
from harness.serving import find_free_port


def test_help_lists_commands():
    words = assert_success(run_command("--help")).split()
    assert {"serve", "ingest", "search", "keys", "evaluate", "train-landmarks"} <= set(words)


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({}, "album"),
        ({"api_key": "wrong"}, "unknown or revoked"),
        ({"api_key": "clé"}, "printable ASCII"),
        ({"url": "localhost:8000"}, "Invalid URL"),
        ({"link_seconds": "soon"}, "FACESEARCH_LINK_SECONDS"),
    ],
)
def test_user_error_is_printed_as_one_line(run_cli, photos_by_person, settings, expected_text):
    assert expected_text in get_error_line(
        run_cli("search", photos_by_person[0][0], "-c", "album", **settings)
    )


def test_missing_file_directory_or_server_is_printed_as_one_line(run_cli, tmp_path):
    assert "missing.jpg" in get_error_line(
        run_cli("search", tmp_path / "missing.jpg", "-c", "album")
    )
    assert "not a directory" in get_error_line(
        run_cli("ingest", tmp_path / "missing", "-c", "album")
    )
    url = f"http://127.0.0.1:{find_free_port()}"
    line = get_error_line(run_cli("ingest", tmp_path, "-c", "album", "--url", url))
    assert f"Cannot connect to {url}" in line
