"""Time each route and job on a collection of labelled photos.

A row is named "METHOD PATH" or "METHOD PATH, variant". `C` stands for the collection's URL.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
import numpy as np

from harness.serving import (
    CollectionApi,
    assert_status,
    list_all_items,
    make_file_parts,
    make_npz,
    make_zip,
    wait_for_job,
)
from scripts.benchmarks.timing import Timing, measure_median_ms, measure_ms

REPETITIONS = 9
UPLOAD_PHOTO_COUNT = 32 * REPETITIONS
_COLLECTION_PATHS = (
    "",
    "/images",
    "/faces",
    "/classifiers",
    "/groups",
    "/pool",
    "/pools",
    "/vectors",
)
_SERVER_PATHS = (
    "/v1/collections",
    "/v1/jobs",
    "/v1/keys",
    "/v1/keys/current",
    "/v1/audit",
    "/healthz",
    "/readyz",
    "/metrics",
)
# By row name, a function that sends the request. Its argument `n` is the repetition number.
Calls = dict[str, Callable[[int], httpx2.Response]]


def time_calls(calls: Calls) -> Iterator[Timing]:
    """Yield the median time of `REPETITIONS` runs of each call."""
    for name, call in calls.items():
        runs = [lambda call=call, n=n: _require_success(call(n)) for n in range(REPETITIONS)]
        yield name, measure_median_ms(runs)


def _require_success(response: httpx2.Response) -> None:
    assert response.is_success, f"{response.request.method} {response.url}: {response.text}"


def list_first_page(collection: CollectionApi, kind: str) -> list[dict[str, Any]]:
    return assert_status(collection.get(f"/{kind}"))[kind]


def list_ids(collection: CollectionApi, kind: str) -> list[int]:
    return [item["id"] for item in list_first_page(collection, kind)]


def list_paths(collection: CollectionApi, kind: str) -> list[str]:
    return [f"/{kind}/{item_id}" for item_id in list_ids(collection, kind)]


def build_archive_upload(photos: list[Path]) -> dict[str, bytes]:
    files = {f"{photo.parent.name}/{photo.name}": photo.read_bytes() for photo in photos}
    return {"file": make_zip(files)}


def measure_job_ms(collection: CollectionApi, method: str, path: str, **body: Any) -> float:
    """Return the time from the request that starts a job until the job is done."""
    client, url = collection.client, collection.url + path
    return measure_ms(lambda: wait_for_job(client, client.request(method, url, **body)))


def time_reads(collection: CollectionApi, photos: list[Path]) -> Iterator[Timing]:
    client = collection.client
    urls_by_row = {f"C{path}": [collection.url + path] for path in _COLLECTION_PATHS}
    urls_by_row |= {path: [path] for path in _SERVER_PATHS}
    names = [person["name"] for person in list_first_page(collection, "classifiers")]
    images_url = f"{collection.url}/images"
    urls_by_row["C/images, by person"] = [f"{images_url}?person={quote(name)}" for name in names]
    urls_by_row["C/images, by text, sorted"] = [f"{images_url}?q=an&sort=-filename"]
    for kind, part in (("images", "file"), ("faces", "thumbnail"), ("classifiers", "examples")):
        item_urls = [collection.url + path for path in list_paths(collection, kind)]
        urls_by_row[f"C/{kind}/{{id}}"] = item_urls
        urls_by_row[f"C/{kind}/{{id}}/{part}"] = [f"{url}/{part}" for url in item_urls]
    jobs = list_all_items(client, "/v1/jobs")
    urls_by_row["/v1/jobs/{id}"] = [f"/v1/jobs/{job['id']}" for job in jobs]
    for kind, picture in (("faces", "thumbnail"), ("images", "preview")):
        picture_urls = [item[f"{picture}_url"] for item in list_first_page(collection, kind)]
        urls_by_row[f"/pictures/{{kind}}/{{id}}, {picture}"] = picture_urls
    for name, urls in urls_by_row.items():
        yield from time_calls({f"GET {name}": lambda n, urls=urls: client.get(urls[n % len(urls)])})
    lookup = {"sha256": [hashlib.sha256(photo.read_bytes()).hexdigest() for photo in photos[:100]]}
    yield from time_calls(
        {"POST C/images/lookup, 100": lambda _: collection.post("/images/lookup", json=lookup)}
    )
    originals = {
        "url": [image["image_url"] for image in list_first_page(collection, "images")[:20]]
    }
    yield from time_calls(
        {"POST /pictures/zip, 20": lambda _: client.post("/pictures/zip", data=originals)}
    )


def time_searches(collection: CollectionApi, photos: list[Path]) -> Iterator[Timing]:
    classifier_ids = list_ids(collection, "classifiers")

    def search_by_model(n: int, **options: Any) -> httpx2.Response:
        return collection.post(
            "/search/by-model", json={"classifier_id": classifier_ids[n], **options}
        )

    def post_photo(route: str, fields: list[str], n: int, has_box: bool = True) -> httpx2.Response:
        files = [part for field in fields for part in make_file_parts(field, [photos[n]])]
        boxes = {"box": ["50,50,86,86"] * len(fields)} if has_box else {}
        return collection.client.post(route, files=files, data=boxes)

    batch = {"queries": [{"classifier_id": classifier_id} for classifier_id in classifier_ids[:20]]}
    by_model_row, url = "POST C/search/by-model", collection.url
    calls: Calls = {
        f"{by_model_row}, first use": search_by_model,
        by_model_row: search_by_model,
        f"{by_model_row}, top 1,000": partial(search_by_model, k=1000, matches_only=False),
        f"{by_model_row}, filtered": partial(search_by_model, filter={"label": {"gte": "M"}}),
        f"{by_model_row}, exhaustive": partial(search_by_model, exhaustive=True),
        f"{by_model_row}, together": partial(search_by_model, together_with=classifier_ids[-1:]),
        "POST C/search/batch, 20": lambda _: collection.post("/search/batch", json=batch),
        "POST C/search": partial(post_photo, f"{url}/search", ["examples"]),
        "POST C/search/by-example": partial(post_photo, f"{url}/search/by-example", ["file"]),
        "POST C/identify": partial(post_photo, f"{url}/identify", ["file"], has_box=False),
        "POST /v1/detect": partial(post_photo, "/v1/detect", ["file"], has_box=False),
        "POST /v1/verify": partial(post_photo, "/v1/verify", ["first", "second"]),
    }
    yield from time_calls(calls)


def time_writes(collection: CollectionApi, upload_photos: list[Path]) -> Iterator[Timing]:
    images = list_paths(collection, "images")
    filenames = [f"{photo.parent.name}/{photo.name}" for photo in upload_photos]
    classifier_paths = list_paths(collection, "classifiers")
    face_id_by_label = {
        face["label"]: face["id"]
        for face in list_all_items(collection.client, f"{collection.url}/faces")
    }
    faces = list(face_id_by_label.values())[-2 * REPETITIONS :]
    examples = [
        assert_status(collection.get(path))["examples"][0]["id"] for path in classifier_paths
    ]
    batches = [make_file_parts("files", upload_photos[n::REPETITIONS]) for n in range(REPETITIONS)]
    label = {"label": "renamed"}
    created_ids = []

    def create_classifier(n: int) -> httpx2.Response:
        response = post("/classifiers", data={"name": f"created {n}", "face_ids": faces[n]})
        created_ids.append(response.json()["id"])
        return response

    vectors = {"file": make_npz(features=np.random.default_rng(0).normal(size=(1000, 128)))}
    post, patch, delete = collection.post, collection.patch, collection.delete
    calls: Calls = {
        "POST C/images, 32": lambda n: post("/images", files=batches[n]),
        "POST C/classifiers": create_classifier,
        "POST C/classifiers/{id}/examples": lambda n: post(
            f"{classifier_paths[n]}/examples", data={"face_ids": faces[n]}
        ),
        "DELETE C/classifiers/{id}/examples/{id}": lambda n: delete(
            f"{classifier_paths[n]}/examples/{examples[n]}"
        ),
        "PATCH C": lambda n: patch(json={"retention_days": 100 + n}),
        "PATCH C/images/{id}": lambda n: patch(images[n], json=label | {"metadata": {"n": n}}),
        "PATCH C/faces/{id}": lambda n: patch(f"/faces/{faces[n]}", json=label),
        "PATCH C/classifiers/{id}": lambda n: patch(
            classifier_paths[n], json={"name": f"renamed {n}"}
        ),
        "POST C/classifiers/{id}/merge": lambda n: post(
            f"{classifier_paths[n]}/merge", json={"classifier_id": created_ids[n]}
        ),
        "POST C/images/delete, 1": lambda n: post(
            "/images/delete", json={"filter": {"filename": filenames[-1 - n]}, "dry_run": False}
        ),
        "DELETE C/images/{id}": lambda n: delete(images[n]),
        "DELETE C/faces/{id}": lambda n: delete(f"/faces/{faces[n]}"),
        "DELETE C/classifiers/{id}": lambda n: delete(classifier_paths[n]),
        "POST C/erasures": lambda n: post(
            "/erasures", data={"face_ids": faces[-1 - n], "dry_run": False, "block_uploads": True}
        ),
        "GET C/erasures": lambda _: collection.get("/erasures"),
        "POST C/vectors, 1,000": lambda _: post("/vectors", files=vectors),
    }
    yield from time_calls(calls)
    erasure_paths = list_paths(collection, "erasures")
    calls = {
        "DELETE C/erasures/{id}/block": lambda n: delete(f"{erasure_paths[n]}/block"),
        "DELETE C/erasures/{id}": lambda n: delete(erasure_paths[n]),
    }
    yield from time_calls(calls)


def time_sources(client: httpx2.Client, photos: list[Path]) -> Iterator[Timing]:
    collection = CollectionApi.create(client, "source")
    post = collection.post
    image_ids = []

    def add_file(n: int) -> httpx2.Response:
        files = make_file_parts("files", [photos[n]])
        response = post("/sources/1/images", files=files, data={"key": str(n), "stamp": "1"})
        image_ids.append(response.json()["images"][0]["id"])
        return response

    calls: Calls = {
        "POST C/sources/{id}/images": add_file,
        "GET C/sources/{id}/files": lambda _: collection.get("/sources/1/files"),
        "POST C/sources/{id}/files": lambda n: post(
            "/sources/1/files", json={"files": [{"key": str(n), "status": "missing"}]}
        ),
        "POST C/sources/{id}/sync": lambda n: post(
            "/sources/1/sync", json={"images": [{"id": image_ids[n]}], "dry_run": False}
        ),
    }
    yield from time_calls(calls)


def time_administration(client: httpx2.Client) -> Iterator[Timing]:
    calls: Calls = {
        "POST /v1/collections": lambda n: client.post("/v1/collections", json={"name": f"c{n}"}),
        "POST /v1/keys": lambda _: client.post("/v1/keys", json={"scope": "find"}),
        "POST /v1/qr-codes": lambda _: client.post("/v1/qr-codes", json={"text": "x" * 120}),
    }
    yield from time_calls(calls)
    keys = list_all_items(client, "/v1/keys")[-REPETITIONS:]
    yield from time_calls(
        {"DELETE /v1/keys/{id}": lambda n: client.delete(f"/v1/keys/{keys[n]['id']}")}
    )


def time_jobs(collection: CollectionApi, photos: list[Path]) -> Iterator[Timing]:
    unlabelled = CollectionApi.create(collection.client, "unlabelled")
    post_job = partial(measure_job_ms, unlabelled, "POST")
    yield "POST C/imports, the job", post_job("/imports", files=build_archive_upload(photos))
    yield "POST C/groupings, the job", post_job("/groupings")
    paths = [f"{path}/classifier" for path in list_paths(unlabelled, "groups")]
    yield from time_calls(
        {
            "POST C/groups/{id}/classifier": lambda n: unlabelled.post(
                paths[n], json={"name": f"p{n}"}
            )
        }
    )
    yield "POST C/detections, the job", post_job("/detections", json={"ignore_erasures": True})
    yield "POST C/encodings, the job, to pixels", post_job("/encodings", json={"recipe": "pixels"})

    run_job = partial(measure_job_ms, collection)
    for kind in ("pca", "coarse-to-fine", "auto"):
        yield f"PUT C/index, the job, {kind}", run_job("PUT", "/index", json={"kind": kind})
    starter_pool_id = assert_status(collection.get())["pool_id"]
    yield "POST C/pools, the job", run_job("POST", "/pools", json={"force": True})
    yield "POST C/pools/{id}/restore, the job", run_job("POST", f"/pools/{starter_pool_id}/restore")

    job = assert_status(unlabelled.post("/encodings", json={"recipe": "deep"}), 202)
    cancel_ms = measure_ms(lambda: assert_status(unlabelled.client.delete(f"/v1/jobs/{job['id']}")))
    yield "DELETE /v1/jobs/{id}", cancel_ms
    yield "DELETE C", measure_ms(lambda: assert_status(unlabelled.delete(), 204))
