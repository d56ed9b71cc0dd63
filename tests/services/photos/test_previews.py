"""Stored previews (`keep_previews`), and the cache and queue of rendered previews."""

import asyncio
import io
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from facesearch.services.admin.backup import create_backup, restore_backup
from facesearch.services.photos import previews
from facesearch.store.blobs.blob_gc import delete_scheduled_blobs
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    make_auth_headers,
    make_file_parts,
    make_group_photo,
    open_api,
)

sqlite_only = pytest.mark.parametrize("backend", [None], ids=["sqlite"])


@pytest.fixture
def library(api):
    return CollectionApi.create(api, keep_originals=False, keep_previews=True)


@pytest.fixture
def rendered_photos(monkeypatch):
    """Return a list with an entry for each preview that is rendered from an original."""
    photos, render_preview = [], previews.render_preview
    monkeypatch.setattr(
        previews, "render_preview", lambda photo: photos.append(photo) or render_preview(photo)
    )
    return photos


def download_image(api, url):
    return Image.open(io.BytesIO(api.get(url).raise_for_status().content))


def get_face_brightness(api, image, face):
    preview, box = download_image(api, image["preview_url"]), face["box"]
    region = (box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"])
    return np.asarray(preview.resize((image["width"], image["height"])).crop(region)).mean()


def list_live_blobs(api):
    delete_scheduled_blobs(api.container.database, api.container.blobs)
    return list(api.container.blobs.list())


def erase_face(collection, face, **fields):
    plan = collection.post("/erasures", data={"face_ids": [face["id"]], "dry_run": True, **fields})
    return assert_status(
        collection.post("/erasures", data={"plan_id": assert_status(plan)["plan_id"]})
    )


@sqlite_only
def test_a_12_mp_photo_takes_under_a_tenth_of_its_size(api, library, photos_by_person):
    texture = np.random.default_rng(0).integers(0, 256, (375, 500, 3), np.uint8)
    photo = Image.fromarray(texture).resize((4000, 3000))
    photo.paste(Image.open(photos_by_person[4][0]).resize((920, 1120)), (1500, 900))
    photo.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    (image,) = library.add_photos([jpeg.getvalue()])
    stored_size = sum(len(api.container.blobs.get(key)) for key in list_live_blobs(api))
    assert stored_size < len(jpeg.getvalue()) / 10

    find_key = assert_status(api.post("/v1/keys", json={"scope": "find"}), 201)["key"]
    response = library.post(
        "/search",
        files=make_file_parts("examples", photos_by_person[4][:1]),
        headers=make_auth_headers(find_key),
    )
    for reply in (image, assert_status(response)["results"][0]):
        preview = download_image(api, reply["preview_url"])
        assert reply["image_url"] is None
        assert preview.width >= 400
        assert preview.width / preview.height == pytest.approx(4 / 3, abs=0.01)


@sqlite_only
@pytest.mark.parametrize(
    ("keep_originals", "keep_previews"), [(False, True), (True, True), (True, False)]
)
def test_an_erasure_redacts_the_preview(api, photos_by_person, keep_originals, keep_previews):
    library = CollectionApi.create(api, keep_originals=keep_originals, keep_previews=keep_previews)
    (image,) = library.add_photos(
        [make_group_photo(photos_by_person[4][0], photos_by_person[5][0])]
    )
    erased_face, kept_face = image["faces"]
    old_preview = api.get(image["preview_url"]).content
    assert get_face_brightness(api, image, erased_face) > 60

    assert erase_face(library, erased_face)["redacted_image_ids"] == [image["id"]]
    assert get_face_brightness(api, image, erased_face) < 5
    assert get_face_brightness(api, image, kept_face) > 60
    assert old_preview not in map(api.container.blobs.get, list_live_blobs(api))
    assert not find_inconsistencies(api.container.settings)


@sqlite_only
def test_an_erasure_that_deletes_shared_files_deletes_the_preview(api, library, photos_by_person):
    photo = make_group_photo(photos_by_person[4][0], photos_by_person[5][0])
    (image,) = library.add_photos([photo])
    erase_face(library, image["faces"][0], shared_photos="delete")
    assert_error_response(api.get(image["preview_url"]), 404, "picture_not_stored")
    assert library.add_photos([photo])[0]["status"] == "erased"
    assert len(list_live_blobs(api)) == 1


def test_previews_are_attached_checked_and_deleted(api, settings, photos_by_person):
    library = CollectionApi.create(api, keep_originals=False)
    first_photo, second_photo = photos_by_person[0][:2]
    assert library.add_photos([first_photo])[0]["preview_url"] is None
    assert assert_status(library.patch(json={"keep_previews": True}))["keep_previews"]
    image, *_ = library.add_photos([first_photo, first_photo, second_photo])
    assert download_image(api, image["preview_url"]).size == (92, 112)
    assert len(list_live_blobs(api)) == 4
    assert not find_inconsistencies(settings)

    assert_status(library.delete(f"/images/{image['id']}"), 204)
    keys = list_live_blobs(api)
    assert len(keys) == 2
    preview_key = max(keys)
    jpeg = api.container.blobs.get(preview_key)
    api.container.blobs.delete([preview_key])
    assert len(find_inconsistencies(settings)) == 1
    api.container.blobs.put({preview_key: jpeg}, registered_keys=keys)
    assert_status(library.delete(), 204)
    assert not list_live_blobs(api)


@sqlite_only
def test_a_backup_includes_previews(api, library, settings, packs, photos_by_person, tmp_path):
    (image,) = library.add_photos(photos_by_person[0][:1])
    create_backup(settings, tmp_path / "backup")
    restored_settings = settings.model_copy(update={"data_dir": tmp_path / "restored"})
    restore_backup(tmp_path / "backup", restored_settings)
    with open_api(restored_settings, packs) as restored_api:
        restored = assert_status(CollectionApi(restored_api).get(f"/images/{image['id']}"))
        preview = restored_api.get(restored["preview_url"]).content
    assert preview == api.get(image["preview_url"]).raise_for_status().content


def test_a_cached_preview_ends_with_its_photo(api, album, photos_by_person, rendered_photos):
    deleted, kept = album.add_photos(photos_by_person[0][:2])
    for image in (deleted, kept) * 2:
        download_image(api, image["preview_url"])
    assert len(rendered_photos) == 2

    assert_status(album.delete(f"/images/{deleted['id']}"), 204)
    assert_error_response(api.get(deleted["preview_url"]), 404, "picture_not_stored")
    api.container.previews.evict_deleted_previews()
    assert [image_id for image_id, _ in api.container.previews._cache] == [kept["id"]]


@sqlite_only
def test_a_query_goes_first_and_an_abandoned_preview_is_dropped(
    api, album, photos_by_person, rendered_photos
):
    abandoned, requested = album.add_photos(photos_by_person[0][:2])
    url = urlsplit(abandoned["preview_url"])
    scope = {"type": "http", "method": "GET", "headers": [], "path": url.path}

    async def receive_disconnect():
        return {"type": "http.disconnect"}

    async def discard_message(message):
        pass

    unblocked = threading.Event()
    try:
        for _ in range(previews.get_cpu_count()):
            api.container.previews.submit_render(unblocked.wait)
        scope["query_string"] = url.query.encode()
        asyncio.run(api.app(scope, receive_disconnect, discard_message))
        assert album.search_by_photos(photos_by_person[0][:1])
    finally:
        unblocked.set()
    download_image(api, requested["preview_url"])
    assert len(rendered_photos) == 1
