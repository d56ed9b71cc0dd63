"""The body of scripts/demo: start a server, then index and search sample faces with the CLI."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from facesearch.local_server import read_saved_key
from facesearch.settings import Settings
from facesearch.trial.samples import list_sample_photos

COMMAND = Path(sys.executable).with_name("facesearch")
COLLECTION = "demo"
INDEXED_PHOTOS_PER_PERSON = 7  # The other three photos of each person are queries.
QUERY_PERSON = "s5"
# Other settings, such as a database URL, could point the demo at the user's production data.
INHERITED_SETTINGS = ("FACESEARCH_HOST", "FACESEARCH_PORT", "FACESEARCH_API_KEY")


def main(demo_directory: Path) -> int:
    # SIGINT is set explicitly because a shell's background job starts with it ignored.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    copy_sample_photos(demo_directory)
    for name in [name for name in os.environ if name.startswith("FACESEARCH_")]:
        if name not in INHERITED_SETTINGS:
            del os.environ[name]
    os.environ["FACESEARCH_DATA_DIR"] = str(demo_directory / "data")
    print("Starting the server with the trial pack...", flush=True)
    log_path = demo_directory / "server.log"
    with log_path.open("a") as log_file:
        log_start_offset = log_file.tell()
        server = subprocess.Popen(
            [COMMAND, "serve", "--pack", "trial"],
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
        )
    try:
        if url := read_server_url(server):
            index_and_search(demo_directory, url)
        if server.wait():
            sys.stderr.buffer.write(log_path.read_bytes()[log_start_offset:])
            print("If the port is in use, try FACESEARCH_PORT=8001 scripts/demo.", file=sys.stderr)
        return server.returncode
    except KeyboardInterrupt:
        return 0
    except subprocess.CalledProcessError as error:
        return error.returncode
    finally:
        server.terminate()
        with suppress(KeyboardInterrupt):
            server.wait()


def copy_sample_photos(demo_directory: Path) -> None:
    """Copy the sample faces to photos/PERSON and queries/PERSON under `demo_directory`."""
    for person, photos in list_sample_photos().items():
        for index, photo in enumerate(photos):
            subdirectory = "photos" if index < INDEXED_PHOTOS_PER_PERSON else "queries"
            destination = demo_directory / subdirectory / person
            destination.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photo, destination / photo.name)


def read_server_url(server: subprocess.Popen[str]) -> str | None:
    """Return the URL that the server prints, or None if it exits first."""
    for line in server.stdout or ():
        if "is serving at" in line:
            return line.split()[-1].replace("//0.0.0.0:", "//127.0.0.1:")
    return None


def index_and_search(demo_directory: Path, url: str) -> None:
    os.environ["FACESEARCH_URL"] = url
    print("\nThe sample faces are the ORL Database of Faces, by Olivetti Research Laboratory.")
    run_command(
        "ingest", demo_directory / "photos", "--collection", COLLECTION, "--labels-from-folders"
    )
    print(f"\nNow a search for the person {QUERY_PERSON}, with photos that were not indexed.")
    query_paths = sorted((demo_directory / "queries" / QUERY_PERSON).iterdir())
    run_command("search", *query_paths, "--collection", COLLECTION)
    key = os.environ.get("FACESEARCH_API_KEY") or read_saved_key(Settings())
    print(f"\nConsole:  {url}/\nAPI docs: {url}/docs\nKey:      {key}")
    print(f"\nMore photos to search with are in {demo_directory / 'queries'}.")
    print("The server is running. Ctrl-C stops it.", flush=True)


def run_command(*arguments: str | Path) -> None:
    print(f"$ facesearch {shlex.join(map(str, arguments))}", flush=True)
    subprocess.run([COMMAND, *arguments], check=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
