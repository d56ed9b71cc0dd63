"""Write operations for the crash test, with a record of what the server acknowledged."""

import io
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, PngImagePlugin

from facesearch.trial.samples import list_sample_photos
from harness.serving import CollectionApi, assert_status, get_face_ids, list_all_items, make_zip
from harness.synthetic import generate_faces

# Item count above which every write is a delete. It keeps verification fast.
_MAX_ITEMS = 30
_VECTOR_BATCH_SIZE = 5


def make_unique_photo(path, name):
    """Return the photo at `path` as a PNG that embeds `name`, so that it is not deduplicated."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("name", name)
    buffer = io.BytesIO()
    Image.open(path).save(buffer, "PNG", pnginfo=metadata)
    return buffer.getvalue()


@dataclass
class ExpectedItems:
    """The photos, faces or classifiers that the server must and must not have, by unique name.

    An item whose add or delete got no response is in neither `ids_by_name` nor `deleted`, because
    both outcomes are valid.
    """

    ids_by_name: dict[str, int] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)
    delete_requested: set[str] = field(default_factory=set)  # acknowledged or not

    def delete_random_item(self, rng, collection, path):
        name = rng.choice(sorted(self.ids_by_name))
        self.delete_requested.add(name)
        assert_status(collection.delete(f"{path}/{self.ids_by_name.pop(name)}"), 204)
        self.deleted.add(name)

    def should_delete(self, rng):
        """Return True with a probability that grows with the item count."""
        return rng.random() * _MAX_ITEMS < len(self.ids_by_name) - 1

    def verify_and_update(self, server_items):
        """Check the server's (name, id) pairs, then adopt them as the expected state."""
        actual = dict(server_items)
        assert len(actual) == len(server_items), "an item was stored twice"
        lost = self.ids_by_name.items() - actual.items()
        assert not lost, f"acknowledged items are missing: {lost}"
        restored = self.deleted & actual.keys()
        assert not restored, f"deleted items exist again: {restored}"
        self.ids_by_name = actual


class WriteWorkload:
    def __init__(self, seed):
        self.acknowledged_counts = Counter()
        self._rng = random.Random(seed)
        self._counter = itertools.count()
        self._photo_paths = [paths[0] for paths in list_sample_photos().values()]
        self._features, self._person_ids = generate_faces(12, 8, dimension=32, seed=seed)
        self._photos = ExpectedItems()
        self._vectors = ExpectedItems()
        self._classifiers = ExpectedItems()
        self._unverified_photo_bytes = {}  # by filename, until the photo is downloaded again
        self._import_filenames = {}  # by job id, until the job is done
        self._unacknowledged_batches = []  # the external ids of each vector upload

    def create_collections(self, client):
        CollectionApi.create(client, "photos")
        labels = np.char.add("p", self._person_ids.astype(str))
        vectors = CollectionApi.create(client, "vectors", dimension=32)
        # These faces have no external id, so they are never deleted.
        self._probe_face_id = vectors.add_vectors(self._features, labels=labels)[0]

    def list_operations(self):
        """Return the write operations, to be repeated in one thread each.

        An operation takes a client and returns the kind of write, or None if it wrote nothing.
        """
        return [
            self._add_or_delete_photo,
            self._add_or_delete_vectors,
            self._add_or_delete_classifier,
            self._start_import,
            self._switch_index_or_pool,
        ]

    def verify_server_state(self, client):
        """Assert that every acknowledged write is visible in listings and searches."""
        photos = CollectionApi(client, "photos")
        # Jobs are read first, so that `images` includes the photos of each finished import.
        jobs = {job["id"]: job for job in list_all_items(client, "/v1/jobs")}
        images = list_all_items(client, f"{photos.url}/images")
        self._verify_jobs(jobs, {image["filename"] for image in images})
        self._verify_photos(photos, images)
        self._verify_vectors(CollectionApi(client, "vectors"))
        self._verify_classifiers(photos)

    def _verify_jobs(self, jobs, stored_filenames):
        failed = [job for job in jobs.values() if job["state"] == "failed"]
        # A vector upload may replace a starter pool while a job to restore that pool is queued.
        assert all(job["error"]["code"] == "pool_not_found" for job in failed), failed
        for job_id in list(self._import_filenames):
            if jobs[job_id]["state"] == "done":
                filenames = self._import_filenames.pop(job_id)
                assert jobs[job_id]["result"]["added"] == len(filenames)
                assert filenames <= stored_filenames | self._photos.delete_requested

    def _verify_photos(self, photos, images):
        self._photos.verify_and_update([(image["filename"], image["id"]) for image in images])
        for name in self._unverified_photo_bytes.keys() & self._photos.ids_by_name.keys():
            response = photos.get(f"/images/{self._photos.ids_by_name[name]}/file")
            assert response.content == self._unverified_photo_bytes.pop(name)
        if face_ids := [face["id"] for image in images for face in image["faces"]]:
            results = photos.search_by_example(face_id=face_ids[0], matches_only=False, k=1000)
            # A resumed import may have added faces since `images` was read.
            assert sorted(get_face_ids(results))[: len(face_ids)] == sorted(face_ids)

    def _verify_vectors(self, vectors):
        faces = list_all_items(vectors.client, f"{vectors.url}/faces")
        items = [(face["external_id"], face["id"]) for face in faces if face["external_id"]]
        self._vectors.verify_and_update(items)
        for batch in self._unacknowledged_batches:
            stored_count = len(batch & self._vectors.ids_by_name.keys())
            assert stored_count in (0, _VECTOR_BATCH_SIZE), "a vector upload was not atomic"
        self._unacknowledged_batches = []
        results = vectors.search_by_example(face_id=self._probe_face_id, matches_only=False, k=1000)
        assert sorted(get_face_ids(results)) == [face["id"] for face in faces]
        assert assert_status(vectors.get())["index"]["faces"] == len(faces)

    def _verify_classifiers(self, photos):
        classifiers = list_all_items(photos.client, f"{photos.url}/classifiers")
        self._classifiers.verify_and_update([(item["name"], item["id"]) for item in classifiers])
        for classifier in classifiers[-2:]:
            assert photos.client.get(classifier["examples"][0]["thumbnail_url"]).is_success

    def _make_photo(self):
        name = f"{next(self._counter)}.png"
        content = make_unique_photo(self._rng.choice(self._photo_paths), name)
        self._unverified_photo_bytes[name] = content
        return name, content

    def _add_or_delete_photo(self, client):
        photos = CollectionApi(client, "photos")
        if self._photos.should_delete(self._rng):
            self._photos.delete_random_item(self._rng, photos, "/images")
            return "photo deletes"
        (image,) = assert_status(photos.post("/images", files={"files": self._make_photo()}))[
            "images"
        ]
        self._photos.ids_by_name[image["filename"]] = image["id"]
        return "photo uploads"

    def _add_or_delete_vectors(self, client):
        vectors = CollectionApi(client, "vectors")
        if self._vectors.should_delete(self._rng):
            self._vectors.delete_random_item(self._rng, vectors, "/faces")
            return "face deletes"
        batch_number = next(self._counter)
        names = [f"{batch_number}-{index}" for index in range(_VECTOR_BATCH_SIZE)]
        self._unacknowledged_batches.append(set(names))
        features, _ = generate_faces(_VECTOR_BATCH_SIZE, 1, dimension=32, seed=batch_number)
        face_ids = vectors.add_vectors(features, external_ids=np.array(names))
        self._unacknowledged_batches.pop()
        self._vectors.ids_by_name |= dict(zip(names, face_ids, strict=True))
        return "vector uploads"

    def _add_or_delete_classifier(self, client):
        photos = CollectionApi(client, "photos")
        if len(self._classifiers.ids_by_name) > 3:
            self._classifiers.delete_random_item(self._rng, photos, "/classifiers")
            return "classifier deletes"
        name = str(next(self._counter))
        self._classifiers.ids_by_name[name] = photos.create_classifier(self._photo_paths[:1], name)[
            "id"
        ]
        return "classifiers"

    def _start_import(self, client):
        if _poll_for_active_job(client, "photos"):
            return None
        files = dict(self._make_photo() for _ in range(2))
        response = CollectionApi(client, "photos").post("/imports", files={"file": make_zip(files)})
        self._import_filenames[assert_status(response, 202)["id"]] = set(files)
        return "imports"

    def _switch_index_or_pool(self, client):
        if _poll_for_active_job(client, "vectors"):
            return None
        vectors = CollectionApi(client, "vectors")
        pools = assert_status(vectors.get("/pools"))["pools"]
        if self._rng.random() < 0.4:
            kind = self._rng.choice(["scan", "coarse-to-fine", "pca"])
            assert_status(vectors.put("/index", json={"kind": kind}), 202)
            return "index switches"
        if len(pools) < 2 or self._rng.random() < 0.3:
            assert_status(vectors.post("/pools", json={"stumps": 45, "force": True}), 202)
        else:
            assert_status(vectors.post(f"/pools/{self._rng.choice(pools)['pool_id']}/restore"), 202)
        return "pool switches"


def _poll_for_active_job(client, collection_name):
    """Wait 50 ms, then return whether the collection's latest job is queued or running."""
    time.sleep(0.05)
    jobs = assert_status(
        client.get("/v1/jobs", params={"collection": collection_name, "limit": 1})
    )["jobs"]
    return any(job["state"] in ("queued", "running") for job in jobs)
