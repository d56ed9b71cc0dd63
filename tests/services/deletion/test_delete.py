from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
)


def test_deleting_a_collection_keeps_the_same_photo_in_another(api, album, photos_by_person):
    other_collection = CollectionApi.create(api, "other_collection")
    (image,) = other_collection.add_photos(photos_by_person[0][:1])
    album.add_photos(photos_by_person[0][:1])
    album.create_classifier(photos_by_person[0][1:2])
    assert_status(album.delete(), 204)
    assert_error_response(album.get(), 404, "collection_not_found")
    assert (
        other_collection.get(f"/images/{image['id']}/file").content
        == photos_by_person[0][0].read_bytes()
    )
    assert len(list(api.container.blobs.list())) == 2
    assert (
        CollectionApi.create(api, "album").search_by_photos(
            photos_by_person[0][:1], matches_only=False
        )
        == []
    )


def test_a_dry_run_that_is_misplaced_or_blank_erases_nothing(vector_collection):
    person = {"face_ids": vector_collection.face_ids[0]}
    assert_error_response(
        vector_collection.post("/erasures?dry_run=true", data=person), 422, "invalid_request"
    )
    assert_error_response(
        vector_collection.post("/erasures?name=other", data=person), 422, "invalid_request"
    )
    for files in (None, {"box": (None, "")}):
        response = vector_collection.post("/erasures", data=person | {"dry_run": ""}, files=files)
        assert "dry_run" in assert_error_response(response, 422, "invalid_request")["detail"]
    assert assert_status(vector_collection.get())["face_count"] == 1200
