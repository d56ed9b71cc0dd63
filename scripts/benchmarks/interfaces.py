"""Time every route, job and command on two collections, one ten times the size of the other."""

import argparse
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from facesearch.api.middleware.access import COLLECTION_PATH
from facesearch.evaluation.markdown import format_table
from harness.commands import assert_success, run_command
from harness.serving import CollectionApi, assert_status, run_server
from scripts.benchmarks import commands, routes
from scripts.benchmarks.labelled_faces import DIRECTORY_HELP
from scripts.benchmarks.timing import Timing


def time_all_interfaces(
    photos: list[Path], upload_photos: list[Path], temp_directory: Path
) -> Iterator[Timing]:
    photo_directory, data_dir = temp_directory / "photos", temp_directory / "data"
    for photo in photos:
        (photo_directory / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo, photo_directory / photo.parent.name / photo.name)
    with run_server(data_dir) as server:
        yield from commands.time_client_commands(server, photo_directory)
        collection = CollectionApi(server.client)
        for face_id in routes.list_ids(collection, "faces")[:20]:
            collection.create_classifier(face_ids=face_id)
        yield from routes.time_jobs(collection, photos)
        yield from routes.time_reads(collection, photos)
        yield from routes.time_searches(collection, photos)
        yield from commands.time_data_commands(data_dir, temp_directory)
        yield from routes.time_writes(collection, upload_photos)
        yield from routes.time_sources(server.client, photos)
        yield from commands.time_management_commands(server, photos)
        yield from routes.time_administration(server.client)
    yield from commands.time_worker(photos, temp_directory)
    yield from commands.time_offline_commands(photo_directory, temp_directory)


def find_untimed_interfaces(row_names: Iterable[str]) -> list[str]:
    """Return the routes and commands that are missing from the table rows in `row_names`."""
    with tempfile.TemporaryDirectory() as data_dir, run_server(data_dir) as server:
        paths = assert_status(server.client.get("/openapi.json"))["paths"]
    interfaces = {
        f"{method.upper()} {re.sub(r'[a-z]+_id', 'id', path.replace(COLLECTION_PATH, 'C'))}"
        for path, methods in paths.items()
        for method in methods
    }
    interfaces |= set(_iter_commands())
    return sorted(interfaces - {name.partition(",")[0] for name in row_names})


def _iter_commands(*words: str) -> Iterator[str]:
    """Yield the full name of each leaf command that `--help` lists under `words`."""
    command_list = assert_success(run_command(*words, "--help")).partition("Commands:")[2]
    if not command_list:
        yield " ".join(["facesearch", *words])
    for name in re.findall(r"^  (\S+)", command_list, re.MULTILINE):
        yield from _iter_commands(*words, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--photos", type=int, default=300, help="size of the smaller collection")
    options = parser.parse_args()
    lfw_paths = sorted(options.lfw.glob("*/*.jpg"))
    sizes, upload_photos = (
        (options.photos, 10 * options.photos),
        lfw_paths[-routes.UPLOAD_PHOTO_COUNT :],
    )
    columns = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as temp_directory:
            columns.append(
                dict(time_all_interfaces(lfw_paths[:size], upload_photos, Path(temp_directory)))
            )
    small, large = columns
    rows = [
        [f"`{name}`", f"{ms:,.1f}", f"{large[name]:,.1f}", f"{large[name] / ms:.1f}"]
        for name, ms in small.items()
    ]
    print(format_table(["Milliseconds", *(f"{size:,} photos" for size in sizes), "Growth"], rows))
    if missing := find_untimed_interfaces(small):
        raise SystemExit(f"These routes or commands have no row: {', '.join(missing)}")


if __name__ == "__main__":
    main()
