"""Kill a server during concurrent writes, and check after each kill that no write was lost.

python -m scripts.soak.crashes [--kills 200] [--seed 0] [--workers 2]
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from facesearch.api.server import serve
from facesearch.settings import Settings
from facesearch.store.blobs.factory import open_blob_store
from harness.serving import (
    ADMIN_KEY,
    SHORT_TASK_INTERVALS,
    find_free_port,
    find_inconsistencies,
    list_all_items,
    make_auth_headers,
    wait_until,
)
from scripts.soak.write_workload import WriteWorkload

# The kill follows a number of writes, not of seconds, so coverage is independent of machine speed.
_MAX_WRITES_PER_KILL = 20
_MAX_KILL_DELAY_SECONDS = 0.05
# A job fails after ten crashes without progress, so jobs are allowed to finish more often.
_KILLS_PER_JOB_WAIT = 8


def run_crash_test(data_dir, kills, seed, workers=1):
    """Return the number of acknowledged writes by kind. Raise AssertionError if any is lost."""
    settings = Settings(data_dir=data_dir, pack="trial", api_key=ADMIN_KEY, workers=workers)
    rng, workload = random.Random(seed), WriteWorkload(seed)
    for kill_index in range(kills):
        with _run_server(settings) as (process, client), ThreadPoolExecutor(1) as executor:
            if kill_index == 0:
                workload.create_collections(client)
            if kill_index % _KILLS_PER_JOB_WAIT == 0:
                wait_until(lambda: _are_jobs_finished(client), 300, interval_seconds=0.2)
            workload.verify_server_state(client)
            # A check after the kill recovers SQLite's write-ahead log. Every second check runs
            # concurrently with the writes instead, so that the server's recovery is tested too.
            concurrent_check = (
                executor.submit(find_inconsistencies, settings) if kill_index % 2 else None
            )
            _write_and_kill(process, client, workload, rng)
        inconsistencies = (
            concurrent_check.result() if concurrent_check else find_inconsistencies(settings)
        )
        assert not inconsistencies, f"after kill {kill_index + 1}: {inconsistencies}"
        print(f"{kill_index + 1} of {kills}", end="\r", file=sys.stderr)
    with _run_server(settings) as (_, client):
        wait_until(lambda: _are_jobs_finished(client), 300)
        workload.verify_server_state(client)
        blobs = open_blob_store(settings.storage)
        wait_until(lambda: len(list(blobs.list())) == _count_referenced_blobs(client))
    assert not find_inconsistencies(settings)
    return workload.acknowledged_counts


def _write_and_kill(process, client, workload, rng):
    """Run the workload, and kill `process` after a random number of acknowledged writes."""
    counts, operations = workload.acknowledged_counts, workload.list_operations()
    target_count = counts.total() + rng.randint(0, _MAX_WRITES_PER_KILL)
    with ThreadPoolExecutor(len(operations)) as executor:
        writers = [
            executor.submit(_repeat_until_disconnected, operation, client, counts)
            for operation in operations
        ]
        while counts.total() < target_count and not any(map(Future.done, writers)):
            time.sleep(0.01)
        time.sleep(rng.uniform(0, _MAX_KILL_DELAY_SECONDS))
        process.kill()
    for writer in writers:
        writer.result()


def _repeat_until_disconnected(operation, client, acknowledged_counts):
    with suppress(httpx2.TransportError):
        while True:
            if kind := operation(client):
                acknowledged_counts[kind] += 1


def _are_jobs_finished(client):
    return all(
        job["state"] not in ("queued", "running") for job in list_all_items(client, "/v1/jobs")
    )


def _count_referenced_blobs(client):
    """Count one original per image, and one thumbnail per face and per classifier."""
    images = list_all_items(client, "/v1/collections/photos/images")
    classifiers = list_all_items(client, "/v1/collections/photos/classifiers")
    return sum(1 + len(image["faces"]) for image in images) + len(classifiers)


@contextmanager
def _run_server(settings):
    # Imports take most of the start-up time, so the fork server preloads them.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [serve.__module__, wait_until.__module__, "facesearch.trial.pack"]
    )
    port = find_free_port()
    process = context.Process(target=_serve_with_short_intervals, args=(settings, port))
    process.start()
    url = f"http://127.0.0.1:{port}"
    try:
        with httpx2.Client(
            base_url=url, headers=make_auth_headers(ADMIN_KEY), timeout=120
        ) as client:
            wait_until(lambda: _is_ready(process, client), 300)
            yield process, client
    finally:
        process.kill()
        process.join()


def _serve_with_short_intervals(settings, port):
    # With short intervals, kills also interrupt snapshots and secure deletes.
    serve(settings, "127.0.0.1", port, lambda _key: None, SHORT_TASK_INTERVALS)


def _is_ready(process, client):
    assert process.is_alive(), f"the server exited with code {process.exitcode} during start-up"
    with suppress(httpx2.TransportError):
        return client.get("/readyz").is_success
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as data_dir:
        acknowledged_counts = run_crash_test(
            Path(data_dir), arguments.kills, arguments.seed, arguments.workers
        )
    print(f"No acknowledged write was lost in {arguments.kills} kills.\n")
    print("| Acknowledged | Count |\n| --- | --- |")
    for kind, count in sorted(acknowledged_counts.items()):
        print(f"| {kind} | {count:,} |")


if __name__ == "__main__":
    main()
