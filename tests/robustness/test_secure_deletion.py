"""Within a minute of a deletion, no file in the data directory contains the deleted bytes."""

import io
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from facesearch.errors import UnavailableError
from facesearch.services.collections.feature_cache import MIN_FACE_COUNT
from facesearch.store.db.database import Database
from facesearch.store.db.secure_delete import SecureDeleter, request_secure_delete
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    make_group_photo,
    make_zip,
    open_api,
    wait_for_job,
    wait_until,
)
from harness.synthetic import generate_faces

MARKER_FEATURES = np.array([0.0123456, -0.0654321, 0.0314159], "<f4")


def find_patterns(directory, patterns):
    """Return the names of the byte `patterns` that occur in any file under `directory`."""
    found_names = set()
    for path in directory.rglob("*"):
        try:
            data = path.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            continue
        found_names |= {name for name, pattern in patterns.items() if pattern in data}
    return found_names


def add_photo(collection, name, photo):
    """Upload `photo`, and return the image and the byte patterns that it stores, by name."""
    texts = {field: f"{name}-{field}" for field in ("filename", "label", "external_id", "metadata")}
    data = {field: texts[field] for field in ("label", "external_id")}
    data["metadata"] = f'{{"note": "{texts["metadata"]}"}}'
    upload = {"files": (texts["filename"], photo)}
    (image,) = assert_status(collection.post("/images", files=upload, data=data))["images"]
    patterns = {text: text.encode() for text in texts.values()}
    patterns |= {f"{name} digest": image["sha256"].encode(), f"{name} original": photo[-999:-900]}
    return image, patterns | get_face_patterns(collection, name, image["faces"][0])


def get_face_patterns(collection, name, face):
    exported = np.load(io.BytesIO(collection.get("/vectors").content))
    features = exported["features"][exported["face_ids"] == face["id"]]
    thumbnail = collection.client.get(face["thumbnail_url"]).content
    return {f"{name} features": features.tobytes()[:32], f"{name} thumbnail": thumbnail[-64:]}


def add_classifier(collection, name, photo):
    classifier = collection.create_classifier([photo], f"{name}-name", mine=False)
    weights = assert_status(collection.get(f"/classifiers/{classifier['id']}?weights=true"))[
        "weights"
    ]
    crop = collection.client.get(classifier["examples"][0]["thumbnail_url"]).content
    return classifier, {
        f"{name} name": f"{name}-name".encode(),
        f"{name} crop": crop[-64:],
        f"{name} weights": np.array(weights[:8], "<f8").tobytes(),
    }


def add_vector_collection(api):
    """Return the ids of one person's faces: a random 3/4, whose deletion rebalances pages."""
    rng = np.random.default_rng(0)
    features, _ = generate_faces(6000, 1, dimension=64)
    is_erased = rng.random(len(features)) < 0.75
    features[is_erased] = features[is_erased][0] + 0.01 * features[is_erased]
    features[is_erased, :3] = MARKER_FEATURES
    labels = [
        f"{rng.bytes(8).hex()}{'-erased-label' * bool(is_erased_face)}"
        for is_erased_face in is_erased
    ]
    vector_collection = CollectionApi.create(api, "crowd", dimension=64)
    face_ids = np.array(vector_collection.add_vectors(features, labels=labels, external_ids=labels))
    return face_ids[is_erased].tolist()


def test_deleted_data_is_removed_from_every_file(settings, packs, photos_by_person):
    photos = [person[0].read_bytes() for person in photos_by_person]
    with open_api(settings, packs) as api:
        album, deleted_album = (
            CollectionApi.create(api, "album"),
            CollectionApi.create(api, "deleted"),
        )
        _, retained_patterns = add_photo(album, "retained", photos[0])
        image, deleted_patterns = add_photo(album, "photo", photos[1])
        (group_image,) = album.add_photos(
            [make_group_photo(photos_by_person[2][0], photos_by_person[3][0])]
        )
        face_path = f"/faces/{group_image['faces'][0]['id']}"
        assert_status(album.patch(face_path, json={"label": "a-face"}))
        deleted_patterns |= get_face_patterns(album, "face", group_image["faces"][0]) | {
            "face label": b"a-face"
        }
        classifier, patterns = add_classifier(album, "classifier", photos[5])
        deleted_patterns |= patterns | add_photo(deleted_album, "collection", photos[6])[1]
        deleted_patterns |= add_classifier(deleted_album, "collection's classifier", photos[7])[1]
        deleted_patterns |= add_photo(album, "person", photos[4])[1]
        deleted_patterns |= add_classifier(album, "person's classifier", photos_by_person[4][1])[1]
        archive = make_zip(
            {"person-imported.pgm": photos_by_person[4][2].read_bytes(), "person.txt": b"x"}
        )
        wait_for_job(api, album.post("/imports", files={"file": archive}))
        bad_csv_archive = make_zip(
            {"a": b"a", "metadata.csv": b"file,taken_at\nperson-row.jpg,never"}
        )
        wait_for_job(api, album.post("/imports", files={"file": bad_csv_archive}), "failed")
        deleted_patterns |= {
            "row": b"person-row",
            "imported": b"person-imported",
            "rejected": b"person.txt",
        }
        erased_ids = add_vector_collection(api)
        deleted_patterns |= {
            "erased labels": b"-erased-label",
            "erased features": MARKER_FEATURES.tobytes(),
        }
    assert (
        find_patterns(settings.data_dir, deleted_patterns | retained_patterns)
        == deleted_patterns.keys() | retained_patterns.keys()
    )
    assert count_snapshot_faces(settings) > len(erased_ids)
    deleted_patterns["archive"] = archive[100:164]

    with open_api(settings, packs) as api:
        album, vector_collection = CollectionApi(api, "album"), CollectionApi(api, "crowd")
        assert_status(album.delete(f"/images/{image['id']}"), 204)
        assert_status(album.delete(f"/faces/{group_image['faces'][0]['id']}"), 204)
        assert_status(album.delete(f"/classifiers/{classifier['id']}"), 204)
        assert_status(CollectionApi(api, "deleted").delete(), 204)
        example = {"examples": photos_by_person[4][3].read_bytes()}
        plan = assert_status(album.post("/erasures", files=example, data={"dry_run": True}))
        assert_status(album.post("/erasures", data={"plan_id": plan["plan_id"]}))
        assert_status(
            vector_collection.post("/erasures", data={"face_ids": erased_ids, "dry_run": False})
        )
        remaining_count = (
            assert_status(album.get())["face_count"]
            + assert_status(vector_collection.get())["face_count"]
        )
        assert remaining_count <= 2 + 6000 - len(erased_ids)
        # A face's code depends on the pool, so count the codes instead of searching for bytes.
        wait_until(
            lambda: (
                count_snapshot_faces(settings) <= remaining_count
                and not find_patterns(settings.data_dir, deleted_patterns)
            ),
            timeout_seconds=60,
            interval_seconds=1,
        )
        assert find_patterns(settings.data_dir, retained_patterns) == retained_patterns.keys()
    assert not find_inconsistencies(settings)


def count_snapshot_faces(settings):
    files = [io.BytesIO(path.read_bytes()) for path in settings.snapshot_dir.glob("*.npz")]
    return sum(np.load(file)["codes"].any(axis=1).sum() for file in files)


def test_deleted_data_is_removed_at_shutdown(settings, packs, photos_by_person):
    with open_api(settings, packs) as api:
        album = CollectionApi.create(api)
        image, patterns = add_photo(album, "photo", photos_by_person[0][0].read_bytes())
        api.container.index_maintenance.save_all()
        assert_status(album.delete(f"/images/{image['id']}"), 204)
    assert not find_patterns(settings.data_dir, patterns)
    assert not count_snapshot_faces(settings)


def test_erasure_is_rejected_while_import_is_queued(settings, packs, photos_by_person):
    with open_api(settings.model_copy(update={"job_threads": 0}), packs) as api:
        album, photo = CollectionApi.create(api), photos_by_person[4][0].read_bytes()
        job = assert_status(album.post("/imports", files={"file": make_zip({"a.pgm": photo})}), 202)
        form = {"files": {"examples": photo}, "data": {"dry_run": False}}
        assert_error_response(album.post("/erasures", **form), 409, "import_running")
        assert_status(api.delete(f"/v1/jobs/{job['id']}"))
        assert_status(album.post("/erasures", **form))
        assert not list(api.container.blobs.list())


@pytest.fixture(params=["NONE", "INCREMENTAL"])
def fragmented_database(tmp_path, request):
    """Yield a database with 3/4 of its rows deleted, the remaining rows, and a SecureDeleter."""
    rng = random.Random(0)
    rows = [
        (f"{rng.getrandbits(64):x}{'-deleted' * (index % 4 > 0)}", rng.randbytes(length))
        for index, length in enumerate(rng.choices([0, 100, 9000], [90, 9, 1], k=40_000))
    ]
    with closing(sqlite3.connect(tmp_path / "a.db")) as setup_connection:
        setup_connection.execute(f"PRAGMA auto_vacuum = {request.param}")
    url = f"sqlite:///{tmp_path}/a.db"
    with closing(SecureDeleter()) as deleter, closing(Database(url)) as database:
        with database.begin_write() as connection:
            connection.exec_driver_sql("CREATE TABLE rows (label TEXT UNIQUE, data BLOB)")
            connection.exec_driver_sql("INSERT INTO rows VALUES (?, ?)", rows)
        with database.begin_write() as connection:
            deleted_rows = [row[:1] for row in rng.sample(rows, len(rows)) if "deleted" in row[0]]
            connection.exec_driver_sql("DELETE FROM rows WHERE label = ?", deleted_rows)
        yield database, rows[::4], deleter


def test_zeroing_removes_deleted_bytes_and_preserves_rows(tmp_path, fragmented_database):
    database, rows, deleter = fragmented_database
    pattern = {"label": b"-deleted"}
    deleter.zero_unused_bytes(database)  # With no request, this only truncates the WAL.
    if not find_patterns(tmp_path, pattern):
        pytest.skip("this SQLite leaves no copies in rebuilt pages")
    with database.begin_write() as connection:
        request_secure_delete(connection)
    deleter.zero_unused_bytes(database)
    assert not find_patterns(tmp_path, pattern)

    with database.begin_write() as connection:
        assert connection.exec_driver_sql("SELECT * FROM rows ORDER BY rowid").all() == rows
        assert connection.exec_driver_sql("PRAGMA integrity_check").all() == [("ok",)]
        # Writing a page from this connection's cache must not restore the zeroed bytes.
        connection.exec_driver_sql("UPDATE rows SET label = label || '!' WHERE rowid % 40 = 1")
    assert not find_patterns(tmp_path, pattern)


def test_zeroing_is_deferred_while_wal_checkpoint_is_blocked(tmp_path, fragmented_database):
    database, _, deleter = fragmented_database
    with closing(sqlite3.connect(database.file)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM rows").fetchall()
        with database.begin_write() as connection:
            request_secure_delete(connection)
        with pytest.raises(UnavailableError):
            deleter.zero_unused_bytes(database)
    deleter.zero_unused_bytes(database)
    assert not find_patterns(tmp_path, {"label": b"-deleted"})


@pytest.mark.parametrize("backend", [None])
def test_deleted_faces_are_removed_from_the_feature_file(settings, packs):
    features, _ = generate_faces(MIN_FACE_COUNT + 10, 1, dimension=16)
    patterns = {row: features[row].tobytes() for row in range(3)}
    with open_api(settings, packs) as api:
        collection = CollectionApi.create(api, dimension=16)
        face_ids = collection.add_vectors(features)
        wait_until(lambda: find_patterns(settings.feature_dir, patterns) == {0, 1, 2})
        assert_status(collection.delete(f"/faces/{face_ids[0]}"), 204)
        wait_until(lambda: find_patterns(settings.data_dir, patterns) == {1, 2}, timeout_seconds=60)
        assert_status(collection.delete(f"/faces/{face_ids[1]}"), 204)  # just before shutdown
    assert find_patterns(settings.data_dir, patterns) == {2}
    assert find_patterns(settings.feature_dir, patterns) == {2}
