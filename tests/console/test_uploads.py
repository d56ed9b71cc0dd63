"""Browser tests of uploads and imports."""

import io
import json
import shutil
import zipfile

from playwright.sync_api import expect

from facesearch.formats.sidecars import match_sidecars
from harness.browser import (
    choose_files,
    click_button,
    dispatch_file_event,
    get_grid_cells,
    get_subtitles,
    sign_in,
)
from harness.serving import CollectionApi, assert_status, make_group_photo


def hold_uploads(page):
    """Intercept photo uploads, and return the list that receives their pending routes."""
    routes = []
    page.route("**/images", lambda route: routes.append(route))
    return routes


def wait_for_routes(page, routes, route_count):
    for _ in range(600):
        if len(routes) >= route_count:
            return
        page.wait_for_timeout(50)
    raise TimeoutError(f"expected {route_count} requests, received {len(routes)}")


def test_directory_upload_labels_photos_and_lists_rejected_files(
    page, create_collection, photos_by_person, tmp_path
):
    photo_directory = tmp_path / "shoot" / "Zoë"
    photo_directory.mkdir(parents=True)
    for photo in photos_by_person[0]:
        shutil.copy(photo, photo_directory)
    (photo_directory / "notes.jpg").write_text("not a photo")
    (photo_directory / ".DS_Store").write_text("macOS metadata")
    collection = create_collection()
    sign_in(page, collection.name)

    page.get_by_label("Label each photo").check()
    choose_files(page, "Choose a folder", photo_directory.parent)
    expect(page.get_by_text("Sent 11 of 11 files")).to_be_visible()
    expect(page.get_by_text("10 photos added, with 10 faces · 1 rejected")).to_be_visible()
    rejected_files = page.get_by_label("Rejected files").get_by_role("listitem")
    expect(rejected_files).to_contain_text(["shoot/Zoë/notes.jpgThe file is not an image"])
    expect(get_grid_cells(page).locator("b")).to_have_text(["Zoë"] * 10)
    expect(page.locator(".collection-counts")).to_have_text("10 photos · 10 faces")

    dispatch_file_event(page, "drop", {"empty.png": b""})
    expect(rejected_files).to_contain_text(["notes.jpg", "empty.png"])
    dispatch_file_event(page, "drop", {"again.pgm": photos_by_person[0][0].read_bytes()})
    expect(page.get_by_text("1 already here · 2 rejected")).to_be_visible()


def test_dropped_directory_is_read_recursively_beyond_100_entries(
    page, create_collection, tmp_path
):
    subdirectory = tmp_path / "drop" / "inner"
    subdirectory.mkdir(parents=True)
    for index in range(120):
        (subdirectory / f"{index}.jpg").write_text("not a photo")
    sign_in(page, create_collection().name)
    expect(page.get_by_text("No photos yet")).to_be_visible()
    devtools = page.context.new_cdp_session(page)
    drag_data = {"items": [], "files": [str(subdirectory.parent)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        devtools.send(
            "Input.dispatchDragEvent", {"type": event_type, "x": 600, "y": 600, "data": drag_data}
        )
    expect(page.get_by_text("120 rejected")).to_be_visible()
    expect(page.get_by_text("drop/inner/119.jpg")).to_be_attached()


def test_stopped_and_failed_files_are_unsent_and_can_be_retried(
    page, create_collection, photos_by_person
):
    sign_in(page, create_collection().name)
    routes = hold_uploads(page)
    content = photos_by_person[0][0].read_bytes()
    dispatch_file_event(page, "drop", {f"{index}.pgm": content for index in range(20)})
    wait_for_routes(page, routes, 2)
    click_button(page, "Sign out")
    expect(page.get_by_role("dialog")).to_contain_text("20 files will not be sent.")
    click_button(page, "Cancel")
    click_button(page, "Stop")
    routes[0].continue_()
    routes[1].abort()
    expect(page.get_by_text("Sent 8 of 20 files")).to_be_visible()
    expect(page.get_by_text("7 already here · 12 not sent")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.get_by_label("Rejected files")).to_be_hidden()

    page.unroute("**/images")
    click_button(page, "Send the remaining files")
    expect(page.get_by_text("Sent 20 of 20 files")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_upload_stops_when_its_collection_is_replaced(
    page, server, create_collection, photos_by_person
):
    collection = create_collection()
    sign_in(page, collection.name)
    routes = hold_uploads(page)
    content = photos_by_person[0][0].read_bytes()
    dispatch_file_event(page, "drop", {f"{index}.pgm": content for index in range(20)})
    wait_for_routes(page, routes, 2)
    assert_status(collection.delete(), 204)
    CollectionApi.create(server.client, collection.name)
    for route in routes[:2]:
        route.fulfill(json={"images": []})
    expect(page.locator(".toast")).to_contain_text(f"collection {collection.name} was deleted")
    assert len(routes) == 2


def test_archive_import_updates_the_grid_and_explains_unapplied_fields(
    page, create_collection, photos_by_person
):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.write(photos_by_person[0][0], "one.pgm")
        zip_file.writestr("two.png", make_group_photo(*photos_by_person[1][:2]))
        zip_file.writestr("broken.jpg", "not a photo")
    sign_in(page, create_collection().name)
    csv_content = b"filename,label\none.pgm,Someone\ntwo.png,Other\nabsent.jpg,Nobody\n"
    dispatch_file_event(page, "drop", {"shoot.zip": archive.getvalue(), "shoot.csv": csv_content})
    expect(get_grid_cells(page).locator("b")).to_have_text(["Someone", "2 faces"])

    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    expect(page.get_by_label("Rejected files")).to_contain_text("broken.jpg")
    expect(page.get_by_label("Not applied")).to_contain_text("two.pngThe label: no face is")
    expect(page.get_by_label("Unused CSV rows")).to_contain_text("absent.jpg")


def test_csv_and_sidecars_apply_to_the_photos_beside_them(
    page, create_collection, photos_by_person
):
    first, second, third = (photos[0].read_bytes() for photos in photos_by_person[:3])
    sidecar = json.dumps({"description": "Gala", "photoTakenTime": {"timestamp": "1717156800"}})
    collection = create_collection()
    sign_in(page, collection.name)
    dispatch_file_event(page, "drop", {"alone.csv": b"file,label\n", "orphan.xmp": b""})
    skipped_files = page.get_by_label("Skipped files").get_by_role("listitem")
    expect(skipped_files).to_contain_text(["alone.csvA CSV applies", "orphan.xmpNo photo"])

    files = {"a.pgm": first, "a.pgm.json": sidecar.encode(), "invoice.csv": b"price\n5\n"}
    dispatch_file_event(page, "drop", files)
    expect(page.get_by_label("Rejected files")).to_contain_text("invoice.csvThe CSV header")
    click_button(page, "Send the remaining files")
    expect(get_subtitles(page)).to_have_text(["a.pgm"])

    long_name = "Zoë" * 40 + ".pgm"
    files = {long_name: second, "c.pgm": third, "c.pgm.json": sidecar.encode()}
    dispatch_file_event(page, "drop", files | {"a.csv": f"file,label\n{long_name},Zoë".encode()})
    expect(get_subtitles(page)).to_have_text(["a.pgm", long_name, "c.pgm"])
    expect(get_grid_cells(page).nth(1).locator("b")).to_have_text("Zoë")
    images = assert_status(collection.get("/images"))["images"]
    assert [image["metadata"].get("caption") for image in images] == ["Gala", None, "Gala"]


def test_console_matches_sidecars_like_the_server(page):
    long_name = "x" * 45 + ".jpg"
    photos = ["a.jpg", "A.jpg", "b.CR2", "d/b.jpg", "c(1).jpg", "e-edited.jpg", "Zoe\u0308.jpg"]
    photos += [long_name, "f.jpg"]
    sidecars = ["a.xmp", "A.xmp", "a.jpg.xmp", "b.XMP", "c.jpg(1).json", "Zoë.jpg.json"]
    sidecars += ["e.jpg.supplemental-metadata.json", f"{long_name[:46]}.json", "f.json"]
    page.goto("/")
    matches = page.evaluate(
        """async ([photos, sidecars]) => {
            const { createSidecarMatcher } = await import("/console/js/sidecars.js");
            const findSidecars = createSidecarMatcher(sidecars.map((name) => ({ name })));
            return photos.map((name) => findSidecars({ name }).map((file) => file.name));
        }""",
        [photos, sidecars],
    )
    expected_matches = match_sidecars(photos + sidecars)
    assert len(expected_matches) == len(photos) - 1
    assert matches == [expected_matches.get(photo, []) for photo in photos]
