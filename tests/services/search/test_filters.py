"""The `filter` option of a search."""

import json

import pytest

from harness.serving import assert_error_response, assert_status, get_face_ids

# label, external_id, taken_at, metadata
PHOTOS = [
    ("ann", "a", "2019-12-31T23:59:59", {"year": 2019, "tags": ["x", "y"], "at": {"town": "Oslo"}}),
    ("ann", "b", "2020-01-01T10:00:00+02:00", {"year": "2020", "public": True}),
    ("bo", "c", "2020-01-02", {"year": 2021.0, "tags": ["y"], "label": "'; --%"}),
    ("", "", "", {"note": "n" * 5000}),
]
# A filter, and the indices of the photos that satisfy it.
CASES = [
    ({"label": "ann"}, [0, 1]),
    ({"label": ["bo", None]}, [2, 3]),
    ({"label": []}, []),
    ({"external_id": ["a", "c"]}, [0, 2]),
    ({"external_id": None}, [3]),
    ({"taken_at": "2020-01-01"}, [1]),
    ({"taken_at": {"gte": "2020-01-01"}}, [1, 2]),
    ({"taken_at": {"gte": "2020-01-02T00:00:00"}}, [2]),
    ({"taken_at": {"gte": "2020-01-02T09:00", "lte": "2020-01-02T17:00"}}, [2]),
    ({"taken_at": {"gte": "2020-01-01T11:00"}}, [2]),
    ({"taken_at": {"lte": "2020-01-01"}}, [0, 1]),
    ({"year": 2020}, [1]),
    ({"year": "2021"}, [2]),
    ({"metadata.year": {"gte": 2019.5, "lte": 2021}}, [1, 2]),
    ({"tags": "y", "label": "ann"}, [0]),
    ({"at.town": "Oslo"}, [0]),
    ({"public": True}, [1]),
    ({"metadata.label": "'; --%"}, [2]),
    ({"note": "n" * 5000}, [3]),
    ({"note": "n" * 4999}, []),
    ({"unknown": 1}, []),
]


def test_filter_selects_the_expected_photos(album, photos_by_person):
    labels, external_ids, times, metadata = map(list, zip(*PHOTOS, strict=True))
    images = album.add_photos(
        photos_by_person[0][:4],
        label=labels,
        external_id=external_ids,
        taken_at=times,
        metadata=[json.dumps(photo_metadata) for photo_metadata in metadata],
    )
    face_ids = [image["faces"][0]["id"] for image in images]
    for filter_spec, expected in CASES:
        results = album.search_by_example(
            face_id=face_ids[0], matches_only=False, filter=json.dumps(filter_spec)
        )
        assert sorted(map(face_ids.index, get_face_ids(results))) == expected, filter_spec


def test_selective_filter_returns_k_results_and_reflects_label_changes(vector_collection):
    classifier_id = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])[
        "id"
    ]

    def search_with_filter(**options):
        return vector_collection.search_by_model(
            classifier_id, filter={"label": "p77"}, matches_only=False, **options
        )

    assert [result["label"] for result in search_with_filter(k=10)] == ["p77"] * 10
    assert search_with_filter() == search_with_filter(exhaustive=True)
    assert_status(
        vector_collection.patch(f"/faces/{vector_collection.face_ids[5]}", json={"label": "p77"})
    )
    assert get_face_ids(search_with_filter())[0] == vector_collection.face_ids[5]


@pytest.mark.parametrize(
    "filter_spec",
    [
        {"a": {"gt": 1}},
        {"a": [[1]]},
        {"taken_at": "May"},
        {"a": {"gte": 1, "lte": "z"}},
        {"external_id": {"gte": 9, "lte": 100}},
    ],
)
def test_invalid_filter_is_rejected(album, photos_by_person, filter_spec):
    (image,) = album.add_photos(photos_by_person[0][:1])
    form = {"face_id": image["faces"][0]["id"], "filter": json.dumps(filter_spec)}
    assert_error_response(album.post("/search/by-example", data=form), 422, "bad_filter")
