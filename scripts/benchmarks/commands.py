"""Time each CLI command, including the start-up of its process."""

import csv
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from facesearch.services.recognition.packs import load_pack
from facesearch.vision.photo import open_photo
from harness.commands import assert_success, run_command
from harness.postgres import run_cluster
from harness.serving import ADMIN_KEY, COMMAND, CollectionApi, Server, run_server
from scripts.benchmarks.routes import build_archive_upload, measure_job_ms
from scripts.benchmarks.timing import Timing, measure_ms


def measure_command_ms(*arguments: object, **settings: object) -> float:
    return measure_ms(lambda: assert_success(run_command(*arguments, pack="trial", **settings)))


def time_client_commands(server: Server, photo_directory: Path) -> Iterator[Timing]:
    measure = partial(measure_command_ms, url=server.url, api_key=ADMIN_KEY)
    options = ("--collection", "people")
    for name in ("facesearch ingest", "facesearch ingest, nothing new"):
        yield name, measure("ingest", photo_directory, "--labels-from-folders", *options)
    yield "facesearch search", measure("search", min(photo_directory.glob("*/*")), *options)


def time_management_commands(server: Server, photos: list[Path]) -> Iterator[Timing]:
    measure = partial(measure_command_ms, url=server.url, api_key=ADMIN_KEY)
    options = ("--collection", "managed")
    yield "facesearch collections create", measure("collections", "create", "managed")
    yield "facesearch collections list", measure("collections", "list")
    for label, photo in zip("ab", photos, strict=False):
        CollectionApi(server.client, "managed").add_photos([photo], label=label)
    yield "facesearch identify", measure("identify", photos[0], *options)
    with TemporaryDirectory() as directory:
        yield "facesearch export", measure("export", "--xmp", directory, *options)
    for command, *arguments in (
        ("list",),
        ("rename", "a", "c"),
        ("merge", "b", "c"),
        ("erase", "c", "--yes"),
    ):
        yield f"facesearch people {command}", measure("people", command, *arguments, *options)
    yield "facesearch collections delete", measure("collections", "delete", "managed", "--yes")


def time_data_commands(data_dir: Path, temp_directory: Path) -> Iterator[Timing]:
    measure = partial(measure_command_ms, data_dir=data_dir)
    yield "facesearch keys create", measure("keys", "create", "--scope", "find")
    yield "facesearch keys list", measure("keys", "list")
    yield "facesearch keys revoke", measure("keys", "revoke", 1)
    yield "facesearch check", measure("check")
    backup_path, restored_data_dir = temp_directory / "backup", temp_directory / "restored"
    yield "facesearch backup", measure("backup", backup_path)
    yield "facesearch restore", measure("restore", backup_path, data_dir=restored_data_dir)
    with ExitStack() as stack:
        server_context = run_server(restored_data_dir)
        yield "facesearch serve, to start", measure_ms(lambda: stack.enter_context(server_context))


def time_offline_commands(photo_directory: Path, temp_directory: Path) -> Iterator[Timing]:
    report_path, model_path = temp_directory / "report", temp_directory / "landmarks.npz"
    landmarks_path = _write_detected_landmarks(photo_directory, temp_directory / "landmarks.csv")
    for command, *arguments in (
        ("evaluate", photo_directory, "--out", report_path),
        ("train-landmarks", photo_directory, landmarks_path, "--out", model_path),
    ):
        yield f"facesearch {command}", measure_command_ms(command, *arguments)


def time_worker(photos: list[Path], temp_directory: Path) -> Iterator[Timing]:
    """Time a worker's start-up and an import, on PostgreSQL with the server's job threads off."""
    with run_cluster() as cluster, cluster.create_database() as url:
        shared_settings = {"database_url": url, "storage_url": (temp_directory / "blobs").as_uri()}
        worker_settings = shared_settings | {
            "data_dir": temp_directory / "worker",
            "pack": "trial",
            "log_level": "warning",
        }
        variables = {
            f"FACESEARCH_{name.upper()}": str(value) for name, value in worker_settings.items()
        }
        with (
            run_server(temp_directory / "server", **shared_settings, job_threads=0) as server,
            subprocess.Popen(
                [COMMAND, "worker"], env=os.environ | variables, stdout=subprocess.PIPE
            ) as worker,
        ):
            try:
                yield "facesearch worker, to start", measure_ms(lambda: next(worker.stdout))
                collection = CollectionApi.create(server.client)
                archive = build_archive_upload(photos)
                import_ms = measure_job_ms(collection, "POST", "/imports", files=archive)
                yield "facesearch worker, an import", import_ms
            finally:
                worker.terminate()


def _write_detected_landmarks(photo_directory: Path, path: Path) -> Path:
    """Write the detector's five landmarks to the CSV file `path`, as input for timing only."""
    pack = load_pack("trial")
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", *(f"{axis}{point}" for point in range(5) for axis in "xy")])
        for photo in sorted(photo_directory.glob("*/*")):
            for face in pack.detect_faces(open_photo(photo.read_bytes()))[:1]:
                writer.writerow([photo.relative_to(photo_directory), *face.landmarks.ravel()])
    return path
