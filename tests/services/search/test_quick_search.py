"""A search by model runs on the event loop only if it is cached, current and bounded."""

import pytest

from facesearch.services.search.options import SearchOptions
from facesearch.services.search.service import ModelSearchRequest
from facesearch.store.repositories.keys import ApiKey
from harness.serving import assert_status, get_face_ids
from harness.synthetic import generate_faces


@pytest.mark.parametrize("backend", [None])
def test_quick_search_gives_the_same_page_or_declines(api, vector_collection):
    def try_search(**options):
        request = ModelSearchRequest(1, (), SearchOptions(**options))
        page = api.container.search.try_quick_search("crowd", ApiKey(None, "a", "admin"), request)
        return page and [hit.face.id for hit in page.hits]

    assert try_search() is None
    for options in ({}, {"matches_only": False}):
        expected_ids = get_face_ids(
            vector_collection.search_by_model(1, exhaustive=True, **options)
        )
        assert try_search(**options) == expected_ids
    for options in ({"exhaustive": True}, {"filter": {"label": None}}, {"k": 1000}):
        assert try_search(**options) is None
    (added_id,) = vector_collection.add_vectors(vector_collection.features[:1])
    assert try_search() is None
    assert added_id in get_face_ids(vector_collection.search_by_model(1))
    assert added_id in try_search()


@pytest.mark.parametrize("backend", [None])
@pytest.mark.parametrize("k", [3, 30])
def test_top_k_from_codes_equals_an_exhaustive_search(vector_collection, k):
    """The faces are in two segments, and one is deleted."""
    vector_collection.add_vectors(generate_faces(20, 2, seed=1)[0])
    assert_status(vector_collection.delete(f"/faces/{vector_collection.face_ids[1]}"), 204)
    for classifier_id in range(1, 11):
        results, expected_results = (
            vector_collection.search_by_model(
                classifier_id, k=k, matches_only=False, exhaustive=flag
            )
            for flag in (False, True)
        )
        assert results == expected_results
