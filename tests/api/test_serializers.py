"""The hot routes serialize plain dicts, which must equal their response models."""

from facesearch.api import replies
from harness.serving import assert_status


def test_replies_have_exactly_the_fields_of_their_models(album, photos_by_person):
    photos = photos_by_person[0]
    album.add_photos(photos[:3], label="Ada", metadata='{"year": 2024}')
    album.add_photos(photos[3:4])
    files = [("examples", photos[4].read_bytes())]
    batch = {"queries": [{"classifier_id": 1}]}
    for model, response in [
        (replies.Images, album.get("/images")),
        (replies.Results, album.post("/search", files=files)),
        (replies.Batch, album.post("/search/batch", json=batch)),
    ]:
        assert assert_status(response)
        assert b'"year":2024' in response.content
        assert model.model_validate_json(response.content).model_dump_json() == response.text
