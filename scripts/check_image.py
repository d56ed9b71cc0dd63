"""Builds the container image with buildah, and runs it with two workers and across a restart.

Usage, as root: python -m scripts.check_image [--pack DIRECTORY] [--base-directory DIRECTORY]

It needs `buildah` and `debootstrap`, but no container engine or image registry: the base image is
replaced by Debian 12 with its own Python 3.11.
"""

import argparse
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2

from facesearch.trial.samples import list_sample_photos
from harness.server_log import find_logged_errors
from harness.serving import (
    CollectionApi,
    Server,
    assert_status,
    find_free_port,
    make_auth_headers,
    wait_until,
)

CHECKOUT = Path(__file__).resolve().parent.parent
DOCKERFILE = CHECKOUT / "docker/Dockerfile"
IMAGE_NAME = "facesearch-check"
USER_ID = 10001
WORKER_COUNT = 2
# The server imports these only on demand, so its start does not show that they survived trimming.
LAZY_MODULES = "huggingface_hub.file_download, obstore, psycopg, pylibjxl, pymilvus, rawpy"


class Buildah:
    """Runs buildah with its storage in `directory`, so that no existing image is replaced."""

    def __init__(self, directory):
        self.command = [
            *("env", "BUILDAH_ISOLATION=chroot", "buildah", "--storage-driver=vfs"),
            *(f"--root={directory}/storage", f"--runroot={directory}/run"),
        ]

    def run_command(self, *arguments):
        return subprocess.check_output([*self.command, *map(str, arguments)], text=True).strip()

    @contextmanager
    def create_container(self, image):
        container = self.run_command("from", "--pull-never", image)
        yield container
        self.run_command("rm", container)

    def measure_size_bytes(self, container):
        root = self.run_command("mount", container)
        return int(subprocess.check_output(["du", "-sb", root], text=True).split()[0])


@dataclass
class ContainerServer(Server):
    exec_prefix: list[str]

    def run_command(self, *arguments):
        """Run a command in the container, as `docker exec` does, and return its output."""
        return subprocess.check_output([*self.exec_prefix, *arguments], text=True).strip()

    def terminate(self):
        """Send SIGTERM to the image's main process. buildah would turn it into SIGKILL."""
        for pid in self.list_pids():
            with suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text().strip() == "facesearch":
                    return os.kill(pid, signal.SIGTERM)
        return self.process.terminate()


def find_in_dockerfile(prefix):
    return re.search(rf"^{prefix}(\S+)", DOCKERFILE.read_text(), re.MULTILINE)[1]


def create_base_image(buildah, base_directory):
    """Tag a Debian root directory with the Dockerfile's base name. Return its size in bytes."""
    if not base_directory.exists():
        packages = "--include=python3-venv,python-is-python3,ca-certificates"
        command = ["debootstrap", "--variant=minbase", packages, "bookworm", base_directory]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with buildah.create_container("scratch") as container:
        buildah.run_command("add", container, base_directory, "/")
        # pip must trust the same certificate authorities as on the host.
        buildah.run_command("add", container, ssl.get_default_verify_paths().cafile, "/host-ca.crt")
        buildah.run_command("config", "--env", "PIP_CERT=/host-ca.crt", container)
        name = f"docker.io/library/{find_in_dockerfile('FROM ')}"
        buildah.run_command("commit", "--quiet", container, name)
        return buildah.measure_size_bytes(container)


def build_image(buildah, extras):
    buildah.run_command(
        *("build", "--quiet", "--pull-never", "--format=docker", f"--build-arg=EXTRAS={extras}"),
        *("--file", DOCKERFILE, "--tag", IMAGE_NAME, CHECKOUT),
    )


def read_image_config(buildah):
    description = json.loads(buildah.run_command("inspect", "--type=image", IMAGE_NAME))
    return description["Docker"]["config"]


def create_volumes(buildah, container, directory):
    """Initialize each volume from the image, as Docker does. Return the mount options."""
    root, paths = buildah.run_command("mount", container), read_image_config(buildah)["Volumes"]
    subprocess.run(["cp", "-a", *(root + path for path in paths), directory], check=True)
    return [f"--volume={directory}{path}:{path}" for path in paths]


def build_pack_options(pack_directory, directory):
    """Return the options that select the trial pack, or mount a copy of `pack_directory`."""
    if pack_directory is None:
        return ["--env=FACESEARCH_PACK=trial"]
    copy = shutil.copytree(pack_directory, directory / "pack", copy_function=shutil.copyfile)
    return [f"--volume={copy}:/pack:ro", "--env=FACESEARCH_PACK=/pack"]


@contextmanager
def run_container(buildah, run_options, log_path):
    """Run the image's CMD in a new container until its health check passes. End it with SIGTERM."""
    port, config = find_free_port(), read_image_config(buildah)
    # Chroot isolation shares the host's network, so the server listens on loopback only.
    settings = {"HOST": "127.0.0.1", "PORT": port, "WORKERS": WORKER_COUNT}
    variables = [f"--env=FACESEARCH_{name}={value}" for name, value in settings.items()]
    url = f"http://127.0.0.1:{port}"
    with buildah.create_container(IMAGE_NAME) as container:
        # buildah may mount its own volume for a VOLUME path, instead of the one in `run_options`.
        buildah.run_command(
            "config", *(f"--volume={path}-" for path in config["Volumes"]), container
        )
        prefix = [*buildah.command, "run", *run_options, *variables, container, "--"]

        def is_healthy():
            command = [*prefix, "sh", "-c", config["Healthcheck"]["Test"][1]]
            return subprocess.run(command, capture_output=True).returncode == 0

        assert not is_healthy(), "The health check passed without a server."
        with (
            log_path.open("w") as log,
            httpx2.Client(base_url=url, timeout=300) as client,
            subprocess.Popen([*prefix, *config["Cmd"]], stdout=log, stderr=log) as process,
        ):
            server = ContainerServer(process, url, client, log_path, prefix)
            try:
                wait_until(lambda: process.poll() is not None or is_healthy(), 600, 2)
                assert process.poll() is None, log_path.read_text()
                yield server
            finally:
                server.terminate()
    log_text = log_path.read_text()
    assert process.returncode == 0 and not find_logged_errors(log_text), log_text


def count_running_workers(data_volume):
    """Count the workers' lock files that a process holds."""
    locks = Path("/proc/locks").read_text()
    paths = data_volume.glob("run/worker-*.lock")
    return sum(f":{path.stat().st_ino} " in locks for path in paths)


def check_service(buildah, run_options, directory):
    photos, other_photos, *_ = list_sample_photos().values()
    log_path = directory / "server.log"

    def search_image_ids(album):
        return {result["image_id"] for result in album.search_by_photos(photos[3:6])}

    with run_container(buildah, run_options, log_path) as server:
        wait_until(lambda: count_running_workers(directory / "data") == WORKER_COUNT, 300)
        key = server.run_command("cat", "/data/api-key")
        server.client.headers.update(make_auth_headers(key))
        album = CollectionApi.create(server.client)
        images = album.add_photos(photos[:3] + other_photos[:3])
        expected_ids = {image["id"] for image in images[:3]}
        assert search_image_ids(album) == expected_ids
        assert (directory / "data/facesearch.db").stat().st_uid == USER_ID
        assert server.client.get("/").is_success
        assert_status(server.client.get("/openapi.json"))
        server.run_command("/opt/facesearch/bin/python", "-c", f"import {LAZY_MODULES}")
    assert key not in log_path.read_text()
    print(f"Passed: health check, {WORKER_COUNT} workers, upload and search as user {USER_ID}.")

    with run_container(buildah, run_options, log_path) as server:
        server.client.headers.update(make_auth_headers(key))
        album = CollectionApi(server.client)
        assert search_image_ids(album) == expected_ids
        assert album.get(f"/images/{images[0]['id']}/file").content == photos[0].read_bytes()
        server.run_command("facesearch", "check")
        assert "images: 6" in server.run_command("facesearch", "backup", "/data/backup")
    print("Passed: a new container on the same volumes has the key, the photos and the index.")


def check_image(directory, base_directory, pack_directory):
    buildah = Buildah(directory)
    extras = find_in_dockerfile("ARG EXTRAS=") + ("" if pack_directory else ",trial")
    base_size = create_base_image(buildah, base_directory)
    build_image(buildah, extras)
    with buildah.create_container(IMAGE_NAME) as container:
        added_size = buildah.measure_size_bytes(container) - base_size
        run_options = create_volumes(buildah, container, directory)
    print(f"With the extras {extras}, the image is {added_size / 1e6:.0f} MB above its base.")
    check_service(buildah, run_options + build_pack_options(pack_directory, directory), directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pack", type=Path, help="A pack directory. Default: the trial pack.")
    parser.add_argument("--base-directory", type=Path, help="Keeps debootstrap's output for reuse.")
    arguments = parser.parse_args()
    if not shutil.which("buildah"):
        parser.error("buildah is not installed.")
    with tempfile.TemporaryDirectory(prefix="facesearch-image-") as name:
        directory = Path(name)
        check_image(directory, arguments.base_directory or directory / "base", arguments.pack)


if __name__ == "__main__":
    main()
