"""Runs `facesearch` as a user would."""

import os
import subprocess

from harness.serving import COMMAND


def get_clean_environment():
    return {name: value for name, value in os.environ.items() if "FACESEARCH_" not in name}


def run_command(*arguments, command=COMMAND, **variables):
    """Run the command with `variables` as its only FACESEARCH_* settings."""
    settings = {f"FACESEARCH_{name.upper()}": str(value) for name, value in variables.items()}
    return subprocess.run(
        [command, *map(str, arguments)],
        env=get_clean_environment() | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )


def assert_success(process):
    assert process.returncode == 0, process.stderr
    return process.stdout


def get_error_line(process):
    assert process.returncode != 0, process.stdout
    (line,) = process.stderr.splitlines()
    assert line.startswith("Error: ")
    return line
