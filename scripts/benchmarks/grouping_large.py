"""Measure the time and the peak memory of the grouping job in large collections, through HTTP.

python -m scripts.benchmarks.grouping_large FEATURES.npz --pack PACK [--size N] [--keep DIRECTORY]

It groups `--size` faces and a tenth as many. The peak is that of the largest process.
"""

import re
import tempfile
import time
from pathlib import Path

from facesearch.evaluation.markdown import format_table
from harness.serving import CollectionApi, Server, assert_status
from scripts.benchmarks.large_collection import create_collection_parser, serve_collection
from scripts.benchmarks.search_workload import SearchWorkload

_POLL_SECONDS = 0.2


def read_largest_mib(server: Server, field: str) -> float:
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in server.list_pids()]
    return max(map(int, re.findall(rf"{field}:\s+(\d+)", "".join(statuses)))) / 1024


def measure_grouping(server: Server) -> tuple[float, float, float]:
    """Return the seconds, and the peak MiB without and with mapped files."""
    start, private_mib = time.perf_counter(), 0.0
    job = assert_status(CollectionApi(server.client).post("/groupings"), 202)
    while job["state"] in ("queued", "running"):
        time.sleep(_POLL_SECONDS)
        private_mib = max(private_mib, read_largest_mib(server, "RssAnon"))
        job = assert_status(server.client.get(f"/v1/jobs/{job['id']}"))
    if job["state"] != "done":
        raise RuntimeError(f"The grouping job did not finish: {job}")
    return time.perf_counter() - start, private_mib, read_largest_mib(server, "VmHWM")


def main() -> None:
    options = create_collection_parser(__doc__).parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = options.keep or Path(temp_directory)
        for size in (options.size // 10, options.size):
            workload = SearchWorkload.from_file(options.features, options.pack, size)
            with serve_collection(workload, options.pack, directory) as server:
                results[size] = measure_grouping(server)
    base_seconds = results[options.size // 10][0]
    rows = [
        [f"{size:,}", f"{seconds:.0f}", f"{seconds / base_seconds:.1f}x"]
        + [f"{mib:,.0f}" for mib in peaks]
        for size, (seconds, *peaks) in results.items()
    ]
    print(format_table(["Faces", "Seconds", "Ratio", "Peak MiB", "With mapped files"], rows))


if __name__ == "__main__":
    main()
