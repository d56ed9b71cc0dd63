import os
from itertools import count

import pytest
from playwright.sync_api import expect

from harness.browser import find_chromium, launch_chromium
from harness.serving import CollectionApi, run_server

TIMEOUT_MS = 30_000


@pytest.fixture(scope="session")
def chromium_executable():
    """Provide Chromium's path. Without Chromium, tests fail in CI and are skipped elsewhere."""
    executable = find_chromium()
    if not executable:
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip("chromium is not on PATH")
    return executable


# Module scope: Playwright's event loop occupies this thread, and other tests need to run their own.
@pytest.fixture(scope="module")
def browser(chromium_executable):
    expect.set_options(timeout=TIMEOUT_MS)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def server(chromium_executable, tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("console")) as server:
        yield server


@pytest.fixture(scope="session")
def create_collection(server):
    """Provide a factory of collections with unique names."""
    counter = count()
    return lambda **fields: CollectionApi.create(server.client, f"c{next(counter)}", **fields)


@pytest.fixture
def photo_collection(create_collection, photos_by_person):
    """Provide a collection with photos 2-5 of person s1 and photos 2-4 of person s2."""
    collection = create_collection()
    collection.add_photos(photos_by_person[0][1:5] + photos_by_person[1][1:4])
    return collection


@pytest.fixture
def page(browser, server):
    """Provide a page that fails the test on a script error, CSP violation or external request."""
    page = browser.new_page(base_url=server.url, reduced_motion="reduce")
    page.set_default_timeout(TIMEOUT_MS)
    page_errors, log_messages, request_urls = [], [], []
    page.on("pageerror", lambda error: page_errors.append(error.stack))
    page.on("console", lambda message: log_messages.append(message.text))
    page.on("request", lambda request: request_urls.append(request.url))
    yield page
    page.close()
    assert not page_errors
    assert not [text for text in log_messages if "Content Security Policy" in text]
    assert not [url for url in request_urls if not url.startswith((server.url, "data:", "blob:"))]
