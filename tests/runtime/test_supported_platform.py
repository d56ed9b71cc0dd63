"""An unsupported platform gets an error that names the cause."""

import sqlite3
import subprocess
import sys

import pytest

from facesearch.errors import SetupError
from facesearch.store.db.engine import create_engine
from harness.commands import get_error_line

# NumPy and fcntl are made unimportable, as they are on these platforms.
_SCRIPT = """
import pathlib, platform, sys
sys.modules["numpy"] = None
from facesearch.cli.main import main
from facesearch.runtime import supported_platform
sys.modules["fcntl"] = None
{simulation}
main()
"""


@pytest.mark.parametrize(
    ("simulation", "expected_cause"),
    [
        ("supported_platform.sys = type('Sys', (), {'platform': 'win32'})", "Windows"),
        (
            "platform.machine = lambda: 'x86_64'\n"
            "supported_platform._CPU_INFO_PATH = pathlib.Path('cpuinfo')",
            "SSE4.2",
        ),
    ],
    ids=["windows", "old_cpu"],
)
def test_serve_rejects_unsupported_platform(tmp_path, simulation, expected_cause):
    (tmp_path / "cpuinfo").write_text("processor\t: 0\nflags\t\t: fpu sse sse2 sse4_1\n")
    script = _SCRIPT.format(simulation=simulation)
    command = [sys.executable, "-c", script, "serve", "--data-dir", tmp_path]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert expected_cause in get_error_line(process)


def test_sqlite_before_3_35_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(SetupError, match=r"SQLite 3\.34\.1, and 3\.35 or newer"):
        create_engine(f"sqlite:///{tmp_path}/test.db")
