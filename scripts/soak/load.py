"""Run 64 clients with a mixed workload against a loopback server, and sample its memory (Linux).

python -m scripts.soak.load [--seconds 600] [--seed 0]
"""

import argparse
import itertools
import random
import ssl
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx2
from more_itertools import divide

from facesearch.trial.samples import list_sample_photos
from harness.server_log import find_logged_errors
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    make_auth_headers,
    make_file_parts,
    make_npz,
    make_zip,
    run_server,
)
from harness.synthetic import generate_faces
from scripts.soak.write_workload import make_unique_photo

CLIENT_COUNT = 64
_MEMORY_SAMPLE_COUNT = 100


class MixedWorkload:
    """A weighted mix of requests. Writes are deleted again, so the data size stays constant."""

    def __init__(self, client):
        self._photo_paths = [photos[0] for photos in list_sample_photos().values()]
        self._counter = itertools.count()
        CollectionApi.create(client, "photos").add_photos(self._photo_paths[:10])
        CollectionApi.create(client, "small", dimension=128)
        collection = CollectionApi.create(client, "large", dimension=128)
        self._features, _ = generate_faces(2000, 5)
        self._face_ids = collection.add_vectors(self._features)
        self._classifier_id = collection.create_classifier(face_ids=self._face_ids[:3])["id"]

    def run_random_operation(self, client, rng):
        weights = {
            self._search_by_model: 30,
            self._search_by_example: 20,
            self._browse_faces: 15,
            self._add_and_delete_vector: 12,
            self._add_and_delete_classifier: 8,
            self._search_by_photo: 6,
            self._add_and_delete_photo: 6,
            self._start_job: 0.3,
        }
        (operation,) = rng.choices(list(weights), list(weights.values()))
        operation(client, rng)

    def _search_by_model(self, client, _rng):
        body = {"classifier_id": self._classifier_id}
        CollectionApi(client, "large").post("/search/by-model", json=body)

    def _search_by_example(self, client, rng):
        vector = str(rng.choice(self._features).tolist())
        collection = CollectionApi(client, rng.choice(["large", "small"]))
        collection.post("/search/by-example", data={"vector": vector})

    def _search_by_photo(self, client, rng):
        files = make_file_parts("examples", [rng.choice(self._photo_paths)])
        CollectionApi(client, "photos").post("/search", files=files)

    def _browse_faces(self, client, rng):
        response = CollectionApi(client, "photos").get("/faces", params={"limit": 10})
        if response.is_success:
            client.get(rng.choice(response.json()["faces"])["thumbnail_url"])

    def _add_and_delete_vector(self, client, rng):
        collection = CollectionApi(client, rng.choice(["large", "small"]))
        file = make_npz(features=rng.choice(self._features))
        if (response := collection.post("/vectors", files={"file": file})).is_success:
            collection.delete(f"/faces/{response.json()['face_ids'][0]}")

    def _add_and_delete_photo(self, client, rng):
        photos = CollectionApi(client, "photos")
        photo = make_unique_photo(rng.choice(self._photo_paths), str(next(self._counter)))
        if (response := photos.post("/images", files={"files": photo})).is_success:
            photos.delete(f"/images/{response.json()['images'][0]['id']}")

    def _add_and_delete_classifier(self, client, rng):
        collection = CollectionApi(client, "large")
        form = {"name": f"person {next(self._counter)}", "face_ids": rng.choice(self._face_ids)}
        if (response := collection.post("/classifiers", data=form)).is_success:
            collection.delete(f"/classifiers/{response.json()['id']}")

    def _start_job(self, client, rng):
        if rng.random() < 0.5:
            kind = rng.choice(["scan", "coarse-to-fine"])
            CollectionApi(client, "large").put("/index", json={"kind": kind})
        else:
            archive = make_zip({"photo.pgm": rng.choice(self._photo_paths).read_bytes()})
            CollectionApi(client, "photos").post("/imports", files={"file": archive})


def run_load_test(server, seconds, seed):
    """Return response counts by (status, error code), and samples of the server's resident MiB."""
    workload, statuses = MixedWorkload(server.client), []
    # No request uses TLS, but each client would otherwise spend time loading certificates.
    tls = ssl.create_default_context()
    deadline = time.monotonic() + seconds

    def record_response(response):
        if response.is_client_error:
            response.read()
        error_code = response.json()["code"] if response.is_client_error else ""
        statuses.append((response.status_code, error_code))

    def run_client(client_index):
        rng = random.Random(seed * CLIENT_COUNT + client_index)
        options = {
            "headers": make_auth_headers(ADMIN_KEY),
            "timeout": 300,
            "event_hooks": {"response": [record_response]},
        }
        with httpx2.Client(base_url=server.url, verify=tls, **options) as client:
            while time.monotonic() < deadline:
                workload.run_random_operation(client, rng)

    memory_samples = []
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        client_results = executor.map(run_client, range(CLIENT_COUNT))
        while time.monotonic() < deadline:
            time.sleep(seconds / _MEMORY_SAMPLE_COUNT)
            memory_samples.append(server.get_memory_mib("VmRSS"))
        list(client_results)
    return Counter(statuses), memory_samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as data_dir,
        run_server(data_dir, workers=arguments.workers) as server,
    ):
        status_counts, memory_samples = run_load_test(server, arguments.seconds, arguments.seed)
        error_count = len(find_logged_errors(server.log.read_text()))
    print("| Figure | Value |\n| --- | --- |")
    for (status, code), count in sorted(status_counts.items()):
        print(f"| Responses with {status} {code} | {count:,} |")
    print(f"| Errors in the log | {error_count} |")
    medians = [f"{median(samples):.0f}" for samples in divide(5, memory_samples)]
    print(f"| Resident MiB, median of each fifth of the run | {', '.join(medians)} |")
    raise SystemExit(max(status_counts)[0] >= 500 or error_count > 0)


if __name__ == "__main__":
    main()
