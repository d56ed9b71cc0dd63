"""Time photo uploads through HTTP, against face_recognition only encoding on all cores."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from more_itertools import chunked

from facesearch.evaluation.markdown import format_table
from facesearch.runtime.cpu import get_cpu_count
from harness.serving import CollectionApi, Server, assert_status, make_zip, run_server, wait_for_job
from scripts.benchmarks.features import make_large_photos
from scripts.benchmarks.labelled_faces import DIRECTORY_HELP
from scripts.benchmarks.load_generator import generate_load
from scripts.benchmarks.peer_dlib import time_peer

UPLOAD_BATCH_SIZE = 32


def measure_upload_rate(server: Server, name: str, paths: Sequence[Path]) -> tuple[float, int]:
    """Return the photos per second that one client uploads, and the number of faces detected."""
    collection = CollectionApi.create(server.client, name)
    start = time.perf_counter()
    for batch in chunked(paths, UPLOAD_BATCH_SIZE):
        collection.add_photos(batch)
    return len(paths) / (time.perf_counter() - start), assert_status(collection.get())["face_count"]


def measure_peer_rate(paths: Sequence[Path], upsample: int) -> tuple[float, int]:
    """Return the peer's photos per second with one process per core, and its face count."""
    paths_by_core = [paths[core :: get_cpu_count()] for core in range(get_cpu_count())]
    with ThreadPoolExecutor(len(paths_by_core)) as executor:
        seconds, faces = zip(
            *executor.map(time_peer, paths_by_core, [upsample] * len(paths_by_core)), strict=True
        )
    return len(paths) / float(np.mean(seconds)), sum(faces)


def compare_with_peer(server: Server, name: str, paths: Sequence[Path], upsample: int) -> list[str]:
    our_rate, our_faces = measure_upload_rate(server, name, paths)
    peer_rate, peer_faces = measure_peer_rate(paths, upsample)
    ratio = f"{our_rate / peer_rate:.1f}x"
    return [
        f"{len(paths)} of {name}",
        f"{our_rate:.1f}",
        f"{peer_rate:.1f}",
        ratio,
        f"{our_faces} / {peer_faces}",
    ]


def measure_search_during_import(server: Server, paths: Sequence[Path]) -> str:
    collection = CollectionApi(server.client, "LFW")
    faces = assert_status(collection.get("/faces"))["faces"]
    bodies = [
        {"classifier_id": collection.create_classifier(face_ids=face["id"])["id"]} for face in faces
    ]
    url = f"{server.url}{collection.url}/search/by-model"
    idle = generate_load(3, url, bodies)
    archive = make_zip({str(number): path.read_bytes() for number, path in enumerate(paths)})
    import_response = collection.post("/imports", files={"file": archive})
    busy = generate_load(5, url, bodies)
    job = assert_status(server.client.get(f"/v1/jobs/{import_response.json()['id']}"))
    if job["state"] != "running":
        raise SystemExit(
            "The import ended before the searches did. Lower --photos to enlarge the import."
        )
    wait_for_job(server.client, import_response)
    idle_p95, busy_p95 = idle.get_latency_ms(95), busy.get_latency_ms(95)
    return (
        f"Search p95: {idle_p95:.2f} ms idle, {busy_p95:.2f} ms during an import into the same "
        f"collection ({busy_p95 / idle_p95:.1f}x) at {job['done'] / 5:.0f} photos per second."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("backdrop", type=Path, help="any photo without a face")
    parser.add_argument("--pack", default="trial")
    parser.add_argument(
        "--photos", type=int, default=1600, help="the number of LFW photos to upload"
    )
    options = parser.parse_args()
    lfw_paths = sorted(options.lfw.glob("*/*.jpg"))
    shuffled = [lfw_paths[row] for row in np.random.default_rng(1).permutation(len(lfw_paths))]
    upload_paths, import_paths = shuffled[: options.photos], shuffled[options.photos :][:3000]
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        run_server(Path(temp_directory, "data"), pack=options.pack, workers="") as server,
    ):
        large_paths = make_large_photos(
            lfw_paths, options.backdrop, UPLOAD_BATCH_SIZE, Path(temp_directory)
        )
        rows = [
            compare_with_peer(server, "LFW", upload_paths, upsample=1),
            compare_with_peer(server, "12MP", large_paths, upsample=0),
        ]
        headings = ["Photos", "Per second", "Peer, per second", "Ratio", "Faces, ours / peer's"]
        print(
            format_table(headings, rows),
            measure_search_during_import(server, import_paths),
            sep="\n\n",
        )


if __name__ == "__main__":
    main()
