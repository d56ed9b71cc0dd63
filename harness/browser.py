"""Playwright helpers that launch Chromium and perform user actions in the console."""

import base64
import csv
import io
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from harness.serving import ADMIN_KEY

_DISPATCH_FILE_EVENT_SCRIPT = """([type, files]) => {
    const transfer = new DataTransfer();
    for (const [name, base64] of files) {
        const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
        transfer.items.add(new File([bytes], name));
    }
    const event = type === "drop"
        ? new DragEvent(type, {dataTransfer: transfer, bubbles: true, cancelable: true})
        : new ClipboardEvent(type, {clipboardData: transfer, bubbles: true, cancelable: true});
    (document.querySelector("dialog") ?? document.querySelector("main")).dispatchEvent(event);
}"""


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=find_chromium(), args=flags)


def sign_in(page, route="", key=ADMIN_KEY):
    page.goto(f"/#/{route}")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def click_button(page, name):
    """Click the button labelled `name`, within the topmost dialog if one is open."""
    container = page.locator("dialog").last if page.locator("dialog[open]").count() else page
    container.get_by_role("button", name=name, exact=True).click()


def choose_files(page, button_name, files):
    with page.expect_file_chooser() as chooser:
        click_button(page, button_name)
    chooser.value.set_files(files)


def dispatch_file_event(page, event_type, content_by_filename):
    """Simulate dropping or pasting files. `event_type` is "drop" or "paste"."""
    encoded_files = [
        [filename, base64.b64encode(content).decode()]
        for filename, content in content_by_filename.items()
    ]
    page.locator("main h1").first.wait_for()
    page.evaluate(_DISPATCH_FILE_EVENT_SCRIPT, [event_type, encoded_files])


def get_grid_cells(page):
    return page.locator(".grid-cell")


def get_subtitles(page):
    """Return a locator for the grid cells' subtitles, which are filenames for photos."""
    return page.locator(".grid-cell .subtitle")


def export_csv(page):
    """Download the search results as CSV and return the rows as dicts."""
    with page.expect_download() as download:
        click_button(page, "Export CSV")
    text = download.value.path().read_bytes().decode()
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:], newline="")))


def wait_for_image(page, image):
    """Wait until the browser has decoded the <img> that the `image` locator selects."""
    page.wait_for_function("(image) => image.naturalWidth > 0", arg=image.element_handle())
