"""Tests the client against a real server process."""

import hashlib
import io
import os
import re
import zipfile
from datetime import date

import httpx2
import numpy as np
import pytest

from facesearch import Client, FaceIn, Photo, errors
from facesearch.client.sources import SourceFile, SourcePhoto
from harness.serving import ADMIN_KEY, make_group_photo, make_npz, run_server
from harness.synthetic import generate_faces

MAX_UPLOAD_BYTES = 2_000_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("data"), max_upload_bytes=MAX_UPLOAD_BYTES) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url, ADMIN_KEY) as client:
        yield client
        for collection in list(client.collections()):
            client.collection(collection.name).delete()


def get_labels(reply):
    return [result.label for result in reply.results]


def test_erasure_is_planned_executed_listed_and_lifted(client, photos_by_person):
    album = client.create_collection("album", keep_originals=False)
    retained_image, *_ = album.images.add(photos_by_person[4][3:6])
    with pytest.raises(errors.InvalidInputError, match="dry_run"):
        album.erase(photos_by_person[4][:3])
    plan = album.erase(photos_by_person[4][:3], dry_run=True, block_uploads=True)
    result = album.erase(plan_id=plan.plan_id, exclude_face_ids={retained_image.faces[0].id})
    assert [image.id for image in album.images.all()] == [retained_image.id]
    assert album.images.add(photos_by_person[4][4])[0].status == "erased"
    album.lift_upload_block(result.erasure_id)
    assert [(erasure.file_count, erasure.block_uploads) for erasure in album.list_erasures()] == [
        (2, False)
    ]
    album.lift_erasure(result.erasure_id)
    assert album.images.add(photos_by_person[4][4])[0].status == "added"
    with pytest.raises(errors.NotFoundError, match="`link` is None"):
        client.picture(retained_image.image_url)


def test_add_accepts_paths_bytes_and_file_objects(client, photos_by_person):
    photos = photos_by_person[0]
    unrewound_buffer = io.BytesIO()
    unrewound_buffer.write(photos[3].read_bytes())
    read_fd, write_fd = os.pipe()
    os.write(write_fd, photos[4].read_bytes())
    os.close(write_fd)
    album = client.create_collection("album")
    with photos[5].open("rb") as file, os.fdopen(read_fd, "rb") as pipe:
        sources = [photos[0], str(photos[1]), photos[2].read_bytes(), unrewound_buffer, pipe, file]
        images = album.images.add(sources)
    assert [album.images.file(image.id) for image in images] == [
        path.read_bytes() for path in photos[:6]
    ]
    assert [images[0].filename, images[5].filename] == ["1.pgm", "6.pgm"]


def test_photo_attributes_override_defaults_across_batches(client, photos_by_person):
    paths = [path for person in photos_by_person[:4] for path in person]
    photos = [Photo(path, external_id=str(index)) for index, path in enumerate(paths)]
    photos[1] = Photo(paths[1], label="override", taken_at=date(2024, 5, 31), metadata={"n": [1]})
    images = client.create_collection("album").images.add(photos, label="default")
    assert [image.external_id for image in images] == ["0", None, *map(str, range(2, 40))]
    assert [image.faces[0].label for image in images[:3]] == ["default", "override", "default"]
    assert (images[1].taken_at, images[1].metadata) == ("2024-05-31", {"n": [1]})


def test_add_raises_only_if_all_photos_are_rejected(client, photos_by_person):
    album = client.create_collection("album")
    images = album.images.add([b"text"] * 32 + [photos_by_person[0][0]])
    assert [image.status for image in images] == ["rejected"] * 32 + ["added"]
    with pytest.raises(errors.InvalidInputError) as exc_info:
        album.images.add(b"text")
    assert exc_info.value.code == exc_info.value.extra["images"][0].error.code == "not_an_image"


def test_batch_above_server_limit_is_split(client, photos_by_person):
    padded = [path.read_bytes().ljust(MAX_UPLOAD_BYTES // 2) for path in photos_by_person[0][:3]]
    images = client.create_collection("album").images.add([*padded, bytes(MAX_UPLOAD_BYTES)])
    assert [image.status for image in images] == ["added"] * 3 + ["rejected"]
    assert images[3].error.code == "request_too_large"


def test_boxes_from_error_select_a_face(client, photos_by_person):
    album = client.create_collection("album")
    for label, person in zip("ab", photos_by_person, strict=False):
        album.images.add(person[1:4], label=label)
    group_photo = make_group_photo(photos_by_person[0][0], photos_by_person[1][0])
    with pytest.raises(errors.InvalidInputError) as exc_info:
        album.search(group_photo)
    left, right = sorted(exc_info.value.extra["boxes"], key=lambda box: box["x"])
    assert set(get_labels(album.search(FaceIn(group_photo, list(left.values()))))) == {"a"}
    assert set(get_labels(album.search_by_example(FaceIn(group_photo, list(right.values()))))) == {
        "b"
    }


def test_search_joins_multiple_pages(client):
    features, _ = generate_faces(130, 10)
    collection = client.create_collection("vectors", dimension=128)
    face_ids = collection.add_vectors(make_npz(features=features))
    all_results = collection.search_by_example(vector=features[0], k=None, matches_only=False)
    assert sorted(result.face_id for result in all_results.results) == face_ids
    first = collection.search_by_example(vector=features[0], k=1100, matches_only=False)
    remaining = collection.search_by_example(
        vector=features[0], k=None, matches_only=False, cursor=first.next_cursor
    )
    assert (len(first.results), len(remaining.results), remaining.next_cursor) == (1100, 200, None)
    assert [face.id for face in collection.faces.all()] == face_ids


def test_client_covers_every_route(client, server, photos_by_person, tmp_path, monkeypatch):
    paths = server.client.get("/openapi.json").json()["paths"]
    sent_requests, send = set(), httpx2.Client.send

    def record_and_send(self, request, **options):
        sent_requests.add(f"{request.method} {request.url.path}")
        return send(self, request, **options)

    monkeypatch.setattr(httpx2.Client, "send", record_and_send)
    album = client.create_collection("album", retention_days=30)
    call_photo_routes(client, album, photos_by_person)
    call_classifier_routes(album, photos_by_person)
    call_job_routes(client, album, photos_by_person)
    call_vector_and_pool_routes(client, tmp_path)
    call_key_routes(client, server)
    call_erasure_routes(client, photos_by_person)
    call_source_routes(client, photos_by_person)
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    patterns = {route: re.sub(r"\{\w+\}", "[^/]+", route) for route in routes}
    unused = [
        route
        for route, pattern in patterns.items()
        if not any(re.fullmatch(pattern, request) for request in sent_requests)
    ]
    assert [route for route in unused if route != "GET /metrics"] == []


def call_photo_routes(client, album, photos_by_person):
    first_person, second_person = photos_by_person[:2]
    assert client.health().status == client.ready().status == "ok"
    assert len(client.detect(first_person[0]).faces) == 1
    assert (
        client.verify(first_person[0], first_person[1]).match
        and not client.verify(first_person[0], second_person[0]).match
    )
    assert album.update(retention_days=None).retention_days is None

    first, second, *_ = album.images.add(first_person[:6], label="one")
    album.images.add(second_person[:4], label="other", metadata={"year": 2024})
    digest = hashlib.sha256(first_person[0].read_bytes()).hexdigest()
    assert [image.id for image in album.images.look_up(["0" * 64] * 1000 + [digest])] == [first.id]
    assert album.images.update(first.id, external_id="x").external_id == "x"
    assert client.picture(album.images.get(first.id).image_url) == album.images.file(first.id)
    client.download_zip([first.image_url, None], zip_file := io.BytesIO())
    with zipfile.ZipFile(zip_file) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [album.images.file(first.id)]
    face_id = second.faces[0].id
    assert album.faces.label(face_id, None).label is album.faces.get(face_id).label is None
    assert album.faces.thumbnail(face_id).startswith(b"\xff\xd8")
    album.faces.delete(face_id)
    album.images.delete(first.id)
    assert len(list(album.images.all())) == album.info().image_count == 9
    assert len(list(album.faces.all(label="one"))) == 4


def call_classifier_routes(album, photos_by_person):
    first_person, second_person = photos_by_person[:2]
    assert get_labels(album.search(first_person[7:], negatives=second_person[9])) == ["one"] * 4
    classifier = album.classifiers.create("first name", first_person[7:9])
    assert album.classifiers.update(classifier.id, external_id="crm-1").external_id == "crm-1"
    rejected = [face.id for face in album.faces.all(label="other")]
    classifier = album.classifiers.add_examples(
        classifier.id, first_person[9], negative_face_ids=rejected
    )
    assert (classifier.example_count, classifier.negative_count) == (3, 4)
    album.classifiers.delete_example(
        classifier.id, next(album.classifiers.examples(classifier.id)).id
    )

    reply = album.search_by_model(classifier.id)
    assert get_labels(reply) == ["one"] * 4
    model = album.classifiers.get(classifier.id, weights=True)
    raw = {"weights": np.array(model.weights), "bias": model.bias, "pool_id": album.pool().pool_id}
    assert get_labels(album.search_by_model(**raw, k=1, matches_only=False)) == ["one"]
    recent = album.search_by_example(second_person[9], filter={"year": 2024}, matches_only=False)
    assert get_labels(recent) == ["other"] * 4
    batch = album.search_batch([{"classifier_id": classifier.id}, {"face_id": rejected[0]}])
    assert [set(get_labels(reply)) for reply in batch] == [{"one"}, {"other"}]
    merged = album.classifiers.merge(classifier.id, album.classifiers.find("ONE").id)
    assert (merged.example_count, merged.photo_count) == (6, 4)
    assert album.classifiers.rename(classifier.id, "one").name == "one"
    assert [person.name for person in album.classifiers.all(sort="-name")] == ["other", "one"]
    assert album.identify(first_person[6])[0].candidates[0].name == "one"

    assert len(album.erase(second_person[7:], dry_run=True).face_ids) == 4
    album.classifiers.delete(classifier.id)
    assert [person.name for person in album.classifiers.all()] == ["other"]


def call_job_routes(client, album, photos_by_person):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in photos_by_person[4][:4]:
            zipped.write(path, path.name)
    progress = []
    job = album.import_archive(archive, csv=b"file,external_id\n1.pgm,from-csv\n")
    job = client.jobs.wait(job, on_progress=progress.append)
    assert (job.done, job.total, progress[-1]) == (4, 4, job)
    assert "from-csv" in [image.external_id for image in album.images.all()]

    client.jobs.wait(album.group_faces())
    group, _ = album.groups()  # The deleted person's faces are unlabelled again.
    assert list(album.groups(known=True)) == []
    assert album.name_group(group.id, "fifth", exclude_face_ids=group.face_ids[:1]).photo_count == 3
    assert client.jobs.wait(album.reencode(recipe="pixels")).state == "done"
    assert album.info().recipe == "pixels"
    assert client.jobs.wait(album.redetect()).state == "done"
    assert len(list(client.jobs.all("album"))) == 4
    assert album.images.delete_matching({"year": 2024}, dry_run=False).image_count == 4


def call_vector_and_pool_routes(client, tmp_path):
    features, person_indices = generate_faces(40, 6)
    collection = client.create_collection("vectors", dimension=128)
    np.savez(tmp_path / "in.npz", features=features, labels=person_indices.astype(str))
    face_ids = collection.add_vectors(tmp_path / "in.npz")
    collection.export_vectors(tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["face_ids"].tolist() == face_ids

    initial_pool_id = collection.info().pool_id
    client.jobs.wait(collection.train_pool(stumps=30, force=True))
    assert [pool.learned for pool in collection.pools() if pool.current] == [True]
    client.jobs.wait(collection.restore_pool(initial_pool_id))
    client.jobs.wait(collection.set_index("coarse-to-fine", cells=4))
    assert (collection.info().pool_id, collection.info().index["kind"]) == (
        initial_pool_id,
        "coarse-to-fine",
    )
    assert client.jobs.cancel(collection.train_pool().id).state == "cancelled"
    collection.delete()
    assert [collection.name for collection in client.collections()] == ["album"]


def call_erasure_routes(client, photos_by_person):
    collection = client.create_collection("erasures")
    collection.images.add(photos_by_person[4][3:5])
    erasure = collection.erase(photos_by_person[4][:3], dry_run=False, block_uploads=True)
    collection.lift_upload_block(erasure.erasure_id)
    collection.lift_erasure(erasure.erasure_id)
    assert list(collection.list_erasures()) == []


def call_source_routes(client, photos_by_person):
    collection = client.create_collection("sources")
    source, file_key = collection.get_source("a" * 32), "b" * 32
    photo = Photo(photos_by_person[4][0], filename="a.pgm")
    (image,) = source.add_photos([SourcePhoto(file_key, "1", photo)])
    assert [(file.key, file.image_id) for file in source.list_files()] == [(file_key, image.id)]
    assert source.record_files([SourceFile(file_key, "", image.id, "missing")]) == []
    assert source.sync_images({image.id: []}, dry_run=False).deleted == {image.id: "a.pgm"}


def call_key_routes(client, server):
    key = client.keys.create("search", name="reader", collections=["album"])
    with Client(server.url, key.key) as reader:
        assert reader.keys.current().collections == ["album"]
        client.keys.revoke(key.id)
        with pytest.raises(errors.UnauthorizedError):
            reader.keys.current()
    assert [key.name for key in client.keys.all() if key.revoked_at] == ["reader"]
    assert client.keys.render_qr_code("😀" * 500).startswith(b"\x89PNG")
    assert "revoke_key" in [entry.action for entry in client.audit()]
