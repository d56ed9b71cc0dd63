"""The detection and verification routes."""

import io

import pytest
from PIL import Image

from facesearch.vision.encoder import Encoder
from harness.serving import assert_error_response, assert_status, make_file_parts, make_group_photo

pytestmark = pytest.mark.parametrize("backend", [None])


def post_verify(api, first, second):
    files = make_file_parts("first", [first]) + make_file_parts("second", [second])
    return api.post("/v1/verify", files=files)


def test_detect_returns_every_face(api, photos_by_person):
    files = make_file_parts(
        "file", [make_group_photo(photos_by_person[0][0], photos_by_person[1][0])]
    )
    assert len(assert_status(api.post("/v1/detect", files=files))["faces"]) == 2


def test_verify_matches_only_a_genuine_pair(api, photos_by_person):
    assert assert_status(post_verify(api, photos_by_person[1][0], photos_by_person[1][1]))["match"]
    assert not assert_status(post_verify(api, photos_by_person[1][0], photos_by_person[7][1]))[
        "match"
    ]


def test_verify_requires_an_unambiguous_face_in_each_photo(api, photos_by_person):
    blank_png = io.BytesIO()
    Image.new("RGB", (200, 200), "white").save(blank_png, "PNG")
    group_photo = make_group_photo(photos_by_person[0][0], photos_by_person[1][0])
    assert_error_response(
        post_verify(api, photos_by_person[1][0], blank_png.getvalue()), 422, "no_face"
    )
    assert_error_response(
        post_verify(api, photos_by_person[1][0], group_photo), 422, "ambiguous_face"
    )


def test_ambiguous_query_is_refused_before_any_face_is_encoded(api, photos_by_person, monkeypatch):
    group_photo = make_group_photo(photos_by_person[0][0], photos_by_person[1][0])
    monkeypatch.delattr(Encoder, "encode_crop")
    error = assert_error_response(post_verify(api, group_photo, group_photo), 422, "ambiguous_face")
    assert (error["filename"], len(error["boxes"])) == ("photo-0.jpg", 2)
