"""The selection of the target face in example photos that contain several faces."""

import io

import pytest
from PIL import Image

from harness.serving import assert_error_response, make_file_parts

pytestmark = pytest.mark.parametrize("backend", [None])


def compose_photo(main_face, *small_faces):
    canvas = Image.new("RGB", (300 + 160 * len(small_faces), 320), "grey")
    canvas.paste(Image.open(main_face).resize((207, 252)), (40, 34))
    for index, path in enumerate(small_faces):
        canvas.paste(Image.open(path), (320 + 160 * index, 100))
    buffer = io.BytesIO()
    canvas.save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture
def subjects(album, photos_by_person):
    subjects = {"a": photos_by_person[4], "b": photos_by_person[5], "c": photos_by_person[7]}
    for label, photos in subjects.items():
        album.add_photos(photos[7:], label=label)
    return subjects.values()


def get_matched_labels(album, examples):
    return {hit["label"] for hit in album.search_by_model(album.create_classifier(examples)["id"])}


def assert_ambiguous(album, examples):
    assert_error_response(
        album.post("/search", files=make_file_parts("examples", examples)), 422, "ambiguous_face"
    )


def test_matching_faces_are_preferred_to_a_larger_impostor(album, subjects):
    a, b, _ = subjects
    assert get_matched_labels(album, [a[0], compose_photo(b[0], a[1], a[2])]) == {"a"}


def test_larger_impostor_is_skipped_when_every_example_is_a_group_photo(album, subjects):
    a, b, c = subjects
    examples = [compose_photo(b[0], a[1]), compose_photo(a[0], c[0])]
    assert get_matched_labels(album, examples) == {"a"}


def test_matching_main_faces_are_preferred_to_a_recurring_bystander(album, subjects):
    a, b, _ = subjects
    examples = [compose_photo(a[0], b[0]), compose_photo(a[1], b[1])]
    assert get_matched_labels(album, examples) == {"a"}


def test_examples_that_support_two_identities_are_rejected(album, subjects):
    a, b, c = subjects
    assert_ambiguous(album, [compose_photo(a[0], b[0]), compose_photo(b[1], a[1])])
    assert_ambiguous(album, [compose_photo(b[0], a[0]), compose_photo(c[0], a[1])])
