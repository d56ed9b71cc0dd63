"""Runs the files in docker/ natively, with a directory as the container's root."""

import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
_CONTAINER_PATH = re.compile(
    r"(?<![\w./-])/(?=(blobs|data|journal|models|opt|run|secrets|src|tmp|usr/local/bin)\b)"
)


def rewrite_container_paths(text, root):
    """Return `text` with container paths moved under `root`, and 0.0.0.0 replaced by loopback."""
    return _CONTAINER_PATH.sub(f"{root}/", text).replace("0.0.0.0", "127.0.0.1")


def build_script_command(name, root):
    """Return the command that runs the script docker/`name` under `root`."""
    return [
        "sh",
        "-c",
        rewrite_container_paths((CHECKOUT / "docker" / name).read_text(), root),
        name,
    ]


def make_secrets(root):
    (root / "secrets").mkdir(exist_ok=True)
    subprocess.run(build_script_command("make-secrets.sh", root), check=True)
    return {path.name: path.read_text() for path in (root / "secrets").iterdir()}


@contextmanager
def run_process(command, log_path, **options):
    with (
        log_path.open("wb") as file,
        subprocess.Popen(command, stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
