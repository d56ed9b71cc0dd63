"""Training, refitting and editing stored classifiers."""

import json

from harness.serving import (
    assert_error_response,
    assert_status,
    get_face_ids,
    make_file_parts,
    make_group_photo,
)
from harness.synthetic import generate_faces


def get_weights(collection, classifier):
    return assert_status(collection.get(f"/classifiers/{classifier['id']}?weights=true"))["weights"]


def test_example_with_two_equal_faces_needs_a_box_or_another_example(album, photos_by_person):
    left, right = photos_by_person[4], photos_by_person[5]
    album.add_photos(left[5:], label="left")
    album.add_photos(right[5:], label="right")
    pair = make_group_photo(left[0], right[0])

    error = assert_error_response(
        album.post("/search", files=make_file_parts("examples", [pair])), 422, "ambiguous_face"
    )
    box = max(error["boxes"], key=lambda box: box["x"])

    def search_labels(photos, **fields):
        return {result["label"] for result in album.search_by_photos(photos, **fields)}

    assert search_labels([pair], box=json.dumps(box)) == {"right"}
    assert search_labels([pair], box="{x},{y},{width},{height}".format(**box)) == {"right"}
    assert search_labels([pair, left[1]]) == {"left"}
    assert search_labels([pair, make_group_photo(photos_by_person[6][0], right[1])]) == {"right"}
    box_without_face = album.post(
        "/search", files=make_file_parts("examples", [pair]), data={"box": "0,0,9,9"}
    )
    assert_error_response(box_without_face, 422, "no_face")


def test_invalid_example_stores_no_classifier_or_crop(album, photos_by_person):
    files = make_file_parts("examples", [photos_by_person[0][0], b"a letter"])
    error = assert_error_response(
        album.post("/classifiers", files=files, data={"name": "a"}), 422, "not_an_image"
    )
    assert error["filename"] == "photo-1.jpg"
    assert assert_status(album.get("/classifiers"))["classifiers"] == []
    assert not list(album.client.container.blobs.list())


def test_feedback_refits_weights_and_overrides_matches(vector_collection):
    classifier = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])
    initial_weights = get_weights(vector_collection, classifier)
    rejected_id, confirmed_id = vector_collection.face_ids[5], vector_collection.face_ids[100]
    url = f"/classifiers/{classifier['id']}/examples"

    assert (
        assert_status(vector_collection.post(url, data={"negative_face_ids": rejected_id}))[
            "negative_count"
        ]
        == 1
    )
    assert get_weights(vector_collection, classifier) != initial_weights
    assert rejected_id not in get_face_ids(vector_collection.search_by_model(classifier["id"]))

    updated = assert_status(
        vector_collection.post(url, data={"face_ids": [rejected_id, confirmed_id]})
    )
    assert (updated["example_count"], updated["negative_count"]) == (5, 0)
    assert {rejected_id, confirmed_id} <= set(
        get_face_ids(vector_collection.search_by_model(classifier["id"], k=100))
    )


def test_uploaded_examples_stay_outside_the_collection_and_can_be_deleted(album, photos_by_person):
    classifier = album.create_classifier(photos_by_person[0][:2])
    url = f"/classifiers/{classifier['id']}/examples"
    assert assert_status(album.get())["face_count"] == 0
    examples = assert_status(album.get(url))["examples"]
    assert album.client.get(examples[0]["thumbnail_url"]).headers["content-type"] == "image/jpeg"

    for example in examples:
        assert_status(album.delete(f"{url}/{example['id']}"), 204)
    assert not list(album.client.container.blobs.list())
    search = album.post("/search/by-model", json={"classifier_id": classifier["id"]})
    error = assert_error_response(search, 409, "classifier_has_no_examples")
    assert classifier["name"] in error["detail"]
    assert assert_status(
        album.post(url, files=make_file_parts("examples", photos_by_person[0][:1]))
    )["pool_id"]


def test_deleting_a_face_refits_the_classifiers_that_used_it(vector_collection):
    first_id, second_id = vector_collection.face_ids[:2]
    classifier = vector_collection.create_classifier(face_ids=[first_id, second_id])
    mined_id = classifier["mined_face_ids"][0]
    for face_id in (second_id, mined_id):
        assert_status(vector_collection.delete(f"/faces/{face_id}"), 204)
    assert (
        mined_id
        not in assert_status(vector_collection.get(f"/classifiers/{classifier['id']}"))[
            "mined_face_ids"
        ]
    )
    assert get_weights(vector_collection, classifier) == get_weights(
        vector_collection, vector_collection.create_classifier(face_ids=[first_id])
    )


def test_an_example_links_to_a_thumbnail_only_if_it_has_one(album, photos_by_person):
    (image,) = album.add_photos(photos_by_person[0][:1])
    face_ids = [image["faces"][0]["id"], *album.add_vectors(generate_faces(1, 1)[0])]
    photo_example, vector_example = album.create_classifier(face_ids=face_ids)["examples"]
    assert album.client.get(photo_example["thumbnail_url"]).status_code == 200
    assert vector_example["thumbnail_url"] is None
