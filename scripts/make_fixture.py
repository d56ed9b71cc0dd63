"""Write the upgrade-test fixture: a data directory in the current format, and its API responses.

python -m scripts.make_fixture

Run it when a release changes the format. Never regenerate the fixture of a released format.
The photos are from the Database of Faces, AT&T Laboratories Cambridge.
"""

import hashlib
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from facesearch.services.admin.storage import open_database
from facesearch.services.recognition.packs import PackRegistry
from facesearch.settings import Settings
from facesearch.store import schema
from facesearch.store.db.migrate import get_latest_format_version
from facesearch.store.repositories import person_matches
from facesearch.trial.samples import list_sample_photos
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_status,
    list_all_items,
    make_file_parts,
    make_group_photo,
    make_npz,
    make_zip,
    open_api,
    wait_for_job,
)
from harness.suggestions import wait_for_matching
from harness.synthetic import generate_faces

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "tests/robustness/formats"


def read_api_state(api):
    """Return everything that the API reports about the stored data, without running a model."""
    wait_for_matching(api)
    state = {
        kind: list_all_items(api, f"/v1/{kind}")
        for kind in ("keys", "audit", "jobs", "collections")
    }
    for record in state["collections"]:
        record["index"] = record["index"]["kind"]
        collection = CollectionApi(api, record["name"])
        for kind in ("images", "faces", "classifiers", "groups", "pools", "erasures"):
            record[kind] = list_all_items(api, f"{collection.url}/{kind}")
        for classifier in record["classifiers"]:
            results = collection.search_by_model(classifier["id"], matches_only=False, k=1000)
            classifier["scores"] = {str(hit["face_id"]): hit["score"] for hit in results}
        face_id = record["faces"][0]["id"]
        results = collection.search_by_example(face_id=face_id, matches_only=False, k=1000)
        record["similarities"] = {str(hit["face_id"]): hit["score"] for hit in results}
    return _replace_urls_with_digests(api, state)


def _replace_urls_with_digests(api, value, name=""):
    """Return `value` with each URL replaced by the SHA-256 of its content, without previews."""
    if isinstance(value, dict):
        names = value.keys() - {"preview_url"}
        return {name: _replace_urls_with_digests(api, value[name], name) for name in sorted(names)}
    if isinstance(value, list):
        return [_replace_urls_with_digests(api, item) for item in value]
    if value and name.endswith("_url"):
        return hashlib.sha256(api.get(value).content).hexdigest()
    return value


def _store_photos(api, person_photos, impostor_photos, erased_photos):
    album = CollectionApi.create(api, "album")
    attributes = {"external_id": "x-1", "taken_at": "2024-05-31", "metadata": '{"year": 2024}'}
    genuine_image, *_ = album.add_photos(person_photos[:3], label="Zoë", **attributes)
    wait_for_job(api, album.post("/imports", files={"file": make_zip({"a.txt": b"no photo"})}))
    impostor_image, *_ = album.add_photos(impostor_photos[:3])
    album.add_photos([make_group_photo(person_photos[3], erased_photos[0])])
    album.add_photos(erased_photos[4:5], label="Erased Person")
    album.add_photos([make_group_photo(person_photos[5], impostor_photos[5])], label="Deferred")
    erasure_files = make_file_parts("examples", erased_photos[1:4])
    erasure_options = {"dry_run": False, "block_uploads": True}
    assert_status(album.post("/erasures", files=erasure_files, data=erasure_options))
    face_ids = {
        "face_ids": genuine_image["faces"][0]["id"],
        "negative_face_ids": impostor_image["faces"][0]["id"],
    }
    files = make_file_parts("examples", person_photos[4:5])
    files += make_file_parts("negatives", impostor_photos[4:5])
    assert_status(album.post("/classifiers", files=files, data={"name": "Ann", **face_ids}), 201)
    wait_for_job(api, album.post("/groupings"))
    # A dry run leaves an unused erasure plan in the database.
    plan_request = {"face_ids": face_ids["negative_face_ids"], "dry_run": True}
    assert_status(album.post("/erasures", data=plan_request))

    pixels = CollectionApi.create(
        api, "pixels", recipe="pixels", keep_originals=False, keep_previews=True
    )
    pixels.add_photos(person_photos[:2])
    source_upload = {
        "files": make_file_parts("files", person_photos[2:3]),
        "data": {"key": "1", "stamp": "1"},
    }
    assert_status(pixels.post("/sources/1/images", **source_upload))
    assert_status(pixels.patch(json={"retention_days": 100_000}))


def _store_vectors(api):
    features, person_ids = generate_faces(8, 6, dimension=16)
    for kind in ("coarse-to-fine", "pca"):
        collection = CollectionApi.create(api, kind, dimension=16)
        file = {
            "file": make_npz(features=features, labels=np.char.add("p", person_ids.astype(str)))
        }
        response = collection.post("/vectors", files=file, headers={"Idempotency-Key": kind})
        face_ids = assert_status(response)["face_ids"]
        collection.create_classifier(face_ids=face_ids[0])
        wait_for_job(api, collection.put("/index", json={"kind": kind}))
        assert_status(collection.delete(f"/faces/{face_ids[-1]}"), 204)
    wait_for_job(api, collection.post("/pools", json={"stumps": 60, "force": True}))


def _store_keys(api):
    """Create a valid and a revoked key, and return their secrets by name."""
    secrets = {}
    for name in ("guest", "revoked"):
        body = {"name": name, "scope": "find", "collections": ["album"]}
        key = assert_status(api.post("/v1/keys", json=body), 201)
        secrets[name] = key["key"]
    assert_status(api.delete(f"/v1/keys/{key['id']}"), 204)
    return secrets


def create_fixture(directory):
    settings = Settings(data_dir=directory / "data", pack="trial", api_key=ADMIN_KEY)
    packs = PackRegistry("trial", "CPUExecutionProvider")
    person_photos, impostor_photos, erased_photos = (
        list(list_sample_photos().values())[index] for index in (4, 5, 10)
    )
    with open_api(settings, packs) as api:
        _store_photos(api, person_photos, impostor_photos, erased_photos)
        _store_vectors(api)
        secrets = _store_keys(api)
    # Without job threads, the import below stays queued.
    with open_api(settings.model_copy(update={"job_threads": 0}), packs) as api:
        archive = {"file": make_zip({"late.pgm": person_photos[5].read_bytes()})}
        queued_job = assert_status(CollectionApi(api, "album").post("/imports", files=archive), 202)
        read_api_state(api)  # Its searches store the weights that are fitted on first use.
        record = {
            "answers": read_api_state(api),
            "secrets": secrets,
            "waiting_job_id": queued_job["id"],
        }
        api.container.blobs.put({"1/00/unclaimed": b"an uncommitted blob, as after a crash"})
    with open_database(settings) as database, database.begin_write() as connection:
        # As after a shutdown between clearing a label and matching that face.
        person_matches.queue_faces(connection, schema.faces.c.label == "Zoë")
        tables = schema.metadata.tables.values()
        empty_tables = [
            table.name for table in tables if not connection.execute(table.select()).first()
        ]
    assert not empty_tables, (
        f"The fixture must have a row in every table. These are empty: {empty_tables}."
    )
    (directory / "record.json").write_text(json.dumps(record))


def _clear_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    archive_path = FIXTURE_DIRECTORY / f"{get_latest_format_version()}.tar.xz"
    with tempfile.TemporaryDirectory() as directory:
        create_fixture(Path(directory))
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(directory, ".", filter=_clear_owner)
    print(f"Wrote {archive_path}, {archive_path.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
