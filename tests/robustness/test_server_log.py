"""`find_logged_errors`, on which other tests rely, detects real errors."""

import sqlite3
from contextlib import closing

from harness.server_log import find_logged_errors
from harness.serving import assert_status, run_server, wait_until


def test_unhandled_exception_is_found_in_log(tmp_path):
    with run_server(tmp_path) as server:
        assert_status(server.client.post("/v1/keys", json={"scope": "find"}), 201)
        assert find_logged_errors(server.log.read_text()) == []

        with closing(sqlite3.connect(tmp_path / "facesearch.db")) as connection, connection:
            connection.execute("UPDATE keys SET collections = 'invalid JSON'")
        assert server.client.get("/v1/keys").status_code == 500
        (error,) = wait_until(lambda: find_logged_errors(server.log.read_text()))
        assert "JSONDecodeError" in [exception["type"] for exception in error["exceptions"]]


def test_interpreter_traceback_is_found_in_log():
    log_text = "facesearch is serving\nTraceback (most recent call last):\n"
    assert len(find_logged_errors(log_text)) == 1
