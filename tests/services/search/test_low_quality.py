"""Face quality, query faces and `false_match_rate` through the API."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

from facesearch.core.basis import normalize_rows
from facesearch.store.schema import faces
from facesearch.vision.photo import Photo
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    get_face_ids,
    make_file_parts,
    open_api,
    wait_for_job,
)
from harness.synthetic import generate_faces


def transform_photo(path, transform):
    buffer = io.BytesIO()
    with Image.open(path) as image:
        transform(image).save(buffer, "PNG")
    return buffer.getvalue()


def darken(image):
    return image.point(lambda value: 0.2 * value)


@pytest.fixture
def blur_large_faces(packs, monkeypatch):
    """Blur the crops of photos over 150 px wide after detection, which would miss such faces."""
    align_face = Photo.align_face

    def align_and_blur(photo, face, template, size):
        crop = Image.fromarray(align_face(photo, face, template, size))
        return np.asarray(crop.filter(ImageFilter.GaussianBlur(size / 6 * (photo.width > 150))))

    monkeypatch.setattr(Photo, "align_face", align_and_blur)
    return lambda path: transform_photo(path, lambda image: image.resize((184, 224)))


def test_reply_names_the_face_used_from_each_photo(album, photos_by_person):
    (image,) = album.add_photos(photos_by_person[0][:1])
    (face,) = image["faces"]
    files = make_file_parts("examples", photos_by_person[0][:2])
    files += make_file_parts("negatives", photos_by_person[1][:1])
    reply = assert_status(album.post("/search", files=files))

    assert [row["positive"] for row in reply["query_faces"]] == [True, True, False]
    query_face = reply["query_faces"][0]
    assert (query_face["box"], query_face["quality"]) == (face["box"], face["quality"])
    assert 0.6 < reply["results"][0]["quality"] == face["quality"] <= 1


def test_dark_photo_is_found(album, photos_by_person):
    (image,) = album.add_photos([transform_photo(photos_by_person[0][1], darken)])
    results = album.search_by_photos(photos_by_person[0][2:4])
    assert [result["image_id"] for result in results] == [image["id"]]


def test_low_quality_faces_are_stored_but_not_matched_or_grouped(
    album, photos_by_person, blur_large_faces
):
    blurred = [blur_large_faces(photos[0]) for photos in photos_by_person[:5]]
    stored_faces = [image["faces"][0] for image in album.add_photos(blurred)]
    assert all(face["quality"] < 0.5 for face in stored_faces)

    for route, field in (("/search", "examples"), ("/search/by-example", "file")):
        response = album.post(route, files=make_file_parts(field, blurred[:1]))
        assert_error_response(response, 422, "low_quality_face")
        assert response.json()["reason"] == "blurred"
    response = album.post("/classifiers", data={"name": "x", "face_ids": stored_faces[0]["id"]})
    assert_error_response(response, 422, "low_quality_face")
    assert album.search_by_photos([blurred[0], photos_by_person[0][1]]) == []
    assert wait_for_job(album.client, album.post("/groupings"))["result"]["group_count"] == 0

    pair = make_file_parts("first", blurred[:1]) + make_file_parts("second", blurred[1:2])
    verification = assert_status(album.client.post("/v1/verify", files=pair))
    assert verification["score"] > 0.92
    assert not verification["match"]


def test_faces_stored_without_quality_are_measured_at_start(settings, packs, photos_by_person):
    with open_api(settings, packs) as api:
        (image,) = CollectionApi.create(api).add_photos(photos_by_person[0][:1])
        with api.container.database.begin_write() as connection:
            connection.execute(faces.update().values(quality=None))
    with open_api(settings, packs) as api:
        (face,) = assert_status(CollectionApi(api).get("/faces"))["faces"]
    assert face["quality"] == image["faces"][0]["quality"]


def test_lower_false_match_rate_drops_a_borderline_match(vector_collection):
    query, noise = generate_faces(2, 1, seed=9)[0]
    noise -= (noise @ query) * query
    borderline = 0.48 * query + np.sqrt(1 - 0.48**2) * noise / np.linalg.norm(noise)
    face_ids = vector_collection.add_vectors(borderline[None])
    vector = json.dumps(query.tolist())
    assert get_face_ids(vector_collection.search_by_example(vector=vector)) == face_ids
    assert vector_collection.search_by_example(vector=vector, false_match_rate=1e-4) == []
    response = vector_collection.post(
        "/search/by-example", data={"vector": vector, "false_match_rate": 2}
    )
    assert_error_response(response, 422, "invalid_request")


def test_stored_classifier_expands_from_faces_added_later(vector_collection):
    person = generate_faces(1, 12, seed=9)[0]
    noise = generate_faces(1, 1, seed=10)[0]
    example, unusual = normalize_rows(person[:2] + 0.7 * np.concatenate([noise, -noise]))
    example_id, unusual_id = vector_collection.add_vectors(np.stack([example, unusual]))
    classifier_id = vector_collection.create_classifier(face_ids=example_id)["id"]
    assert get_face_ids(vector_collection.search_by_model(classifier_id)) == [example_id]

    new_ids = vector_collection.add_vectors(person[2:])
    matched_ids = get_face_ids(vector_collection.search_by_model(classifier_id))
    assert sorted(matched_ids) == [example_id, unusual_id, *new_ids]

    assert_status(vector_collection.delete(f"/faces/{new_ids[0]}"), 204)
    assert len(vector_collection.search_by_model(classifier_id, k=11)) == 11


def test_encoding_again_corrects_a_dark_face_stored_without_correction(
    album, photos_by_person, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("facesearch.vision.encoder.correct_exposure", lambda crop: crop // 3)
        (image,) = album.add_photos([transform_photo(photos_by_person[0][1], darken)])
    wait_for_job(album.client, album.post("/encodings", json={}))
    (result,) = album.search_by_photos(photos_by_person[0][2:4])
    assert result["quality"] > image["faces"][0]["quality"]
