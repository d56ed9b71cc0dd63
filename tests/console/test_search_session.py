"""Browser tests of a search's state across feedback, navigation, filters and errors."""

import re
import zipfile

from playwright.sync_api import expect

from harness.browser import (
    choose_files,
    click_button,
    dispatch_file_event,
    export_csv,
    get_grid_cells,
    get_subtitles,
    sign_in,
)
from harness.serving import assert_status


def test_feedback_keeps_the_order_and_survives_drops_and_navigation(
    page, photo_collection, photos_by_person
):
    sign_in(page, f"{photo_collection.name}/search")
    choose_files(page, "Choose a photo", photos_by_person[0][0])
    expect(page.get_by_role("heading", name="4 matches")).to_be_visible()
    expect(page.locator(".query-face")).to_contain_text("Outlined face used · quality")
    filenames = get_subtitles(page).all_inner_texts()
    get_grid_cells(page).nth(3).get_by_label("Confirm").click()
    get_grid_cells(page).nth(0).get_by_label("Reject").click()
    get_grid_cells(page).nth(2).click()
    click_button(page, "Confirm")
    expect(page.locator(".viewer-feedback [aria-pressed=true]")).to_have_text("Confirm")
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".confirmed .subtitle")).to_have_text(filenames[2:])
    expect(page.locator(".rejected .subtitle")).to_have_text(filenames[:1])
    expect(get_subtitles(page)).to_have_text(filenames)
    click_button(page, "Update results")
    expect(get_subtitles(page).filter(has_text=filenames[0])).to_have_count(0)

    dispatch_file_event(page, "drop", {"second.pgm": photos_by_person[0][6].read_bytes()})
    dispatch_file_event(page, "drop", {"notes.txt": b"not a photo"})
    expect(page.get_by_role("alert")).to_contain_text("notes.txt")
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    page.get_by_role("link", name="Search").click()
    expect(page.locator(".example-photo img")).to_have_count(2)
    expect(page.locator(".confirmed")).to_have_count(2)

    get_grid_cells(page).first.click()
    page.get_by_role("link", name="Find this person").click()
    expect(page.get_by_role("heading", name="Examples · 1")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="Examples · 2")).to_be_visible()

    (image,) = assert_status(photo_collection.get("/images", params={"q": filenames[3]}))["images"]
    assert_status(photo_collection.delete(f"/images/{image['id']}"), 204)
    page.get_by_label("One face per photo").check()
    expect(page.get_by_text("Removed 1 deleted face from the examples.")).to_be_visible()
    expect(page.locator(".confirmed .subtitle")).to_have_text([filenames[2]])


def test_filters_are_validated_exported_and_reset(page, photo_collection, photos_by_person):
    photo_collection.add_photos([photos_by_person[0][5]], metadata='{"desk": "sport"}')
    sign_in(page, f"{photo_collection.name}/search")
    choose_files(page, "Choose a photo", photos_by_person[0][0])
    page.get_by_text("Filters").click()
    page.get_by_label("Metadata value").fill("sport")
    click_button(page, "Export CSV")
    expect(page.locator(".toast")).to_contain_text("Enter the metadata field")
    expect(page.get_by_role("heading", name="Check the filters")).to_be_visible()

    page.get_by_label("Metadata field").fill("dsek")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text("Did you mean 'desk'?")
    page.get_by_label("Metadata field").fill("desk")
    assert [row["filename"] for row in export_csv(page)] == ["s1/6.pgm"]

    click_button(page, "Start over")
    choose_files(page, "Choose a photo", photos_by_person[0][0])
    expect(page.get_by_role("heading", name="5 matches")).to_be_visible()
    with page.expect_download() as download:
        click_button(page, "Download zip")
    with zipfile.ZipFile(download.value.path()) as archive:
        contents = {archive.read(name) for name in archive.namelist()}
    assert contents == {photo.read_bytes() for photo in photos_by_person[0][1:6]}


def test_phone_layout_shows_results_and_errors_use_no_api_terms(
    page, photo_collection, photos_by_person
):
    photo_collection.add_photos([photos_by_person[0][5]], label="Wolfeschlegelsteinhausen " * 4)
    page.set_viewport_size({"width": 360, "height": 640})
    sign_in(page, f"{photo_collection.name}/search")
    choose_files(page, "Choose a photo", photos_by_person[0][0])
    first_cell = get_grid_cells(page).first
    expect(first_cell).to_be_in_viewport(ratio=1)
    assert {score.bounding_box()["height"] for score in page.locator(".annotation").all()} == {18}
    initial_box = first_cell.bounding_box()
    first_cell.get_by_label("Confirm").click()
    expect(page.locator(".confirmed")).to_be_visible()
    assert first_cell.bounding_box() == initial_box
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    problem = {"code": "low_quality_face", "detail": "", "filename": "1.pgm", "reason": "too_dark"}
    page.route(
        "**/search",
        lambda route: route.fulfill(
            status=422, json=problem, content_type="application/problem+json"
        ),
    )
    click_button(page, "Update results")
    expect(page.get_by_text("The face in 1.pgm is too dark to be recognized.")).to_be_visible()

    person = photo_collection.create_classifier([photos_by_person[1][0]])
    example_path = f"/classifiers/{person['id']}/examples/{person['examples'][0]['id']}"
    assert photo_collection.delete(example_path).is_success
    page.goto(f"/#/{photo_collection.name}/people/{person['id']}")
    expect(page.locator("main")).to_contain_text("This person has no example left.")
    expect(page.locator("main")).not_to_contain_text(re.compile("classifier|`", re.IGNORECASE))
