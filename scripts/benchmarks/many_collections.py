"""Measure the start time and the idle CPU use of a server with few and with many collections.

python -m scripts.benchmarks.many_collections [--collections N]
"""

import argparse
import tempfile
import time
from pathlib import Path

from facesearch.evaluation.markdown import format_table
from harness.serving import CollectionApi, run_server
from harness.synthetic import generate_faces
from scripts.benchmarks.large_collection import read_cpu_seconds, wait_until_idle

_IDLE_SECONDS = 20  # includes the periodic tasks that run every 10 seconds


def measure_server(data_dir: Path, collection_count: int) -> list[str]:
    features = generate_faces(10, 5)[0]
    with run_server(data_dir) as server:
        for number in range(collection_count):
            CollectionApi.create(server.client, f"event-{number}", dimension=128).add_vectors(
                features
            )
    start = time.perf_counter()
    with run_server(data_dir) as server:
        start_seconds = time.perf_counter() - start
        wait_until_idle(server)
        cpu_seconds = read_cpu_seconds(server)
        time.sleep(_IDLE_SECONDS)
        idle_ratio = (read_cpu_seconds(server) - cpu_seconds) / _IDLE_SECONDS
    return [f"{collection_count:,}", f"{start_seconds:.1f}", f"{idle_ratio:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collections", type=int, default=1000)
    rows = []
    for collection_count in (1, parser.parse_args().collections):
        with tempfile.TemporaryDirectory() as data_dir:
            rows.append(measure_server(Path(data_dir), collection_count))
    print(format_table(["Collections", "Seconds to start", "Idle use of a core"], rows))


if __name__ == "__main__":
    main()
