"""Cached filters follow every kind of write, and are evaluated again only on the changed faces."""

import json

import pytest

from facesearch.services.search import filters
from harness.serving import assert_status, get_face_ids

EVERY_FACE = {"k": 1000, "matches_only": False}


@pytest.fixture
def full_evaluations(monkeypatch):
    """Return the list of the conditions that were evaluated on a whole collection."""
    calls, list_ids = [], filters.list_matching_face_ids

    def record_call(connection, collection_id, conditions, face_ids=None):
        if face_ids is None:
            calls.append(conditions)
        return list_ids(connection, collection_id, conditions, face_ids)

    monkeypatch.setattr(filters, "list_matching_face_ids", record_call)
    monkeypatch.setattr(filters, "_MAX_CHANGED_RATIO", 1)
    return calls


def test_cached_filters_follow_writes(api, album, photos_by_person, full_evaluations):
    photos = photos_by_person[0]
    first, second = album.add_photos(photos[:2], label=["ann", ""], metadata='{"year": 2019}')
    (first_id, second_id) = (image["faces"][0]["id"] for image in (first, second))
    specs = [{"label": "ann"}, {"label": None}, {"year": 2019}, {"external_id": "x", "year": 2020}]

    def search_all():
        return [
            sorted(get_face_ids(album.search_by_example(filter=spec, **example, **EVERY_FACE)))
            for spec in map(json.dumps, specs)
        ]

    example = {"face_id": first_id}
    assert search_all() == [[first_id], [second_id], [first_id, second_id], []]
    (third,) = album.add_photos(photos[2:3], label="ann", metadata='{"year": 2020}')
    third_id = third["faces"][0]["id"]
    assert search_all() == [[first_id, third_id], [second_id], [first_id, second_id], []]
    album.add_photos(photos[2:3], external_id="x")  # A duplicate fills in a missing attribute.
    assert search_all() == [[first_id, third_id], [second_id], [first_id, second_id], [third_id]]
    assert_status(album.patch(f"/images/{second['id']}", json={"metadata": {"year": 2020}}))
    assert_status(album.patch(f"/faces/{first_id}", json={"label": None}))
    assert search_all() == [[third_id], [first_id, second_id], [first_id], [third_id]]
    registry = api.container.registry
    registry.compact_index(registry.get_state(album.name))
    assert_status(album.delete(f"/images/{third['id']}"), 204)
    assert search_all() == [[], [first_id, second_id], [first_id], []]
    assert len(full_evaluations) == len(specs)


@pytest.mark.parametrize("backend", [None])
def test_filters_in_rotation_stay_cached(vector_collection, full_evaluations):
    for _ in range(2):
        for person_index in range(20):
            spec = json.dumps({"label": f"p{person_index}"})
            results = vector_collection.search_by_example(face_id=1, filter=spec, **EVERY_FACE)
            assert len(results) == 12
    assert len(full_evaluations) == 20
