"""A camera RAW file, from its upload to an erasure."""

import io

import numpy as np
import pytest
from PIL import Image

from facesearch.store.repositories import images
from harness.serving import assert_status, make_group_photo, wait_for_job
from tests.vision.format_factories import build_dng


@pytest.mark.parametrize("backend", [None], ids=["sqlite"])
def test_a_raw_file_is_indexed_and_redacted_as_a_jpeg(api, album, photos_by_person):
    group = make_group_photo(photos_by_person[4][0], photos_by_person[5][0])
    files = {"files": ("a.DNG", build_dng(Image.open(io.BytesIO(group))))}
    (image,) = assert_status(album.post("/images", files=files))["images"]
    assert api.get(image["image_url"]).headers["Content-Disposition"].endswith("a.DNG")
    assert (image["width"], image["height"], len(image["faces"])) == (320, 180, 2)
    assert api.get(image["image_url"]).headers["Content-Type"] == "image/x-dcraw"

    (hit,) = album.search_by_photos(photos_by_person[4][:1], k=1)
    plan = album.post("/erasures", data={"face_ids": [hit["face_id"]], "dry_run": True})
    assert_status(album.post("/erasures", data={"plan_id": assert_status(plan)["plan_id"]}))
    response = api.get(image["image_url"])
    redacted = Image.open(io.BytesIO(response.content))
    assert (response.headers["Content-Type"], redacted.format) == ("image/jpeg", "JPEG")
    assert response.headers["Content-Disposition"].endswith("a.DNG.jpg")
    assert np.asarray(redacted)[70:120, 60:100].max() < 10
    assert np.asarray(redacted)[70:120, 220:260].mean() > 60


@pytest.mark.parametrize("backend", [None], ids=["sqlite"])
def test_a_raw_file_indexed_as_its_preview_survives_reencoding(api, album, photos_by_person):
    group = make_group_photo(photos_by_person[4][0], photos_by_person[5][0])
    (image,) = album.add_photos([group])
    with api.container.database.connect() as connection:
        key = images.find_image(connection, image["id"]).original_key
    # The state that release 0.1.0 left: the file is larger than the image that was indexed.
    api.container.blobs.put(
        {key: build_dng(Image.open(io.BytesIO(group)).resize((1280, 720)))}, [key]
    )
    wait_for_job(api, album.post("/encodings", json={}))
    (hit,) = album.search_by_photos(photos_by_person[4][:1])
    assert hit["box"]["x"] < 160
