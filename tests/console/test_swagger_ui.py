"""Browser test that the Swagger UI forms at /docs work with their default values."""

from harness.serving import ADMIN_KEY


def execute_operation(page, operation_id, collection, photo=None, file_field=None):
    """Submit the form of `operation_id`, with `photo` in `file_field`. Return the JSON response."""
    section = page.locator(f".opblock[id$='-{operation_id}']")
    section.locator(".opblock-summary-control").click()
    section.locator("tr[data-param-name=name] input").fill(collection.name)
    if file_field:
        row = section.locator(f"tr[data-property-name={file_field}]")
        if file_field == "examples":
            row.locator(".json-schema-form-item-add").click()
        row.locator("input[type=file]").set_input_files(photo)
    page.wait_for_timeout(400)  # Swagger UI debounces text input.
    with page.expect_response("**/v1/**") as response:
        section.locator(".execute").click()
    assert response.value.ok, response.value.text()
    section.locator(".opblock-summary-control").click()
    return response.value.json()


def test_upload_train_and_search_succeed_with_default_values(
    page, create_collection, photos_by_person
):
    collection = create_collection()
    gallery_photo, probe_photo = photos_by_person[0][:2]
    page.goto("/docs")
    page.locator(".btn.authorize").click()
    page.locator(".modal-ux input").fill(ADMIN_KEY)
    page.keyboard.press("Enter")
    page.locator(".modal-ux .btn-done").click()

    (image,) = execute_operation(page, "add_images", collection, gallery_photo, "files")["images"]
    assert (image["external_id"], image["faces"][0]["label"]) == (None, None)
    assert (
        execute_operation(page, "create_classifier", collection, probe_photo, "examples")[
            "example_count"
        ]
        == 1
    )
    for operation_id, file_field in (
        ("search_for_person", "examples"),
        ("search_by_example", "file"),
    ):
        (result,) = execute_operation(page, operation_id, collection, probe_photo, file_field)[
            "results"
        ]
        assert result["image_id"] == image["id"]
    assert execute_operation(page, "update_collection", collection)["retention_days"] is None
