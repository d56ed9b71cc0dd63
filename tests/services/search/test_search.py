"""The search and identification routes."""

import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    get_face_ids,
    make_file_parts,
    make_group_photo,
    make_npz,
)
from harness.synthetic import generate_faces


def compute_reference_scores(collection, classifier_id):
    """Return H(x) by face id, computed only from the pool, weights and vectors in the API."""
    pool = assert_status(collection.get("/pool"))
    classifier = assert_status(collection.get(f"/classifiers/{classifier_id}?weights=true"))
    exported = np.load(io.BytesIO(collection.get("/vectors").content))
    projected = (exported["features"] - np.array(pool["centre"])) @ np.array(pool["projection"])
    outputs = [
        np.where(projected[:, stump["axis"]] > stump["threshold"], 1, -1)
        for stump in pool["stumps"]
    ]
    scores = np.array(classifier["weights"]) @ np.array(outputs) + classifier["bias"]
    return dict(zip(exported["face_ids"].tolist(), scores, strict=True))


def test_search_by_photos_matches_only_the_person(album, photos_by_person):
    for person_index, photos in enumerate(photos_by_person[:8]):
        album.add_photos(photos[3:], label=f"p{person_index}")
    classifier = album.create_classifier(photos_by_person[2][:3])

    for results in (
        album.search_by_model(classifier["id"]),
        album.search_by_photos(photos_by_person[2][:3]),
    ):
        assert [result["label"] for result in results] == ["p2"] * 7
    assert album.search_by_photos(photos_by_person[20][:3]) == []
    nearest = album.search_by_photos(photos_by_person[20][:3], matches_only=False, k=5)
    assert [result["match"] for result in nearest] == [False] * 5
    assert assert_status(album.get())["image_count"] == 56


def test_search_by_example_photo_matches_only_the_person(album, photos_by_person):
    for person_index, photos in enumerate(photos_by_person[:4]):
        album.add_photos(photos[1:], label=f"p{person_index}")
    results = assert_status(
        album.post("/search/by-example", files=make_file_parts("file", photos_by_person[1][:1]))
    )["results"]
    assert len(results) >= 7
    assert {result["label"] for result in results} == {"p1"}


def test_index_and_exhaustive_search_equal_the_reference_scores(vector_collection):
    classifier = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:1])
    expected = compute_reference_scores(vector_collection, classifier["id"])
    top_ranked = sorted(expected, key=lambda face_id: -expected[face_id])[:300]

    for exhaustive in (False, True):
        results = vector_collection.search_by_model(
            classifier["id"], k=300, matches_only=False, exhaustive=exhaustive
        )
        assert get_face_ids(results) == top_ranked
        assert [result["score"] for result in results] == pytest.approx(
            [expected[face_id] for face_id in top_ranked]
        )


def test_search_by_example_ranks_by_distance(vector_collection):
    query = generate_faces(1, 1, seed=5)[0][0]
    order = np.argsort(np.linalg.norm(vector_collection.features - query, axis=1))[:50]
    results = vector_collection.search_by_example(
        vector=json.dumps(query.tolist()), k=50, matches_only=False
    )
    assert get_face_ids(results) == [vector_collection.face_ids[row] for row in order]
    assert results[0]["score"] == pytest.approx(
        vector_collection.features[order[0]] @ query, abs=1e-5
    )


def test_raw_weights_are_validated_and_rank_like_their_classifier(vector_collection):
    classifier_id = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])[
        "id"
    ]
    classifier = assert_status(vector_collection.get(f"/classifiers/{classifier_id}?weights=true"))
    raw_model = {name: classifier[name] for name in ("weights", "bias", "pool_id")}
    assert vector_collection.search_by_model(
        k=12, **raw_model
    ) == vector_collection.search_by_model(classifier_id, k=12)

    def assert_rejected(status, code, **overrides):
        body = json.dumps(raw_model | overrides)
        headers = {"Content-Type": "application/json"}
        assert_error_response(
            vector_collection.post("/search/by-model", content=body, headers=headers), status, code
        )

    assert_rejected(409, "pool_mismatch", pool_id="another")
    assert_rejected(422, "wrong_dimension", weights=raw_model["weights"][1:])
    assert_rejected(422, "not_finite", weights=[float("nan"), *raw_model["weights"][1:]])
    assert_rejected(422, "invalid_request", classifier_id=classifier_id)
    assert_rejected(422, "invalid_request", false_match_rate=0.001)


def test_mining_changes_the_order_but_not_the_matches(vector_collection):
    mined = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:1])
    unmined = vector_collection.create_classifier(
        face_ids=vector_collection.face_ids[:1], mine=False
    )
    assert mined["mined_face_ids"]
    assert not unmined["mined_face_ids"]
    with_mining, without_mining = (
        vector_collection.search_by_model(mined["id"]),
        vector_collection.search_by_model(unmined["id"]),
    )
    assert set(get_face_ids(with_mining)) == set(get_face_ids(without_mining))
    assert get_face_ids(with_mining) != get_face_ids(without_mining)


@pytest.mark.parametrize("route", ["by-model", "by-example"])
def test_pagination_returns_each_match_once_with_tied_scores(vector_collection, route):
    features, _ = generate_faces(1, 700, seed=3)
    genuine_ids = vector_collection.add_vectors(
        np.concatenate([features, np.repeat(features[:1], 300, axis=0)])
    )
    classifier_id = vector_collection.create_classifier(face_ids=genuine_ids[:2])["id"]

    def fetch_page(**options):
        if route == "by-model":
            body = {"classifier_id": classifier_id, **options}
            return assert_status(vector_collection.post("/search/by-model", json=body))
        return assert_status(
            vector_collection.post(
                "/search/by-example", data={"face_id": genuine_ids[0], **options}
            )
        )

    pages = [fetch_page(k=90)]
    while pages[-1]["next_cursor"]:
        pages.append(fetch_page(k=90, cursor=pages[-1]["next_cursor"]))
    returned_ids = [face_id for page in pages for face_id in get_face_ids(page["results"])]
    assert returned_ids == get_face_ids(fetch_page(k=1000, exhaustive=True)["results"])
    assert len(returned_ids) > 950
    assert set(returned_ids) <= set(genuine_ids)


def test_min_score_truncates_the_results(vector_collection):
    classifier_id = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])[
        "id"
    ]
    top = vector_collection.search_by_model(classifier_id, k=40, matches_only=False)
    truncated = vector_collection.search_by_model(
        classifier_id, k=40, matches_only=False, min_score=top[24]["score"]
    )
    assert get_face_ids(truncated) == get_face_ids(top[:25])


def test_batch_results_equal_those_of_single_searches(vector_collection):
    classifier_id = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])[
        "id"
    ]
    queries = [
        {"classifier_id": classifier_id, "k": 3},
        {"face_id": vector_collection.face_ids[40]},
    ]
    first, second = assert_status(
        vector_collection.post("/search/batch", json={"queries": queries})
    )["searches"]
    assert first["results"] == vector_collection.search_by_model(classifier_id, k=3)
    assert second["results"] == vector_collection.search_by_example(
        face_id=vector_collection.face_ids[40]
    )


def test_one_per_photo_keeps_one_match_of_a_collage(album, photos_by_person):
    album.add_photos([make_group_photo(*photos_by_person[4][3:6]), *photos_by_person[5]])
    assert len(album.search_by_photos(photos_by_person[4][:3])) == 3
    assert len(album.search_by_photos(photos_by_person[4][:3], one_per_photo=True)) == 1


def test_together_with_selects_photos_with_both_people(album, photos_by_person):
    first, second, third = photos_by_person[4], photos_by_person[5], photos_by_person[6]
    shared_photo, *_ = album.add_photos(
        [
            make_group_photo(first[5], second[5]),
            make_group_photo(first[6], third[6]),
            first[7],
            second[7],
        ]
    )
    first_id, duplicate_id, second_id = (
        album.create_classifier(photos[:3])["id"] for photos in (first, first, second)
    )
    assert [
        hit["image_id"] for hit in album.search_by_model(first_id, together_with=[second_id])
    ] == [shared_photo["id"]]
    assert album.search_by_model(first_id, together_with=[duplicate_id]) == []


def test_identify_returns_candidates_only_for_enrolled_people(album, photos_by_person):
    classifiers = {
        person_index: album.create_classifier(
            photos_by_person[person_index][:4], name=f"p{person_index}"
        )
        for person_index in (4, 5, 6)
    }
    photo = make_file_parts(
        "file",
        [make_group_photo(photos_by_person[5][8], photos_by_person[9][8], photos_by_person[4][8])],
    )

    def get_candidate_names():
        faces = assert_status(album.post("/identify", files=photo))["faces"]
        faces.sort(key=lambda face: face["box"]["x"])
        return [[candidate["name"] for candidate in face["candidates"]] for face in faces]

    assert get_candidate_names() == [["p5"], [], ["p4"]]
    assert_status(album.delete(f"/classifiers/{classifiers[5]['id']}"), 204)
    album.create_classifier(photos_by_person[9][:4], name="p9")
    assert get_candidate_names() == [[], ["p9"], ["p4"]]


def test_unnormalized_vectors_are_searchable_from_the_first_row(api):
    collection = CollectionApi.create(api, dimension=32)
    features, _ = generate_faces(60, 5, dimension=32)
    features = 40 * features + 100
    face_ids = collection.add_vectors(features[:1])
    classifier = collection.create_classifier(face_ids=face_ids)
    face_ids += collection.add_vectors(features[1:])

    order = np.argsort(np.linalg.norm(features - features[7], axis=1))[:10]
    nearest = collection.search_by_example(face_id=face_ids[7], k=10, matches_only=False)
    assert get_face_ids(nearest) == [face_ids[row] for row in order]
    top_ranked = collection.search_by_model(classifier["id"], k=5, matches_only=False)
    assert len(set(get_face_ids(top_ranked)) & set(face_ids[:5])) >= 4


def test_invalid_searches_return_specific_error_codes(vector_collection, photos_by_person):
    assert_error_response(vector_collection.post("/search", data={"k": 5}), 422, "no_examples")
    assert_error_response(
        vector_collection.post("/search", data={"face_ids": 10**9}), 404, "face_not_found"
    )
    assert_error_response(
        vector_collection.post(
            "/search", files=make_file_parts("examples", photos_by_person[0][:1])
        ),
        422,
        "vectors_only",
    )
    assert_error_response(
        vector_collection.post("/search/by-example", data={"vector": "[1, 2]"}),
        422,
        "wrong_dimension",
    )
    assert_error_response(
        vector_collection.post("/search/by-example", data={"face_id": 1, "cursor": "x"}),
        422,
        "bad_cursor",
    )
    assert_error_response(
        vector_collection.post("/search/by-model", json={"classifier_id": 9999}),
        404,
        "classifier_not_found",
    )
    typo = vector_collection.post("/search/by-model", json={"classifier_id": 1, "limit": 5})
    assert "limit" in assert_error_response(typo, 422, "invalid_request")["detail"]


def test_cursor_survives_retraining_only_if_previous_pages_are_unchanged(vector_collection):
    classifier_id = vector_collection.create_classifier(face_ids=vector_collection.face_ids[:3])[
        "id"
    ]
    query = {"classifier_id": classifier_id, "k": 12, "matches_only": False}

    def fetch_next_page(previous_page):
        return vector_collection.post(
            "/search/by-model", json=query | {"cursor": previous_page["next_cursor"]}
        )

    first = assert_status(fetch_next_page({"next_cursor": None}))
    assert_status(
        vector_collection.post(
            f"/classifiers/{classifier_id}/examples",
            data={"face_ids": vector_collection.face_ids[3:9]},
        )
    )
    second = assert_status(fetch_next_page(first))
    pages = first["results"] + second["results"] + assert_status(fetch_next_page(second))["results"]
    assert sorted(get_face_ids(pages)) == sorted(
        get_face_ids(vector_collection.search_by_model(**query | {"k": 36}))
    )

    impostor_examples = {"face_ids": vector_collection.face_ids[-12:]}
    assert_status(
        vector_collection.post(f"/classifiers/{classifier_id}/examples", data=impostor_examples)
    )
    assert_error_response(fetch_next_page(first), 409, "stale_cursor")


def test_weaker_match_in_a_photo_is_suppressed_with_a_filter_and_in_identify(
    album, photos_by_person
):
    photo = make_group_photo(photos_by_person[0][0], photos_by_person[1][0])
    album.add_photos([photo])
    classifier_id = album.create_classifier([*photos_by_person[0][1:5], *photos_by_person[1][1:4]])[
        "id"
    ]
    for person in photos_by_person[:2]:  # Each person matches in a photo of their own.
        (face,) = assert_status(album.post("/identify", files=make_file_parts("file", person[:1])))[
            "faces"
        ]
        assert face["candidates"]

    (best_match,) = album.search_by_model(classifier_id)
    assert_status(album.patch(f"/faces/{best_match['face_id']}", json={"label": "seen"}))
    assert album.search_by_model(classifier_id, filter={"label": None}) == []
    assert get_face_ids(album.search_by_model(classifier_id, filter={"label": "seen"})) == [
        best_match["face_id"]
    ]
    faces = assert_status(album.post("/identify", files={"file": photo}))["faces"]
    assert [face["box"] for face in faces if face["candidates"]] == [best_match["box"]]


def test_single_file_form_rejects_unknown_fields(vector_collection):
    files = {"file": make_npz(features=vector_collection.features[:1])}
    assert_error_response(
        vector_collection.post("/vectors", files=files, data={"label": "ann"}),
        422,
        "invalid_request",
    )


def test_slow_collection_load_does_not_block_other_collections(
    vector_collection, album, monkeypatch
):
    registry = vector_collection.client.container.registry
    load_started, search_finished = threading.Event(), threading.Event()
    get_state, wait_results = registry.get_state, []

    def get_state_slowly(name):
        if name == album.name and not load_started.is_set():
            load_started.set()
            wait_results.append(search_finished.wait(10))
        return get_state(name)

    classifier_id = vector_collection.create_classifier(face_ids=vector_collection.face_ids[0])[
        "id"
    ]
    monkeypatch.setattr(registry, "get_state", get_state_slowly)
    with ThreadPoolExecutor() as executor:
        executor.submit(album.post, "/search/by-model", json={"classifier_id": classifier_id})
        assert load_started.wait(30)
        assert vector_collection.search_by_model(classifier_id)
        search_finished.set()
    assert wait_results == [True]
