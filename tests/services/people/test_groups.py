"""Grouping unlabelled faces, and turning a group into a classifier."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    get_face_ids,
    wait_for_job,
)
from harness.synthetic import generate_faces


@pytest.fixture
def collection(api):
    """Return a collection of 60 people with 5 unlabelled faces each, after a grouping."""
    collection = CollectionApi.create(api, dimension=128)
    collection.face_ids = collection.add_vectors(generate_faces(60, 5)[0])
    assert wait_for_job(api, collection.post("/groupings"))["result"]["group_count"] == 60
    return collection


def list_groups(collection):
    return assert_status(collection.get("/groups"))["groups"]


def name_group(collection, group, name, **fields):
    return collection.post(f"/groups/{group['id']}/classifier", json={"name": name, **fields})


def list_labelled_ids(collection, label):
    faces = assert_status(collection.get("/faces", params={"label": label}))["faces"]
    return [face["id"] for face in faces]


def test_naming_a_group_creates_a_classifier_and_labels_its_faces(api, collection):
    groups = list_groups(collection)
    expected_face_ids = np.reshape(collection.face_ids, (60, 5)).tolist()
    assert sorted(group["face_ids"] for group in groups) == expected_face_ids

    classifier = assert_status(name_group(collection, groups[3], "ann"), 201)
    hits = collection.search_by_model(classifier["id"])
    assert sorted(get_face_ids(hits)) == groups[3]["face_ids"]
    assert {hit["label"] for hit in hits} == {"ann"}
    assert_error_response(name_group(collection, groups[3], "ann"), 404, "group_not_found")
    assert wait_for_job(api, collection.post("/groupings"))["result"]["group_count"] == 59


def test_face_labelled_differently_after_grouping_is_not_an_example(collection):
    group = list_groups(collection)[0]
    relabelled_id, *other_ids = group["face_ids"]
    assert_status(collection.patch(f"/faces/{relabelled_id}", json={"label": "bob"}))
    classifier = assert_status(name_group(collection, group, "ann"), 201)
    assert [example["face_id"] for example in classifier["examples"]] == other_ids


def test_only_one_of_concurrent_namings_succeeds(collection):
    group = list_groups(collection)[0]
    with ThreadPoolExecutor(4) as executor:
        responses = list(executor.map(lambda name: name_group(collection, group, name), "abcd"))
    assert sorted(response.status_code for response in responses) == [201, 404, 404, 404]
    (person,) = assert_status(collection.get("/classifiers"))["classifiers"]
    assert list_labelled_ids(collection, person["name"]) == group["face_ids"]


def test_existing_name_adds_the_faces_that_are_not_excluded_or_rejected(collection):
    first_group, second_group, *_ = list_groups(collection)
    excluded_id, rejected_id, *added_ids = second_group["face_ids"]
    person = assert_status(name_group(collection, first_group, "Ann"), 201)
    rejection = {"negative_face_ids": rejected_id}
    assert_status(collection.post(f"/classifiers/{person['id']}/examples", data=rejection))
    for face_ids, code in [
        (first_group["face_ids"], "invalid_request"),
        (second_group["face_ids"], "no_examples"),
    ]:
        response = name_group(collection, second_group, "Bob", exclude_face_ids=face_ids)
        assert_error_response(response, 422, code)

    response = name_group(collection, second_group, "ann", exclude_face_ids=[excluded_id])

    assert assert_status(response, 201)["id"] == person["id"]
    assert list_labelled_ids(collection, "Ann") == sorted(first_group["face_ids"] + added_ids)
    assert [outlier["face_id"] for outlier in response.json()["outliers"]] == added_ids
    assert assert_status(collection.get("/classifiers"))["total"] == 1


def test_groups_of_known_people_are_listed_apart_until_the_person_is_deleted(api, collection):
    first_id, *other_ids = collection.face_ids[:5]
    person = collection.create_classifier(name="Ann", face_ids=first_id)
    result = wait_for_job(api, collection.post("/groupings"))["result"]
    assert (result["group_count"], result["known_group_count"]) == (59, 1)
    assert other_ids not in [group["face_ids"] for group in list_groups(collection)]
    (group,) = assert_status(collection.get("/groups?known=true"))["groups"]
    assert (group["classifier_id"], group["name"]) == (person["id"], "Ann")
    assert group["face_ids"] == other_ids

    assert_status(collection.delete(f"/classifiers/{person['id']}"), 204)
    assert other_ids in [group["face_ids"] for group in list_groups(collection)]
