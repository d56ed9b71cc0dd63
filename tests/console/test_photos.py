"""Browser tests of the Photos page's filters, face names and editable details."""

import re

from playwright.sync_api import expect

from harness.browser import click_button, get_grid_cells, get_subtitles, sign_in, wait_for_image
from harness.serving import assert_status, make_group_photo, wait_until


def test_photos_are_filtered_sorted_and_edited(page, photo_collection, photos_by_person):
    (image,) = photo_collection.add_photos(
        [make_group_photo(photos_by_person[0][5], photos_by_person[2][0])],
        taken_at="2024-05-31",
        metadata='{"caption": "Gala\\nnight", "frame": 7, "tags": ["a"], "desk": "sport"}',
    )
    image_path = f"/images/{image['id']}"
    right_face = max(image["faces"], key=lambda face: face["box"]["x"])
    assert_status(photo_collection.patch(f"/faces/{right_face['id']}", json={"label": "Third"}))
    person = photo_collection.create_classifier(photos_by_person[0][6:], name="First")

    def get_faces():
        return assert_status(photo_collection.get(image_path))["faces"]

    wait_until(lambda: any(face["suggestion"] for face in get_faces()))
    sign_in(page, f"{photo_collection.name}/photos")
    expect(page.locator(".photo-count")).to_have_text("8 photos")
    page.get_by_label("Sort by").select_option("File name, Z to A")
    expect(get_subtitles(page).first).to_have_text("s2/4.pgm")
    for label, value in {"Text": "GALA", "Person": "third", "Taken from": "2024-05-31"}.items():
        click_button(page, "Clear")
        expect(get_grid_cells(page)).to_have_count(8)
        page.get_by_label(label).fill(value)
        page.get_by_label(label).blur()
        expect(get_subtitles(page)).to_have_text([image["filename"]])

    get_grid_cells(page).click()
    expect(page.locator(".face-name")).to_have_count(2)
    assert set(page.locator(".face-name").all_inner_texts()) == {"First?", "Third"}
    click_button(page, "First?")
    click_button(page, "Accept the suggestion")
    expect(page.locator(".face-box[aria-pressed=true]")).to_have_text("First")
    assert {face["label"] for face in get_faces()} == {person["name"], "Third"}

    click_button(page, "Edit details")
    page.get_by_label("Taken", exact=True).fill("2024-06-01")
    page.locator("input[value='7']").fill("8")
    click_button(page, "Remove desk")
    click_button(page, "Add a field")
    page.get_by_label("Value").last.fill("007")
    click_button(page, "Save")
    expect(page.get_by_text("The value “007” needs a field name.")).to_be_visible()
    page.get_by_label("Field", exact=True).last.fill("bib")
    click_button(page, "Save")
    expect(page.locator(".viewer-details dl")).to_contain_text("bib007")
    image = assert_status(photo_collection.get(image_path))
    assert image["taken_at"] == "2024-06-01"
    assert image["metadata"] == {"caption": "Gala\nnight", "frame": 8, "tags": ["a"], "bib": "007"}


def test_thumbnail_with_an_expired_url_is_renewed(page, photo_collection):
    def expire_urls(route):
        route.fulfill(body=re.sub(r"expires=\d+", "expires=1", route.fetch().text()))

    page.route("**/images?*", expire_urls)
    with page.expect_response(lambda response: response.status == 403):
        sign_in(page, f"{photo_collection.name}/photos")
    thumbnail = get_grid_cells(page).first.locator("img")
    wait_for_image(page, thumbnail)
    expect(thumbnail).to_be_visible()
