"""Suggestions, and the background matching that they are derived from."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from facesearch.core.basis import normalize_rows
from facesearch.services.people.suggestions import service
from facesearch.services.people.suggestions.matcher import CollectionMatcher
from facesearch.services.periodic_tasks import TaskIntervals
from facesearch.store.repositories import person_matches
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    list_all_items,
    make_auth_headers,
    make_file_parts,
    open_api,
    wait_for_job,
)
from harness.suggestions import get_suggested_names, insert_photos, wait_for_matching
from harness.synthetic import generate_faces

INTERVALS = TaskIntervals(scale=1 / 20)
PERSON_COUNT, ENROLLED_COUNT = 60, 10
# (person, face, dimension). Faces 0 to 2 are examples, 3 to 5 are unlabelled, and 6 to 9 are spare.
FEATURES = generate_faces(PERSON_COUNT, 10)[0].reshape(PERSON_COUNT, 10, -1)
sqlite_only = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)


@pytest.fixture
def api(settings, packs):
    with open_api(settings, packs, intervals=INTERVALS) as client:
        yield client


def create_collection(api):
    """Return a collection whose `ids[person]` are unlabelled faces, with p0 to p9 enrolled."""
    collection = CollectionApi.create(api, dimension=128)
    face_ids = collection.add_vectors(np.concatenate(FEATURES[:, 3:6]))
    collection.ids = np.reshape(face_ids, (PERSON_COUNT, 3)).tolist()
    labels = np.repeat([f"p{index}" for index in range(ENROLLED_COUNT)], 3)
    collection.add_vectors(np.concatenate(FEATURES[:ENROLLED_COUNT, :3]), labels=labels)
    collection.expected = {
        face_id: f"p{index}" for index in range(ENROLLED_COUNT) for face_id in collection.ids[index]
    }
    return collection


@pytest.fixture
def collection(api):
    collection = create_collection(api)
    assert get_suggested_names(collection) == collection.expected
    return collection


@pytest.fixture
def matched_ids(monkeypatch):
    """Record the ids that the matcher is given, by method name."""
    calls = {"match_faces": [], "match_people": []}
    for name, ids in calls.items():

        def record_ids(self, state, batch, ids=ids, method=getattr(CollectionMatcher, name)):  # noqa: B008
            ids.extend(batch)
            return method(self, state, batch)

        monkeypatch.setattr(CollectionMatcher, name, record_ids)
    return calls


def get_person(collection, name):
    people = list_all_items(collection.client, f"{collection.url}/classifiers")
    return next(person for person in people if person["name"] == name)


def list_suggested_ids(collection, person_id, **params):
    page = assert_status(collection.get("/faces", params={"suggested": person_id, **params}))
    return [face["id"] for face in page["faces"]]


def enroll(collection, name, features):
    return collection.add_vectors(features, labels=np.array([name] * len(features)))


def omit_faces(names, face_ids):
    return {face_id: name for face_id, name in names.items() if face_id not in face_ids}


def test_suggestions_are_listed_counted_confirmed_and_rejected(collection):
    person = get_person(collection, "p0")
    first, second, third = collection.ids[0]
    assert (person["example_count"], person["suggestion_count"]) == (3, 3)
    face = assert_status(collection.get(f"/faces/{first}"))
    assert (face["label"], face["suggestion"]["classifier_id"]) == (None, person["id"])
    assert 0.5 < face["suggestion"]["score"] < 1
    assert list_suggested_ids(collection, person["id"]) == [first, second, third]
    assert list_suggested_ids(collection, person["id"], cursor=first, limit=1) == [second]
    assert_error_response(collection.get("/faces?suggested=999"), 404, "classifier_not_found")

    feedback = {"face_ids": [first, second], "negative_face_ids": third}
    person = assert_status(collection.post(f"/classifiers/{person['id']}/examples", data=feedback))
    assert person["suggestion_count"] == 0
    assert list_suggested_ids(collection, person["id"]) == []
    assert get_suggested_names(collection) == omit_faces(collection.expected, collection.ids[0])
    enroll(collection, "p0", FEATURES[0, 5:6])  # A copy of the rejected face does not undo that.
    assert third not in get_suggested_names(collection)


@sqlite_only
def test_only_the_changed_person_and_the_new_faces_are_matched(collection, matched_ids):
    enroll(collection, "p20", FEATURES[20, :3])
    expected = collection.expected | dict.fromkeys(collection.ids[20], "p20")
    assert get_suggested_names(collection) == expected
    assert matched_ids == {"match_faces": [], "match_people": [get_person(collection, "p20")["id"]]}

    matched_ids["match_people"].clear()
    new_ids = collection.add_vectors(FEATURES[[1, 20, 30], 6])
    assert get_suggested_names(collection) == expected | {new_ids[0]: "p1", new_ids[1]: "p20"}
    assert matched_ids == {"match_faces": new_ids, "match_people": []}


@sqlite_only
def test_ambiguous_faces_are_suggested_after_a_merge_or_deletion(collection):
    for index in (0, 1):
        enroll(collection, f"twin {index}", FEATURES[index, :3])
    ambiguous_ids = collection.ids[0] + collection.ids[1]
    assert get_suggested_names(collection) == omit_faces(collection.expected, ambiguous_ids)

    body = {"classifier_id": get_person(collection, "twin 0")["id"]}
    assert_status(
        collection.post(f"/classifiers/{get_person(collection, 'p0')['id']}/merge", json=body)
    )
    twin = get_person(collection, "twin 1")
    assert_status(collection.delete(f"/classifiers/{twin['id']}"), 204)
    unlabelled = {example["face_id"]: "p1" for example in twin["examples"]}
    assert get_suggested_names(collection) == collection.expected | unlabelled


def test_face_with_a_cleared_label_is_matched_with_everyone(collection):
    (face_id,) = enroll(collection, "p1", FEATURES[2, 6:7])
    assert face_id not in get_suggested_names(collection)
    assert_status(collection.patch(f"/faces/{face_id}", json={"label": None}))
    assert get_suggested_names(collection) == collection.expected | {face_id: "p2"}


def test_person_is_suggested_once_per_photo_and_not_where_confirmed(collection):
    best_face = normalize_rows(FEATURES[0, :3].mean(axis=0, keepdims=True))[0]
    weaker_id, best_id, other_id = insert_photos(
        collection, np.array([FEATURES[0, 6], best_face, FEATURES[1, 6]]), 3
    )
    copy_ids = insert_photos(collection, FEATURES[2, [6, 6]], 2)
    insert_photos(collection, FEATURES[3, 6:8], 2, labels=["p3", None])
    names = get_suggested_names(collection)
    assert omit_faces(names, copy_ids) == collection.expected | {other_id: "p1", best_id: "p0"}
    assert [names[face_id] for face_id in copy_ids if face_id in names] == ["p2"]
    assert_status(collection.patch(f"/faces/{best_id}", json={"label": "p5"}))
    assert get_suggested_names(collection)[weaker_id] == "p0"


@sqlite_only
def test_pool_switch_matches_every_face_again(api, collection, matched_ids):
    wait_for_job(api, collection.post("/pools", json={"stumps": 20, "force": True}))
    assert get_suggested_names(collection) == collection.expected
    assert sorted(matched_ids["match_faces"]) == np.ravel(collection.ids).tolist()


@sqlite_only
def test_interrupted_scan_resumes_after_a_restart(settings, packs, monkeypatch, matched_ids):
    monkeypatch.setattr(service, "FACES_PER_STEP", 20)
    with monkeypatch.context() as patch:
        update_matches = service.SuggestionService.update_matches
        patch.setattr(service.SuggestionService, "update_matches", lambda _: False)
        with open_api(settings, packs) as api:
            collection = create_collection(api)
            assert update_matches(api.container.suggestions)
    assert len(matched_ids["match_faces"]) == 20
    with open_api(settings, packs, intervals=INTERVALS) as api:
        assert get_suggested_names(CollectionApi(api)) == collection.expected
    assert matched_ids["match_faces"] == np.ravel(collection.ids).tolist()


@pytest.mark.parametrize("backend", ["postgres"], indirect=True)
def test_replicas_match_each_face_once(api, settings, packs, tmp_path, monkeypatch, matched_ids):
    monkeypatch.setattr(service, "FACES_PER_STEP", 5)
    replica = {"data_dir": tmp_path / "replica", "storage_url": settings.storage}
    with open_api(settings.model_copy(update=replica), packs, intervals=INTERVALS):
        collection = create_collection(api)
        assert get_suggested_names(collection) == collection.expected
    assert matched_ids["match_faces"] == np.ravel(collection.ids).tolist()


@sqlite_only
def test_idle_check_reads_only_the_partial_index(api):
    statement = person_matches._SELECT_DUE_NAMES.compile()
    with api.container.database.connect() as connection:
        (step,) = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}")
    assert "ix_collections_matching_is_due" in step.detail


@sqlite_only
def test_photos_get_suggestions_except_blurred_ones_and_for_guests(api, photos_by_person):
    album, photos = CollectionApi.create(api), photos_by_person[4]
    album.add_photos(photos[:3], label="Zoë")
    blurred = io.BytesIO()
    Image.open(photos[4]).filter(ImageFilter.GaussianBlur(4)).save(blurred, "PNG")
    images = album.add_photos([photos[3], photos_by_person[5][0], blurred.getvalue()])
    genuine_id, _, _ = (image["faces"][0]["id"] for image in images)
    assert get_suggested_names(album) == {genuine_id: "Zoë"}
    for reply in (
        assert_status(album.get(f"/images/{images[0]['id']}")),
        *album.add_photos(photos[3:4]),
    ):
        assert reply["faces"][0]["suggestion"]["name"] == "Zoë"

    guest = make_auth_headers(
        assert_status(api.post("/v1/keys", json={"scope": "find"}), 201)["key"]
    )
    response = album.post("/search", files=make_file_parts("examples", photos[5:6]), headers=guest)
    assert genuine_id in [result["face_id"] for result in assert_status(response)["results"]]
    assert "Zoë" not in response.text


def test_photos_are_listed_by_person(api, collection):
    def list_photos(*names, **params):
        page = assert_status(collection.get("/images", params={"person": names, **params}))
        return page["total"], [image["faces"][0]["id"] for image in page["images"]]

    both, _ = insert_photos(collection, FEATURES[[0, 1], 6], 2, labels=["p0", None])
    (suggested,) = insert_photos(collection, FEATURES[[0], 7], 1)
    insert_photos(collection, FEATURES[[1, 30], 8], 1)
    wait_for_matching(api)
    assert list_photos(" P0") == (2, [both, suggested])
    assert list_photos("p0", sort="-taken_at", limit=1) == (2, [suggested])
    assert list_photos("p0", person_status="confirmed") == (1, [both])
    assert list_photos("p0", person_status="suggested") == (1, [suggested])
    assert list_photos("p0", "p1") == (1, [both])
    assert list_photos("p0", filter='{"label": null}') == (1, [suggested])
    assert list_photos("p0", "nobody") == (0, [])
