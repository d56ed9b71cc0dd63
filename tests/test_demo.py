import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from harness.commands import get_clean_environment
from harness.serving import find_free_port, make_auth_headers


def start_demo(directory, port):
    settings = {"FACESEARCH_PORT": str(port), "FACESEARCH_DATABASE_URL": "must-be-ignored"}
    return subprocess.Popen(
        [sys.executable, "-m", "scripts.demo_tour", directory],
        cwd=Path(__file__).parents[1],
        env=get_clean_environment() | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )


def test_demo_searches_and_serves_until_interrupted(tmp_path):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}/v1/collections/demo"
    with start_demo(tmp_path, port) as demo:
        try:
            lines = []
            for line in demo.stdout:
                lines.append(line.split())
                if "Ctrl-C" in line:
                    break
            labels = [words[3] for words in lines if words[1:2] == ["yes"]]
            assert len(labels) >= 5 and set(labels) == {"s5"}, lines
            (key,) = [words[1] for words in lines if words[:1] == ["Key:"]]
            assert httpx2.get(url, headers=make_auth_headers(key)).json()["image_count"] == 280
        finally:
            os.killpg(demo.pid, signal.SIGINT)  # Ctrl-C signals the whole process group.
    assert demo.returncode == 0
    assert "SystemExit" not in (tmp_path / "server.log").read_text()
    with pytest.raises(httpx2.ConnectError):
        httpx2.get(url)


def test_demo_reports_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        demo = start_demo(tmp_path, occupied_socket.getsockname()[1])
        output, _ = demo.communicate(timeout=300)
    assert demo.returncode == 1 and "Cannot listen" in output
