"""One person behind labels and classifiers: enrolling, feedback, rename, merge and delete."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from facesearch.services.people import classifiers
from facesearch.store.repositories import examples
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    get_face_ids,
    list_all_items,
    wait_for_job,
)
from harness.suggestions import wait_for_matching
from harness.synthetic import generate_faces

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)


@pytest.fixture
def collection(api):
    """Return 30 people of 6 faces. Ann, Bob and Cy are the first, with 3, 2 and 1 labels."""
    collection = CollectionApi.create(api, dimension=128)
    collection.features, _ = generate_faces(30, 6)
    labels = [""] * 180
    labels[0:3], labels[6:8], labels[12] = ["Ann", "ANN", " ann"], ["Bob", "Bob"], "Cy"
    face_ids = collection.add_vectors(collection.features, labels=labels)
    collection.ann_ids, collection.bob_ids, collection.cy_ids = (
        face_ids[start : start + 6] for start in (0, 6, 12)
    )
    return collection


def list_people(collection, **params):
    return assert_status(collection.get("/classifiers", params=params))["classifiers"]


def get_path(collection, name):
    (person,) = list_people(collection, name=name)
    return f"/classifiers/{person['id']}"


def read_people(collection):
    """Return the labelled face ids by name, after checking them against the examples."""
    labelled_ids = {}
    for face in list_all_items(collection.client, f"{collection.url}/faces"):
        labelled_ids.setdefault(face["label"], []).append(face["id"])
    labelled_ids.pop(None, None)
    people = {}
    for person in list_people(collection):
        confirmed_ids = [
            example["face_id"]
            for example in person["examples"]
            if example["positive"] and example["face_id"]
        ]
        people[person["name"]] = labelled_ids.pop(person["name"], [])
        assert set(people[person["name"]]) <= set(confirmed_ids)
        assert person["photo_count"] == len(set(confirmed_ids)) == len(confirmed_ids)
    assert not labelled_ids, "every label must be the name of a person"
    return people


def set_label(collection, face_id, label):
    return assert_status(collection.patch(f"/faces/{face_id}", json={"label": label}))["label"]


def send_feedback(collection, name, **fields):
    return assert_status(collection.post(f"{get_path(collection, name)}/examples", data=fields))


def search_person(collection, name):
    (person,) = list_people(collection, name=name)
    return sorted(get_face_ids(collection.search_by_model(person["id"])))


def test_labels_enroll_people_under_their_first_spelling(collection):
    ann_ids, bob_ids, cy_ids = collection.ann_ids, collection.bob_ids, collection.cy_ids
    assert read_people(collection) == {"Ann": ann_ids[:3], "Bob": bob_ids[:2], "Cy": cy_ids[:1]}
    assert search_person(collection, "ann") == ann_ids

    new_ids = collection.add_vectors(collection.features[[3, 20]], labels=["aNN", "Dee"])
    people = read_people(collection)
    assert (people["Ann"], people["Dee"]) == ([*ann_ids[:3], new_ids[0]], new_ids[1:])
    listed = assert_status(collection.get("/faces", params={"label": "ANN"}))["faces"]
    assert [face["id"] for face in listed] == people["Ann"]


@sqlite_only
def test_photo_labels_enroll_people_whom_identify_names(album, photos_by_person):
    first_photos, second_photos = photos_by_person[4], photos_by_person[0]
    album.add_photos(first_photos[:2], label="Ann")
    *_, patched_image = album.add_photos([first_photos[2], *second_photos[:2]])
    (duplicate,) = album.add_photos(first_photos[2:3], label="ANN")
    assert (duplicate["faces"][0]["label"], duplicate["not_applied"]) == ("Ann", [])
    assert album.add_photos(first_photos[2:3], label="ann")[0]["not_applied"] == []
    assert_status(album.patch(f"/images/{patched_image['id']}", json={"label": "Bob"}))
    assert {name: len(ids) for name, ids in read_people(album).items()} == {"Ann": 3, "Bob": 1}
    reply = assert_status(album.post("/identify", files={"file": first_photos[6].read_bytes()}))
    assert reply["faces"][0]["candidates"][0]["name"] == "Ann"


@sqlite_only
def test_uploading_a_photo_again_does_not_undo_its_rejection(album, photos_by_person):
    photos = photos_by_person[4][:2]
    kept_id, rejected_id = (
        image["faces"][0]["id"] for image in album.add_photos(photos, label="Ann")
    )
    send_feedback(album, "Ann", negative_face_ids=rejected_id)
    assert [image["not_applied"] for image in album.add_photos(photos, label="Ann")] == [
        [],
        ["label"],
    ]
    assert read_people(album) == {"Ann": [kept_id]}


def test_changing_a_label_moves_the_face_and_refits_both_people(collection):
    ann_ids, bob_ids = collection.ann_ids, collection.bob_ids
    assert set_label(collection, bob_ids[2], "ann") == "Ann"
    assert bob_ids[2] in search_person(collection, "Ann")
    set_label(collection, bob_ids[2], "Bob")
    assert search_person(collection, "Ann") == ann_ids
    set_label(collection, ann_ids[0], None)
    set_label(collection, collection.cy_ids[0], "Cyrus")
    expected = {"Ann": ann_ids[1:3], "Bob": bob_ids[:3], "Cyrus": collection.cy_ids[:1]}
    assert read_people(collection) == expected


@sqlite_only
def test_feedback_sets_and_clears_only_this_persons_label(collection):
    ann_ids, bob_ids = collection.ann_ids, collection.bob_ids
    send_feedback(
        collection,
        "Ann",
        face_ids=[ann_ids[3], bob_ids[0]],
        negative_face_ids=[ann_ids[0], bob_ids[1]],
    )
    people = read_people(collection)
    assert (people["Ann"], people["Bob"]) == (ann_ids[1:4], bob_ids[:2])
    found_ids = search_person(collection, "Ann")
    assert bob_ids[0] in found_ids
    assert ann_ids[0] not in found_ids

    set_label(collection, ann_ids[0], "Ann")
    assert ann_ids[0] in search_person(collection, "Ann")
    assert list_people(collection, name="Ann")[0]["negative_count"] == 1


@sqlite_only
def test_faces_with_another_label_are_found_and_keep_it(collection):
    collection.create_classifier(name="first", face_ids=collection.ann_ids[2:4])
    assert search_person(collection, "first") == collection.ann_ids
    people = read_people(collection)
    assert (people["Ann"], people["first"]) == (collection.ann_ids[:3], collection.ann_ids[3:4])


@sqlite_only
def test_name_in_use_is_refused_with_the_existing_id(collection):
    (ann,) = list_people(collection, name="Ann")
    people_before = read_people(collection)
    for response in (
        collection.post("/classifiers", data={"name": "ANN ", "face_ids": collection.cy_ids[1]}),
        collection.patch(get_path(collection, "Bob"), json={"name": "ann"}),
    ):
        assert_error_response(response, 409, "classifier_exists")
        assert response.json()["classifier_id"] == ann["id"]
    for name in (" ", None):
        response = collection.patch(get_path(collection, "Bob"), json={"name": name})
        assert_error_response(response, 422, "invalid_request")
    assert read_people(collection) == people_before


def test_concurrent_enrollments_of_one_name_create_one_person(collection):
    def enroll_person(index):
        if index % 2:
            return collection.add_vectors(collection.features[20:21], labels=["dee"])
        form = {"name": "Dee", "face_ids": collection.cy_ids[1]}
        assert collection.post("/classifiers", data=form).status_code in (201, 409)
        return []

    with ThreadPoolExecutor(4) as executor:
        added_ids = {face_id for ids in executor.map(enroll_person, range(6)) for face_id in ids}
    (person,) = list_people(collection, q="dee")
    assert added_ids <= set(read_people(collection)[person["name"]])


def test_rename_replaces_the_label_on_every_face(collection):
    path = get_path(collection, "Ann")
    assert_status(collection.patch(path, json={"external_id": "crm-1"}))
    for name in ("ANN", "Anna"):
        person = assert_status(collection.patch(path, json={"name": name}))
        assert (person["name"], person["external_id"]) == (name, "crm-1")
        assert read_people(collection)[name] == collection.ann_ids[:3]
        hits = collection.search_by_model(person["id"], filter={"label": name.lower()})
        assert sorted(get_face_ids(hits)) == collection.ann_ids[:3]
    assert [person["name"] for person in list_people(collection, external_id="crm-1")] == ["Anna"]
    assert assert_status(collection.patch(path, json={"external_id": None}))["external_id"] is None


def test_merge_unites_examples_and_labels_and_prefers_confirmations(collection):
    ann_ids, cy_ids = collection.ann_ids, collection.cy_ids
    source = collection.create_classifier(
        name="Annie",
        external_id="crm-1",
        face_ids=ann_ids[2:5],
        negative_face_ids=[ann_ids[0], cy_ids[1]],
    )
    send_feedback(collection, "Ann", negative_face_ids=[ann_ids[4], cy_ids[1]])
    path, body = f"{get_path(collection, 'Ann')}/merge", {"classifier_id": source["id"]}

    merged = assert_status(collection.post(path, json=body))

    assert (merged["example_count"], merged["negative_count"]) == (5, 1)
    assert (merged["name"], merged["external_id"]) == ("Ann", "crm-1")
    people = read_people(collection)
    assert (people["Ann"], "Annie" in people) == (ann_ids[:5], False)
    assert search_person(collection, "Ann") == ann_ids
    assert_error_response(collection.post(path, json=body), 404, "classifier_not_found")
    self_merge = collection.post(path, json={"classifier_id": merged["id"]})
    assert_error_response(self_merge, 422, "invalid_request")


@sqlite_only
def test_failed_merge_changes_nothing(collection, monkeypatch):
    people_before, (bob,) = read_people(collection), list_people(collection, name="Bob")
    monkeypatch.delattr("facesearch.store.repositories.classifiers.recount_photos")
    with pytest.raises(AttributeError):
        collection.client.container.people.merge_people(
            collection.name, None, list_people(collection, name="Ann")[0]["id"], bob["id"]
        )
    assert read_people(collection) == people_before


def test_deletions_keep_labels_and_people_consistent(api, collection):
    (ann,) = list_people(collection, name="Ann")
    example_path = f"/classifiers/{ann['id']}/examples/{ann['examples'][0]['id']}"
    assert_status(collection.delete(example_path), 204)
    assert_status(collection.delete(f"/faces/{collection.ann_ids[1]}"), 204)
    assert_status(collection.delete(get_path(collection, "Bob")), 204)
    assert_status(collection.delete(f"/faces/{collection.cy_ids[0]}"), 204)
    assert read_people(collection) == {"Ann": collection.ann_ids[2:3]}

    wait_for_job(api, collection.post("/groupings"))
    groups = assert_status(collection.get("/groups"))["groups"]
    assert collection.bob_ids in [group["face_ids"] for group in groups]


@sqlite_only
def test_erasure_removes_one_person_and_spares_the_owner_of_a_wrong_label(collection):
    set_label(collection, collection.ann_ids[5], "Bob")
    form = {"face_ids": collection.ann_ids[3], "dry_run": False}
    assert sorted(assert_status(collection.post("/erasures", data=form))["face_ids"]) == (
        collection.ann_ids
    )
    assert read_people(collection) == {"Bob": collection.bob_ids[:2], "Cy": collection.cy_ids[:1]}


def test_list_sorts_filters_and_pages(collection):
    set_label(collection, collection.cy_ids[1], "al_%")
    for sort, expected in {
        "created_at": ["Ann", "Bob", "Cy", "al_%"],
        "-created_at": ["al_%", "Cy", "Bob", "Ann"],
        "name": ["al_%", "Ann", "Bob", "Cy"],
        "-name": ["Cy", "Bob", "Ann", "al_%"],
        "photo_count": ["Cy", "al_%", "Bob", "Ann"],
        "-photo_count": ["Ann", "Bob", "Cy", "al_%"],
    }.items():
        names, cursor = [], ""
        while cursor is not None:
            params = {"sort": sort, "limit": 1, "cursor": cursor}
            page = assert_status(collection.get("/classifiers", params=params))
            names, cursor = [*names, page["classifiers"][0]["name"]], page["next_cursor"]
            assert page["total"] == 4
        assert names == expected, sort
    for text, expected in (("A", ["Ann", "al_%"]), ("%", ["al_%"])):
        assert [person["name"] for person in list_people(collection, q=text)] == expected
    assert list_people(collection, name="An") == []
    name_page = assert_status(collection.get("/classifiers", params={"sort": "name", "limit": 1}))
    for sort in ("created_at", "-name", "photo_count"):
        for cursor in (name_page["next_cursor"], "\u00e9", "9" * 30):
            response = collection.get("/classifiers", params={"sort": sort, "cursor": cursor})
            assert_error_response(response, 422, "invalid_request")


@sqlite_only
def test_enrolling_listing_and_deleting_fit_no_weights(collection, monkeypatch):
    monkeypatch.delattr(classifiers, "train_on_examples")
    monkeypatch.delattr(examples, "list_examples_by_classifier")
    face_ids = collection.add_vectors(collection.features[[20] * 250], labels=["Dee"] * 250)
    assert_status(collection.delete(f"/faces/{face_ids[0]}"), 204)
    (person,) = list_people(collection, name="Dee")
    assert (person["example_count"], person["photo_count"]) == (249, 249)
    assert (len(person["examples"]), person["pool_id"] is None) == (249, False)
    url = f"{collection.url}/classifiers/{person['id']}/examples"
    assert [item["face_id"] for item in list_all_items(collection.client, url)] == face_ids[1:]


def test_max_examples_limits_each_listed_person(collection):
    complete = list_people(collection)
    assert [len(person["examples"]) for person in complete] == [3, 2, 1]
    for max_examples in (0, 1, 2, 10**30):
        people = list_people(collection, max_examples=max_examples)
        for person, expected in zip(people, complete, strict=True):
            assert person["examples"] == expected["examples"][:max_examples]
            assert person["example_count"] == expected["example_count"]
    assert_status(collection.get("/classifiers?max_examples=-1"), 422)


@sqlite_only
def test_reply_names_the_examples_that_show_someone_else(collection):
    assert send_feedback(collection, "Ann", face_ids=collection.ann_ids[3])["outliers"] == []
    stranger_id = collection.cy_ids[1]
    person = collection.create_classifier(face_ids=[stranger_id, *collection.bob_ids[2:]])
    expected = {"example_id": person["examples"][0]["id"], "face_id": stranger_id, "filename": None}
    assert person["outliers"] == [expected]


@sqlite_only
def test_uploaded_outlier_is_named_by_its_file(album, photos_by_person):
    stranger_photo = photos_by_person[0][0]
    person = album.create_classifier([stranger_photo, *photos_by_person[4][:3]])
    expected_filename = f"{stranger_photo.parent.name}/{stranger_photo.name}"
    assert [outlier["filename"] for outlier in person["outliers"]] == [expected_filename]


@sqlite_only
def test_changing_one_person_reloads_no_other(api, collection, monkeypatch):
    def list_gallery():
        state = api.container.registry.get_state(collection.name)
        gallery = api.container.identification.get_gallery(state)
        matches = gallery.people.match_faces(collection.features[[5, 11, 17]], np.full(3, -1))
        return [[gallery.entries[m.person_index].classifier.name for m in row] for row in matches]

    def record_loaded_ids(connection, ids, generation):
        loaded_ids.extend(ids)
        return list_examples(connection, ids, generation)

    assert (search_person(collection, "Ann"), list_gallery()) == (
        collection.ann_ids,
        [["Ann"], ["Bob"], ["Cy"]],
    )
    wait_for_matching(api)  # The first background pass loads every person.
    loaded_ids, list_examples = [], examples.list_examples_by_classifier
    monkeypatch.setattr(examples, "list_examples_by_classifier", record_loaded_ids)
    bob = assert_status(collection.patch(get_path(collection, "Bob"), json={"name": "Rob"}))
    set_label(collection, collection.bob_ids[2], "Rob")
    assert list_gallery() == [["Ann"], ["Rob"], ["Cy"]]
    set_label(collection, collection.cy_ids[0], None)
    assert list_gallery() == [["Ann"], ["Rob"], []]
    assert search_person(collection, "Ann") == collection.ann_ids
    assert set(loaded_ids) == {bob["id"]}
