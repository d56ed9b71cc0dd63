"""Listing and deleting photos by filter and text. test_suggestions.py covers `person`."""

import io
import json

import pytest
from PIL import Image

from facesearch.services.deletion import bulk_delete
from harness.serving import assert_error_response, assert_status, list_all_items

# filename, external_id, taken_at, metadata
PHOTOS = [
    ("b/Straße.png", "ÉTÉ-1", "2024-05-31", {"year": 2024}),
    ("a/100%.png", "", "", {"caption": "Καλημέρα  ΚΌΣΜΟΣ", "year": 2023}),
    ("a/100%.png", "x_1", "2023-01-02T10:00:00", {"year": 2023, "note": "strasse"}),
    ("Z.png", "xy1", "2024-05-31", {}),
    ("é/1000.png", "back\\slash", "", {"caption": ["Zoë", 1999]}),
]
sqlite_only = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)


@pytest.fixture
def archive(album):
    """Return a collection of PHOTOS, which have no faces. Their ids are 1 to 5."""
    for index, (filename, external_id, taken_at, metadata) in enumerate(PHOTOS):
        content = io.BytesIO()
        Image.new("L", (8, 8), index).save(content, "PNG")
        data = {"external_id": external_id, "taken_at": taken_at, "metadata": json.dumps(metadata)}
        assert_status(album.post("/images", files={"files": (filename, content)}, data=data))
    return album


def list_ids(collection, **params):
    """Return the ids of all pages of two photos, and check each page's `total`."""
    ids, totals, cursor = [], set(), ""
    while cursor is not None:
        page = assert_status(
            collection.get("/images", params=params | {"limit": 2, "cursor": cursor})
        )
        ids += [image["id"] for image in page["images"]]
        totals.add(page["total"])
        cursor = page["next_cursor"]
    assert totals == {len(ids)}
    return ids


def delete_images(collection, filter_spec, dry_run=False):
    return collection.post("/images/delete", json={"filter": filter_spec, "dry_run": dry_run})


def test_text_is_found_in_any_case_and_has_no_wildcards(archive):
    expected_ids = {
        "STRASSE": [1],
        "e\u0301té": [1],
        "καλημέρα κόσμος": [2],
        "ZOË": [5],
        "1999": [5],
        "0%": [2, 3],
        "x_1": [3],
        "k\\s": [5],
        "a/1": [2, 3],
        "png x": [],
        "": [1, 2, 3, 4, 5],
    }
    assert {text: list_ids(archive, q=text) for text in expected_ids} == expected_ids
    assert_status(archive.patch("/images/2", json={"metadata": {"caption": "Ünye"}}))
    assert (list_ids(archive, q="ünye"), list_ids(archive, q="κόσμος")) == ([2], [])


def test_sort_orders_and_filters_page_through_ties_and_nulls(archive):
    expected_ids = {
        "id": [1, 2, 3, 4, 5],
        "-id": [5, 4, 3, 2, 1],
        "taken_at": [3, 1, 4, 2, 5],
        "-taken_at": [4, 1, 3, 5, 2],
        "filename": [4, 2, 3, 1, 5],
        "-filename": [5, 1, 3, 2, 4],
    }
    assert {sort: list_ids(archive, sort=sort) for sort in expected_ids} == expected_ids
    for filter_spec, expected in [
        ({"metadata.year": {"gte": 2023}}, [1, 3, 2]),
        ({"year": [2024, None]}, [4, 1, 5]),
        ({"taken_at": None, "label": None}, [5, 2]),
        ({"taken_at": {"lte": "2023-01-02"}}, [3]),
        ({"filename": "a/100%.png", "external_id": ["x_1", "xy1"]}, [3]),
        ({"external_id": []}, []),
    ]:
        assert list_ids(archive, sort="-taken_at", filter=json.dumps(filter_spec)) == expected


@sqlite_only
def test_bad_list_parameters_are_named(archive):
    cursor = assert_status(archive.get("/images?sort=filename&limit=1"))["next_cursor"]
    for name, params in [
        ("cursor", {"cursor": cursor, "sort": "taken_at"}),
        ("cursor", {"cursor": cursor}),
        ("cursor", {"cursor": "9" * 30}),
        ("cursor", {"cursor": "é", "sort": "-id"}),
        ("sort", {"sort": "size"}),
        ("filter", {"filter": "[1]"}),
        ("filter", {"filter": "year=2024"}),
        ("q", {"q": "\0"}),
        ("person", {"person_status": "confirmed"}),
    ]:
        assert name in assert_status(archive.get("/images", params=params), 422)["detail"]


def test_bulk_delete_removes_what_its_dry_run_lists(api, archive, photos_by_person, monkeypatch):
    monkeypatch.setattr(bulk_delete, "BATCH_SIZE", 2)
    (portrait,) = archive.add_photos(
        photos_by_person[0][:1], label="Ann", metadata='{"year": 2023}'
    )
    assert list_ids(archive, filter='{"label": "ANN"}') == [portrait["id"]]
    assert assert_status(delete_images(archive, {"label": "ann"}, True))["image_count"] == 1
    expected = {"image_count": 3, "face_count": 1, "image_ids": [2, 3, portrait["id"]]}
    for dry_run, remaining_ids in ((True, [1, 2, 3, 4, 5, 6]), (False, [1, 4, 5])):
        reply = assert_status(delete_images(archive, {"year": 2023}, dry_run))
        assert reply == expected | {"dry_run": dry_run}
        assert list_ids(archive) == remaining_ids
    assert api.get(portrait["image_url"]).status_code == 404
    assert list_all_items(api, f"{archive.url}/classifiers") == []
    entries = [
        entry for entry in list_all_items(api, "/v1/audit") if entry["action"] == "delete_images"
    ]
    assert sorted(entry["details"]["image_ids"] for entry in entries) == [[2, 3], [6]]


@sqlite_only
def test_empty_or_mistyped_filter_deletes_nothing(archive):
    for filter_spec in [
        {},
        {"yaer": None},
        {"yaer": [2023, None], "year": 2024},
        {"label": None},
        {"filename": {"gte": ""}},
        {"filename": {"gte": None}},
        {"year": {}},
        {"metadata": {"year": 2023}},
    ]:
        assert_error_response(delete_images(archive, filter_spec), 422, "bad_filter")
    for body in [
        {"filter": {"year": 2023}},
        {"filter": {"year": 2023}, "dry_run": None},
        {"filters": {"year": 2023}, "dry_run": False},
        {"filter": None, "dry_run": False},
    ]:
        assert_error_response(archive.post("/images/delete", json=body), 422, "invalid_request")
    for filter_spec in ({"yaer": 2023}, {"year": []}, {"taken_at": []}):
        assert assert_status(delete_images(archive, filter_spec))["image_count"] == 0
    assert list_ids(archive) == [1, 2, 3, 4, 5]
