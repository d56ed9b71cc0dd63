"""Browser tests of search, the results grid, the photo viewer and CSV export."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from harness.browser import (
    choose_files,
    click_button,
    dispatch_file_event,
    export_csv,
    get_grid_cells,
    get_subtitles,
    sign_in,
    wait_for_image,
)
from harness.serving import assert_status, make_group_photo
from harness.synthetic import generate_faces

HTML_MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def expect_results(page, person_directory, result_count):
    """Assert that the grid has `result_count` results, all from `person_directory`."""
    expect(get_subtitles(page)).to_contain_text([f"{person_directory}/"] * result_count)
    expect(get_grid_cells(page)).to_have_count(result_count)


def test_search_accepts_selected_dropped_and_pasted_photos(
    page, photo_collection, photos_by_person
):
    sign_in(page, f"{photo_collection.name}/search")
    choose_files(page, "Choose a photo", photos_by_person[0][0])
    expect_results(page, "s1", 4)
    wait_for_image(page, page.locator(".example-photo img"))
    top_result = photo_collection.search_by_photos([photos_by_person[0][0]])[0]
    expect(get_grid_cells(page).first.locator(".annotation")).to_have_text(
        f"{top_result['score']:.2f}"
    )

    tiff = io.BytesIO()
    Image.open(photos_by_person[1][0]).save(tiff, "TIFF")
    dispatch_file_event(page, "drop", {"scan.tif": tiff.getvalue()})
    expect(page.get_by_text("scan.tif seems to show someone else.")).to_be_visible()
    click_button(page, "Search for that person instead")
    expect_results(page, "s2", 3)
    wait_for_image(page, page.locator(".example-photo img"))

    click_button(page, "Start over")
    dispatch_file_event(page, "paste", {"notes.txt": b"not a photo"})
    expect(page.get_by_role("alert")).to_contain_text("notes.txt: The file is not an image")
    expect(get_grid_cells(page)).to_have_count(0)

    dispatch_file_event(page, "paste", {"impostor.pgm": photos_by_person[34][0].read_bytes()})
    expect(page.get_by_role("heading", name="No matches")).to_be_visible()
    click_button(page, "Show the nearest non-matches")
    expect(page.locator(".grid-cell .non-match-badge")).to_have_text(["Not a match"] * 7)


def test_selected_face_is_searched_and_viewer_draws_its_bounding_box(
    page, photo_collection, photos_by_person
):
    (image,) = photo_collection.add_photos(
        [make_group_photo(photos_by_person[2][0], photos_by_person[3][0])]
    )
    expected_box = max((face["box"] for face in image["faces"]), key=lambda box: box["x"])
    sign_in(page, f"{photo_collection.name}/search")
    dispatch_file_event(
        page, "drop", {"two.png": make_group_photo(photos_by_person[3][1], photos_by_person[1][0])}
    )
    expect(page.get_by_text("Who do you mean?")).to_be_visible()

    def select_face(min_or_max):
        face_boxes = page.locator(".face-box").all()
        min_or_max(face_boxes, key=lambda box: box.bounding_box()["x"]).click()

    select_face(max)
    expect_results(page, "s2", 3)
    for cell in get_grid_cells(page).all()[:2]:
        cell.get_by_label("Confirm").click()
    expect(page.locator(".confirmed")).to_have_count(2)
    # Confirmations apply only to the face that was selected when they were made.
    select_face(min)
    expect(get_subtitles(page)).to_have_text([image["filename"]])
    select_face(max)
    expect(page.locator(".confirmed")).to_have_count(2)
    select_face(min)
    expect(get_subtitles(page)).to_have_text([image["filename"]])

    get_grid_cells(page).click()
    wait_for_image(page, page.locator(".viewer-image img"))
    photo_box = page.locator(".viewer-image img").bounding_box()
    face_box = page.locator(".viewer-image [aria-pressed=true]").bounding_box()
    scale = image["width"] / photo_box["width"]
    face_box |= {axis: face_box[axis] - photo_box[axis] for axis in "xy"}
    assert {name: size * scale for name, size in face_box.items()} == pytest.approx(
        expected_box, abs=1
    )

    page.keyboard.press("Escape")
    existing_person = photo_collection.create_classifier([photos_by_person[3][2]], name="Fourth")
    click_button(page, "Save as a person")
    page.get_by_role("dialog").get_by_label("Name").fill("fourth")
    click_button(page, "Save")
    expect(page.locator("h1")).to_have_text("Fourth")
    person = assert_status(photo_collection.get(f"/classifiers/{existing_person['id']}"))
    assert [example["face_id"] for example in person["examples"]] == [None, None]


def test_results_are_filtered_labelled_and_deleted(page, photo_collection, photos_by_person):
    photo_collection.add_photos(
        [photos_by_person[0][5]], taken_at="2024-05-31", metadata='{"desk": "sport"}'
    )
    sign_in(page, f"{photo_collection.name}/search")
    choose_files(page, "Choose a photo", photos_by_person[0][0])
    expect_results(page, "s1", 5)
    page.get_by_text("Filters").click()
    page.get_by_label("Taken from").fill("2024-05-31")
    expect(get_subtitles(page)).to_have_text(["s1/6.pgm"])
    click_button(page, "Clear")
    expect_results(page, "s1", 5)
    page.get_by_label("Metadata field").fill("desk")
    page.get_by_label("Metadata value").fill("sport")
    page.keyboard.press("Enter")
    expect(get_subtitles(page)).to_have_text(["s1/6.pgm"])

    get_grid_cells(page).click()
    page.get_by_role("dialog").get_by_label("Label").fill("Striker")
    click_button(page, "Save")
    expect(page.get_by_text("The label is saved.")).to_be_visible()
    page.keyboard.press("Escape")
    expect(get_grid_cells(page).locator("b")).to_have_text("Striker")

    # Confirming makes the face an example. The search must still run after it is deleted.
    page.keyboard.press("y")
    expect(page.locator(".confirmed")).to_be_visible()
    page.keyboard.press("Enter")
    click_button(page, "Delete photo")
    click_button(page, "Delete")
    expect(page.get_by_role("heading", name="No matches")).to_be_visible()
    assert assert_status(photo_collection.get())["image_count"] == 7


def test_failed_search_shows_error_and_can_be_retried(page, photo_collection):
    face_id = assert_status(photo_collection.get("/faces"))["faces"][0]["id"]
    page.route("**/search", lambda route: route.fulfill(status=502, body="<h1>Bad</h1>"), times=1)
    sign_in(page, f"{photo_collection.name}/search/{face_id}")
    expect(page.get_by_role("alert")).to_contain_text("The server answered 502.")
    click_button(page, "Try again")
    expect_results(page, "s1", 4)


def test_user_text_is_escaped_in_html_and_csv(page, create_collection, photos_by_person):
    collection = create_collection()
    fields = {
        "label": HTML_MARKUP,
        "external_id": "00123",
        "metadata": '{"=a": " +1", "note": "Zoë, \\"x\\";@SUM(1)", "count": -2}',
    }
    files = [("files", ("=1+1<i>.pgm", photos_by_person[0][1].read_bytes()))]
    assert_status(collection.post("/images", files=files, data=fields))
    (person,) = assert_status(collection.get("/classifiers"))["classifiers"]
    sign_in(page, f"{collection.name}/people/{person['id']}")
    expect(page.locator("h1")).to_have_text(HTML_MARKUP)
    expect(get_grid_cells(page).locator("b")).to_have_text(HTML_MARKUP)
    expect(get_subtitles(page)).to_have_text("=1+1<i>.pgm")

    (row,) = export_csv(page)
    assert (row["filename"], row["label"], row["external_id"]) == (
        "'=1+1<i>.pgm",
        HTML_MARKUP,
        "'00123",
    )
    assert (row["metadata.=a"], row["metadata.count"]) == ("' +1", "-2")
    assert row["metadata.note"] == 'Zoë, "x";\'@SUM(1)'


def test_virtual_grid_scrolls_10000_results_with_under_100_cells(page, create_collection):
    collection = create_collection(dimension=128)
    face_ids = collection.add_vectors(generate_faces(1000, 10)[0])
    sign_in(page, f"{collection.name}/search/{face_ids[0]}")
    page.get_by_label("Show non-matches").check()
    expect(page.locator(".non-match-badge").first).to_be_attached()
    page.wait_for_function(
        """() => {
            scrollTo(0, document.body.scrollHeight);
            return document.querySelector("[aria-posinset='10000']");
        }"""
    )
    expect(page.get_by_text("No. 10,000")).to_be_in_viewport()
    assert get_grid_cells(page).count() < 100

    get_grid_cells(page).last.locator(".cell-action").focus()
    page.keyboard.press("Home")
    expect(page.locator(":focus b")).to_have_text("No. 1")
    expect(page.locator(":focus")).to_be_in_viewport()
    assert sorted(int(row["face_id"]) for row in export_csv(page)) == face_ids


def test_pages_fit_mobile_viewport_and_support_dark_mode(page, photo_collection, photos_by_person):
    person = photo_collection.create_classifier([photos_by_person[0][0]], name="W" * 200)
    page.set_viewport_size({"width": 340, "height": 700})
    sign_in(page)
    page.locator(".app-header").wait_for()
    for route in ("search", "people", f"people/{person['id']}", "groups", "photos", "settings"):
        page.goto(f"/#/{photo_collection.name}/{route}")
        expect(page.locator("[aria-current]")).to_have_text(route.split("/")[0].title())
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, route

    def get_background_brightness():
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    light_mode_brightness = get_background_brightness()
    page.emulate_media(color_scheme="dark")
    assert get_background_brightness() < 64 < light_mode_brightness


def test_results_reload_after_stale_cursor_error(page, create_collection):
    collection = create_collection(dimension=128)
    face_ids = collection.add_vectors(generate_faces(30, 10)[0])
    person = collection.create_classifier(face_ids=face_ids[:1])
    sign_in(page, f"{collection.name}/people/{person['id']}")
    page.get_by_label("Show non-matches").check()
    expect(page.locator(".non-match-badge").first).to_be_attached()
    assert_status(
        collection.post(f"/classifiers/{person['id']}/examples", data={"face_ids": face_ids[-10:]})
    )
    with page.expect_response(lambda response: response.status == 409):
        page.wait_for_function(
            """() => {
                scrollTo(0, document.body.scrollHeight);
                return document.querySelector("[aria-posinset='300']");
            }"""
        )
    assert sorted(int(row["face_id"]) for row in export_csv(page)) == face_ids
