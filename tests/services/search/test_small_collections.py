import numpy as np
import pytest

from facesearch.vision.photo import open_photo
from harness.serving import CollectionApi, get_face_ids

pytestmark = pytest.mark.parametrize("backend", [None])


@pytest.fixture(scope="module")
def encode_photos(packs):
    def encode(paths):
        photos = [open_photo(path.read_bytes()) for path in paths]
        pack = packs.default
        return np.concatenate([pack.encode_faces(p, pack.detect_faces(p)[:1]) for p in photos])

    return encode


def test_face_that_verifies_against_every_example_matches(album, photos_by_person):
    images = album.add_photos(photos_by_person[0][1:3] + photos_by_person[1][:2])
    classifier = album.create_classifier(photos_by_person[0][3:5])
    genuine_ids = [image["faces"][0]["id"] for image in images[:2]]
    assert sorted(get_face_ids(album.search_by_model(classifier["id"]))) == genuine_ids


@pytest.mark.parametrize("face_count", [2, 9])
def test_dlib_vectors_of_one_person_match_each_other_and_no_impostor(
    api, photos_by_person, encode_photos, face_count
):
    collection = CollectionApi.create(api, dimension=128)
    face_ids = collection.add_vectors(encode_photos(photos_by_person[4][:face_count]))
    genuine, impostor = encode_photos([photos_by_person[4][9], photos_by_person[1][0]]).tolist()
    assert (
        sorted(get_face_ids(collection.search_by_example(vector=genuine, matches_only=True)))
        == face_ids
    )
    assert collection.search_by_example(vector=impostor, matches_only=True) == []
