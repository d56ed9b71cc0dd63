"""Filters on text that is typed in another Unicode form, and the notices of an empty result."""

import json

from harness.serving import assert_status, make_auth_headers, make_file_parts


def test_text_is_found_in_any_form_and_an_empty_result_is_explained(album, photos_by_person):
    photo = photos_by_person[0][0]
    metadata = {"lieu\u00a0dit": "Cafe\u0301", "Event": "gala", "price": "12 EUR"}
    fields = {
        "label": "First\u00a0Speaker",
        "external_id": "e\u0301",
        "metadata": json.dumps(metadata),
    }
    files = {"files": ("cafe\u0301.pgm", photo.read_bytes())}
    assert_status(album.post("/images", files=files, data=fields))

    def search(filter_spec, **options):
        form = {
            "files": make_file_parts("examples", [photo]),
            "data": {"filter": json.dumps(filter_spec)},
        }
        reply = assert_status(album.post("/search", **form, **options))
        return len(reply["results"]), reply["notices"]

    composed = {"filename": "caf\u00e9.pgm", "external_id": "\u00e9", "lieu dit": "Caf\u00e9"}
    assert search(composed | {"label": "First Speaker"}) == (1, [])
    assert search({"filename": "cafe\u0301.pgm", "lieu\u202fdit": "Cafe\u0301"}) == (1, [])
    assert search({"Event": "launch"}) == (0, [])
    for field, nearest in (("metadata.evnt", "Event"), ("lable", "label")):
        name = field.removeprefix("metadata.")
        notice = f"No photo has the metadata field '{name}'. Did you mean '{nearest}'?"
        assert search({field: "gala"}) == (0, [notice])
    assert "not numbers, such as '12 EUR'" in search({"price": {"gte": 10}})[1][0]
    key = assert_status(album.client.post("/v1/keys", json={"scope": "find"}), 201)["key"]
    assert search({"evnt": "gala"}, headers=make_auth_headers(key)) == (0, [])
