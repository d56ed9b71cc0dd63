"""Data in format 0001 gets search text and suggestions."""

import pytest

from harness.serving import CollectionApi, assert_status, open_api
from harness.suggestions import get_suggested_names
from tests.robustness.test_formats import extract_fixture


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_released_photos_are_found_by_text_and_suggestion(settings, packs):
    extract_fixture("0001.tar.xz", settings.data_dir.parent)
    with open_api(settings.model_copy(update={"job_threads": 0}), packs) as api:
        album = CollectionApi(api, "album")
        assert assert_status(album.get("/images?q=X-1"))["total"] == 3
        # The only unlabelled face of Zoë is in a group photo.
        assert list(get_suggested_names(album).values()) == ["Zoë"]
