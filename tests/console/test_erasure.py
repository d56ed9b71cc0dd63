"""Reviewing, confirming and lifting an erasure in the console."""

from PIL import Image
from playwright.sync_api import expect

from harness.browser import click_button, sign_in
from harness.serving import assert_status


def test_the_reviewed_plan_is_carried_out_and_its_block_lifted(
    page, create_collection, photos_by_person
):
    collection, person = create_collection(), photos_by_person[4]
    kept_id = collection.add_photos(person[3:6])[0]["faces"][0]["id"]
    # One mislabelled face makes the other faces with its label near misses.
    collection.add_photos(person[6:7], label="Bob")
    near_misses = collection.add_photos(photos_by_person[5][:3], label="Bob")
    near_miss_ids = [image["faces"][0]["id"] for image in near_misses]
    collection.create_classifier(person[:3], "Jane")
    sign_in(page, f"{collection.name}/people")
    page.get_by_role("link", name="Jane").click()
    click_button(page, "Erase from collection")
    planned_faces = page.get_by_label("Faces to erase").get_by_role("checkbox")
    expect(planned_faces).to_have_count(4)

    page.get_by_label(f"Face {kept_id}", exact=True).uncheck()
    page.keyboard.press("Enter")  # Must not submit the form.
    expect(page.get_by_label("Result of the erasure")).to_contain_text("Faces erased3")
    collection.add_photos(person[7:8])
    click_button(page, "Erase permanently")
    expect(page.get_by_text("nothing was erased")).to_be_visible()
    expect(planned_faces).to_have_count(5)
    expect(page.get_by_label(f"Face {kept_id}", exact=True)).not_to_be_checked()
    page.get_by_label(f"Face {near_miss_ids[0]}", exact=True).check()
    page.get_by_label("Block this person").check()
    click_button(page, "Erase permanently")
    expect(page.get_by_text("Erased 5 faces.")).to_be_visible()
    remaining_ids = [face["id"] for face in assert_status(collection.get("/faces"))["faces"]]
    assert remaining_ids == [kept_id, *near_miss_ids[1:]]

    page.get_by_role("link", name="Settings").click()
    expect(page.get_by_text("5 files · blocks Jane")).to_be_visible()
    click_button(page, "Lift the block")
    page.get_by_role("button", name="Lift", exact=True).click()
    expect(page.get_by_text("blocks Jane")).to_have_count(0)
    assert not assert_status(collection.get("/erasures"))["erasures"][0]["block_uploads"]


def test_plan_shows_shared_photos_and_running_erasure_cannot_be_cancelled(
    page, create_collection, photos_by_person, tmp_path
):
    collection, photos = create_collection(), photos_by_person[4]
    shared_photo = Image.new("L", (300, 160), 60)
    shared_photo.paste(Image.open(photos[6]), (30, 24))
    shared_photo.paste(Image.open(photos_by_person[0][1]), (180, 24))
    shared_photo.save(tmp_path / "pair.png")
    collection.add_photos([*photos[3:6], tmp_path / "pair.png"])
    person = collection.create_classifier(photos[:3], "Jane")
    sign_in(page, f"{collection.name}/people/{person['id']}")
    with page.expect_response("**/erasures") as plan_response:
        click_button(page, "Erase from collection")
    expect(page.get_by_text(f"only the collection {collection.name}.")).to_be_visible()
    checkboxes = page.get_by_label("Faces to erase").get_by_role("checkbox").all()
    assert [checkbox.get_attribute("aria-label") for checkbox in checkboxes] == [
        f"Face {face['id']}" for face in reversed(plan_response.value.json()["faces"])
    ]
    summary = page.get_by_label("Result of the erasure")
    expect(summary.locator("dd")).to_have_text(["4", "3", "1", "Jane"])
    expect(summary.get_by_role("listitem")).to_contain_text(["pair.png"])

    held_routes = []
    page.route("**/erasures", lambda route: held_routes.append(route))
    click_button(page, "Erase permanently")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    for _ in range(2):  # Browsers let a second Escape override a prevented `cancel` event.
        page.keyboard.press("Escape")
    expect(page.get_by_text("This cannot be cancelled")).to_be_visible()
    held_routes[0].continue_()
    expect(page.get_by_text("Erased 4 faces.")).to_be_visible()
    assert assert_status(collection.get())["face_count"] == 1
