"""Compare `facesearch ingest` on an unchanged directory with `find` reading the same inodes."""

import argparse
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from facesearch.evaluation.markdown import format_table
from facesearch.trial.samples import list_sample_photos
from harness.commands import assert_success, run_command
from harness.serving import ADMIN_KEY, run_server
from scripts.benchmarks.timing import measure_ms

_FILES_PER_DIRECTORY = 200
_REPETITIONS = 5


def write_tree(root: Path, file_count: int, contents: list[bytes]) -> None:
    for index in range(file_count):
        path = root / f"{index // _FILES_PER_DIRECTORY:04}" / f"IMG_{index:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[index % len(contents)])


def measure_median_seconds(function: Callable[[], object]) -> float:
    return statistics.median(measure_ms(function) for _ in range(_REPETITIONS)) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--pack", default="trial")
    options = parser.parse_args()
    # Copies of a few photos load quickly. An unchanged file costs the same as a distinct one.
    contents = [photos[0].read_bytes() for photos in list_sample_photos().values()][:19]
    contents.append(b"not an image")
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        run_server(Path(temp_directory, "data"), pack=options.pack) as server,
    ):

        def ingest(root: Path, *flags: str) -> None:
            arguments = ("ingest", root, "--collection", root.name, *flags)
            assert_success(run_command(*arguments, url=server.url, api_key=ADMIN_KEY))

        small_root, large_root = Path(temp_directory, "small"), Path(temp_directory, "large")
        for root, file_count in ((small_root, 1), (large_root, options.files)):
            write_tree(root, file_count, contents)
            ingest(root)
        find = ["find", large_root, "-type", "f", "-printf", "%s %T@\n"]
        find_seconds = measure_median_seconds(
            partial(subprocess.run, find, stdout=subprocess.DEVNULL, check=True)
        )
        startup_seconds = measure_median_seconds(partial(ingest, small_root))
        rows = [
            ["`find`", f"{find_seconds:.2f}", "1.0"],
            ["Start-up: `ingest` of one unchanged file", f"{startup_seconds:.2f}", ""],
        ]
        for name, flags in (("`ingest`", ()), ("`ingest --sync`", ("--sync",))):
            seconds = measure_median_seconds(partial(ingest, large_root, *flags))
            ratio = (seconds - startup_seconds) / find_seconds
            rows.append([name, f"{seconds:.2f}", f"{ratio:.1f}"])
    headings = [f"{options.files:,} unchanged files", "Seconds", "Without start-up, over `find`"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
