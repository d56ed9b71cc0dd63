"""Browser tests of the People and Groups pages."""

from playwright.sync_api import expect

from harness.browser import (
    choose_files,
    click_button,
    get_grid_cells,
    get_subtitles,
    sign_in,
    wait_for_image,
)
from harness.serving import assert_status, wait_for_job, wait_until


def get_feedback(collection):
    """Return `{face_id: positive}` for the stored-face examples of the only classifier."""
    (person,) = assert_status(collection.get("/classifiers"))["classifiers"]
    return {
        example["face_id"]: example["positive"]
        for example in person["examples"]
        if example["face_id"]
    }


def test_person_is_trained_then_refined_by_keyboard_and_mouse(
    page, photo_collection, photos_by_person
):
    sign_in(page, f"{photo_collection.name}/people")
    click_button(page, "New person")
    page.get_by_label("Name", exact=True).fill("First")
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Add a photo")
    choose_files(page, "Choose photos", [photos_by_person[0][0], photos_by_person[0][6]])
    expect(page.locator(".face-box")).to_have_count(2)
    click_button(page, "Save")
    expect(page.get_by_role("heading", name="4 matches")).to_be_visible()
    (person,) = assert_status(photo_collection.get("/classifiers"))["classifiers"]
    initial_results = photo_collection.search_by_model(person["id"])

    get_grid_cells(page).first.locator(".cell-action").focus()
    page.keyboard.type("yn")
    expect(page.get_by_role("heading", name="3 matches")).to_be_visible()
    assert get_feedback(photo_collection) == {
        initial_results[0]["face_id"]: True,
        initial_results[1]["face_id"]: False,
    }
    assert page.locator(":focus .subtitle").inner_text() in [
        result["filename"] for result in initial_results[2:]
    ]
    expect(get_subtitles(page)).to_have_text(
        [result["filename"] for result in photo_collection.search_by_model(person["id"])]
    )

    page.get_by_label("Not them").get_by_role("button").click()
    expect(page.get_by_role("heading", name="4 matches")).to_be_visible()
    page.locator(".confirmed").get_by_label("Confirm").click()
    expect(page.locator(".confirmed")).to_have_count(0)
    assert get_feedback(photo_collection) == {}

    click_button(page, "Delete")
    click_button(page, "Delete")
    expect(page.get_by_text("No people yet")).to_be_visible()
    assert assert_status(photo_collection.get())["face_count"] == 7


def test_search_is_saved_with_feedback_and_person_is_erased(
    page, photo_collection, photos_by_person
):
    sign_in(page, f"{photo_collection.name}/search")
    choose_files(page, "Choose a photo", photos_by_person[1][0])
    get_grid_cells(page).first.get_by_label("Confirm").click()
    expect(page.locator(".confirmed")).to_have_count(1)
    click_button(page, "Save as a person")
    page.get_by_label("Name").fill("Second")
    click_button(page, "Save")
    expect(page.locator("h1")).to_have_text("Second")
    assert list(get_feedback(photo_collection).values()) == [True]

    click_button(page, "Erase from collection")
    expect(page.get_by_label("Faces to erase").locator(".thumbnail")).to_have_count(3)
    assert assert_status(photo_collection.get())["face_count"] == 7
    click_button(page, "Erase permanently")
    expect(page.locator(".collection-counts")).to_have_text("4 photos · 4 faces")


def list_face_ids(collection, label):
    faces = assert_status(collection.get("/faces", params={"label": label}))["faces"]
    return [face["id"] for face in faces]


def test_groups_are_named_without_deselected_faces(page, photo_collection, photos_by_person):
    photo_collection.create_classifier(photos_by_person[1][5:8], "Second")
    sign_in(page, f"{photo_collection.name}/groups")
    expect(page.get_by_text("No groups")).to_be_visible()
    click_button(page, "Group the faces")
    titles = get_grid_cells(page).locator("b")
    expect(titles).to_have_text(["Second?", "Unnamed"])
    (group,) = assert_status(photo_collection.get("/groups"))["groups"]

    get_grid_cells(page).last.click()
    page.keyboard.type("First")
    page.get_by_label(f"Face {group['face_ids'][0]}", exact=True).uncheck()
    page.get_by_label("Show the photo").first.click()
    wait_for_image(page, page.locator(".face-photo img"))
    click_button(page, "Close")
    click_button(page, "Name the group")
    expect(titles).to_have_text(["Second?"])
    assert list_face_ids(photo_collection, "First") == group["face_ids"][1:]

    get_grid_cells(page).first.click()
    expect(page.get_by_label("Name", exact=True)).to_have_value("Second")
    click_button(page, "Name the group")
    expect(page.get_by_text("Second now has 3 photos.")).to_be_visible()


def test_select_none_also_excludes_group_faces_that_are_not_shown(page, photo_collection):
    wait_for_job(photo_collection.client, photo_collection.post("/groupings"))
    listing = assert_status(photo_collection.get("/groups"))
    group = listing["groups"][0]
    del group["faces"][2:]
    page.route("**/groups?known=false*", lambda route: route.fulfill(json=listing))
    page.route("**/v1/collections/*/faces/*", lambda route: route.abort())
    sign_in(page, f"{photo_collection.name}/groups")
    get_grid_cells(page).first.click()
    page.keyboard.type("First")
    expect(page.get_by_role("button", name="Show more (2 not shown)")).to_be_visible()
    click_button(page, "Select none")
    page.get_by_role("checkbox").first.check()
    click_button(page, "Name the group")
    expect(page.locator("dialog")).to_have_count(0)
    assert list_face_ids(photo_collection, "First") == group["face_ids"][:1]


def test_person_without_examples_gets_a_message_without_ids(
    page, photo_collection, photos_by_person
):
    person = photo_collection.create_classifier(photos_by_person[0][:1], "Ann")
    sign_in(page, f"{photo_collection.name}/people/{person['id']}")
    page.get_by_label("Remove this example").click()
    expect(page.locator("main").get_by_role("alert")).to_contain_text("This person has no")


def test_people_are_searched_sorted_and_merged(page, create_collection, photos_by_person):
    collection = create_collection()
    collection.add_photos(photos_by_person[0][1:2], label="Ann")
    collection.add_photos(photos_by_person[0][2:5], label="Ann Lee")
    collection.add_photos(photos_by_person[1][1:3], label="Bob")
    names = get_grid_cells(page).locator("b")
    sign_in(page, f"{collection.name}/people")
    expect(get_subtitles(page)).to_have_text(["1 photo", "3 photos", "2 photos"])
    page.get_by_label("Sort by").select_option("Most photos")
    expect(names).to_have_text(["Ann Lee", "Bob", "Ann"])
    page.get_by_label("Search people").fill("ANN")
    expect(names).to_have_text(["Ann Lee", "Ann"])

    get_grid_cells(page).last.click()
    click_button(page, "Merge")
    page.get_by_label("Merge into").fill("lee")
    expect(page.locator("dialog option")).to_have_count(1)
    expect(page.locator("dialog option")).to_have_attribute("value", "Ann Lee")
    click_button(page, "Continue")
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("No person is named lee")
    page.get_by_label("Merge into").fill("ann lee")
    click_button(page, "Continue")
    expect(page.get_by_role("heading", name="Merge Ann into Ann Lee?")).to_be_visible()
    click_button(page, "Merge")
    expect(page.get_by_text("4 confirmed photos")).to_be_visible()

    click_button(page, "Rename")
    page.get_by_label("Name", exact=True).fill("bob")
    click_button(page, "Save")
    expect(page.get_by_role("heading", name="Merge Ann Lee into Bob?")).to_be_visible()
    click_button(page, "Cancel")

    page.get_by_role("link", name="People").click()
    click_button(page, "New person")
    page.get_by_label("Name", exact=True).fill("BOB")
    choose_files(page, "Choose photos", photos_by_person[1][5])
    expect(page.locator(".face-box")).to_have_count(1)
    click_button(page, "Save")
    expect(page.locator("h1")).to_have_text("Bob")
    people = assert_status(collection.get("/classifiers", params={"sort": "name"}))["classifiers"]
    assert [person["example_count"] for person in people] == [4, 3]


def test_suggestions_and_outliers_are_reviewed_on_a_phone(page, photo_collection, photos_by_person):
    photo_collection.add_photos(photos_by_person[0][5:9], label="Ann")
    (outlier,) = photo_collection.add_photos(photos_by_person[4][3:4], label="Ann")

    def get_person():
        return assert_status(photo_collection.get("/classifiers"))["classifiers"][0]

    page.set_viewport_size({"width": 360, "height": 720})
    sign_in(page, f"{photo_collection.name}/people/{get_person()['id']}")
    outliers = page.get_by_label("Possibly someone else")
    expect(outliers.get_by_role("listitem")).to_contain_text([outlier["filename"]])
    outliers.get_by_role("button", name="Reject").click()
    expect(outliers).to_have_count(0)
    wait_until(lambda: get_person()["suggestion_count"] == 4)
    page.reload()
    expect(get_grid_cells(page).first).to_be_in_viewport()

    click_button(page, "Review")
    checkboxes = page.get_by_label("Suggested faces").get_by_role("checkbox")
    rejected_id = int(checkboxes.first.get_attribute("aria-label").removeprefix("Face "))
    checkboxes.first.uncheck()
    click_button(page, "Confirm selected")
    expect(page.get_by_text("0 of 1 selected")).to_be_visible()
    click_button(page, "Select all")
    click_button(page, "Reject selected")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.get_by_text("7 confirmed photos")).to_be_visible()
    feedback = get_feedback(photo_collection)
    rejected_ids = {face_id for face_id, is_positive in feedback.items() if not is_positive}
    assert rejected_ids == {rejected_id, outlier["faces"][0]["id"]}
