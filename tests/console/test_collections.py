"""Browser tests of sign-in, collection management and jobs."""

from playwright.sync_api import expect

from harness.browser import click_button, get_grid_cells, sign_in
from harness.serving import ADMIN_KEY, assert_status


def test_sign_in_then_create_select_and_delete_collection(page, server, create_collection):
    existing_collection = create_collection()
    sign_in(page, key="not-the-key")
    expect(page.get_by_role("alert")).to_contain_text("key")
    sign_in(page, key=f" {ADMIN_KEY} ")

    click_button(page, "New collection")
    page.get_by_label("Name", exact=True).fill(existing_collection.name)
    click_button(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("exists already")
    page.get_by_label("Name", exact=True).fill("wire-2024")
    click_button(page, "Create")
    expect(page).to_have_title("wire-2024 · facesearch")
    expect(page.get_by_text("No photos yet")).to_be_visible()

    page.get_by_label("Collection", exact=True).select_option(existing_collection.name)
    page.reload()
    expect(page).to_have_title(f"{existing_collection.name} · facesearch")

    page.get_by_role("link", name="Settings").click()
    click_button(page, "Delete the collection")
    page.get_by_label("Type its name").fill("wire-2024")
    click_button(page, "Delete")
    expect(page.get_by_role("alert")).to_contain_text("not the name")
    page.get_by_label("Type its name").fill(existing_collection.name)
    click_button(page, "Delete")
    expect(page.locator(".toast")).to_contain_text("is deleted")
    assert existing_collection.get().status_code == 404

    click_button(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_focused()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_search_key_hides_write_actions_and_signs_out_when_revoked(page, server, photo_collection):
    face_id = assert_status(photo_collection.get("/faces"))["faces"][0]["id"]
    assert_status(photo_collection.patch(f"/faces/{face_id}", json={"label": "Ada"}))
    api_key = assert_status(server.client.post("/v1/keys", json={"scope": "search"}), 201)
    sign_in(page, f"{photo_collection.name}/photos", api_key["key"])
    get_grid_cells(page).first.click()
    expect(page.get_by_role("link", name="Find this person")).to_be_visible()
    expect(page.locator(".viewer-details dl")).to_contain_text("PersonAda")
    for name in ("Delete photo", "Edit details", "Choose files", "New collection"):
        expect(page.get_by_role("button", name=name)).to_have_count(0)
    assert_status(server.client.delete(f"/v1/keys/{api_key['id']}"), 204)
    page.keyboard.press("ArrowRight")
    expect(page.get_by_label("API key")).to_be_visible()


def test_running_job_shows_progress_and_can_be_cancelled(page, create_collection):
    job = {"id": 7, "kind": "import", "state": "running", "done": 1200, "total": 5000}
    job |= {"created_at": "2024-05-31T14:30:00Z", "result": None, "error": None}

    def handle_job_request(route):
        if route.request.method == "DELETE":
            job["state"] = "cancelled"
        route.fulfill(json=job)

    page.route("**/v1/jobs?*", lambda route: route.fulfill(json={"jobs": [job]}))
    page.route("**/v1/jobs/7*", handle_job_request)
    sign_in(page, f"{create_collection().name}/jobs")
    expect(page.get_by_text("1,200 of 5,000")).to_be_visible()
    click_button(page, "Cancel")
    expect(page.locator(".status-badge")).to_have_text("cancelled")
