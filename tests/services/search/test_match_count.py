import json

import numpy as np
import pytest

from harness.serving import CollectionApi, assert_status
from harness.synthetic import generate_faces


@pytest.fixture
def backend():
    """Use SQLite only, since counting has no SQL of its own."""


def search(collection, **body):
    return assert_status(collection.post("/search/by-model", json=body))


def test_total_counts_the_matches_of_all_pages(vector_collection):
    person = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])
    first_page = search(vector_collection, classifier_id=person["id"], k=7)
    cursor = first_page["next_cursor"]
    last_page = search(vector_collection, classifier_id=person["id"], k=7, cursor=cursor)
    top_k = search(vector_collection, classifier_id=person["id"], k=50, matches_only=False)
    assert [page["total"] for page in (first_page, last_page, top_k)] == [12, 12, 12]


def test_total_follows_the_filter_and_exceeds_one_counting_round(api):
    collection = CollectionApi.create(api, dimension=128)
    features = np.concatenate([generate_faces(1, 150, seed=1)[0], generate_faces(300, 2)[0]])
    external_ids = np.array(["even", "odd"] * 375)
    face_ids = collection.add_vectors(features, external_ids=external_ids)
    fields = {"face_id": face_ids[0], "k": 5}
    even_fields = fields | {"filter": json.dumps({"external_id": "even"})}
    pages = [collection.post("/search/by-example", data=data) for data in (fields, even_fields)]
    assert [assert_status(page)["total"] for page in pages] == [150, 75]


def test_total_is_null_for_raw_weights_that_match_everyone(vector_collection):
    pool = assert_status(vector_collection.get("/pool"))
    weights = [1.0] * len(pool["stumps"])
    page = search(vector_collection, weights=weights, bias=1e6, pool_id=pool["pool_id"])
    assert (len(page["results"]), page["total"]) == (20, None)
