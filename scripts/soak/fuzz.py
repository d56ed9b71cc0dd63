"""Fuzz every route with requests that Schemathesis generates from the OpenAPI document.

python -m scripts.soak.fuzz [--examples 200] [--seed 0]
"""

import argparse
import tempfile
from collections import Counter

import hypothesis
import schemathesis
from hypothesis import strategies as st
from schemathesis import GenerationMode

from facesearch.trial.samples import list_sample_photos
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_status,
    make_auth_headers,
    run_server,
    wait_for_job,
)

_COLLECTION_NAME = "fuzzed"


def fuzz_routes(server, examples, seed):
    """Send up to `examples` requests per route, and return the response counts by status.

    Raise AssertionError for a 5xx response, or an error response without a `code`.
    """
    schema = schemathesis.openapi.from_dict(assert_status(server.client.get("/openapi.json")))
    operations = [result.ok() for result in schema.get_all_operations()]
    status_counts = Counter()
    photos = next(iter(list_sample_photos().values()))
    existing_ids = _seed_collection(server.client, photos)
    # DELETE routes run last, longest path first, so that the seeded resources exist until then.
    operations.sort(key=lambda route: (route.method.upper() == "DELETE", -len(route.path)))
    for operation in operations:
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=examples,
            deadline=None,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate],
        )
        @hypothesis.given(cases, st.integers(0, 9))
        def send_requests(case, random_digit):
            if random_digit < 9:  # Use real ids in 9 of 10 requests; generated ids give 404.
                case.path_parameters |= {
                    name: existing_ids[name] for name in existing_ids.keys() & case.path_parameters
                }
            if isinstance(case.body, dict) and case.body.get("pack") == "opencv":
                case.body["pack"] = "trial"  # The opencv pack would be downloaded.
            response = case.call(
                base_url=server.url, headers=make_auth_headers(ADMIN_KEY), timeout=300
            )
            status_counts[response.status_code] += 1
            assert response.status_code < 500, server.log.read_text()[-3000:]
            if response.status_code >= 400:
                assert response.json()["code"]

        send_requests()
    return status_counts


def _seed_collection(client, photos):
    """Create one resource of each kind, and return their ids by path parameter name."""
    collection = CollectionApi.create(client, _COLLECTION_NAME)
    image = collection.add_photos(photos[:3])[0]
    classifier = collection.create_classifier(photos[3:4])
    job = wait_for_job(client, collection.post("/groupings"))
    return {
        "name": _COLLECTION_NAME,
        "image_id": image["id"],
        "face_id": image["faces"][0]["id"],
        "classifier_id": classifier["id"],
        "example_id": classifier["examples"][0]["id"],
        "job_id": job["id"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=200, help="requests per route")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as data_dir, run_server(data_dir) as server:
        status_counts = fuzz_routes(server, arguments.examples, arguments.seed)
    print("| Status | Responses |\n| --- | --- |")
    for status, count in sorted(status_counts.items()):
        print(f"| {status} | {count:,} |")


if __name__ == "__main__":
    main()
