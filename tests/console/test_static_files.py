"""Tests of how the server serves the console's HTML pages and assets."""

import re

import pytest

from harness.serving import assert_error_response


@pytest.fixture
def backend():
    """Override the parametrized fixture, because static files do not use the database."""


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_page_and_assets_are_public_and_same_origin(api, path):
    del api.headers["Authorization"]
    response = api.get(path)
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    asset_urls = re.findall(r'(?:src|href)="([^"]+)"', response.text)
    assert asset_urls
    for asset_url in asset_urls:
        assert re.match(r"/\w", asset_url)
        assert api.get(asset_url).headers["x-content-type-options"] == "nosniff"


def test_static_routes_do_not_mask_404_and_405_errors(api):
    assert_error_response(api.get("/v1/nothing"), 404, "route_not_found")
    assert_error_response(api.post("/v1/nothing"), 404, "route_not_found")
    assert_error_response(api.get("/console/nothing.js"), 404, "route_not_found")
    assert_error_response(api.put("/v1/collections"), 405, "method_not_allowed")
    assert_error_response(api.post("/"), 405, "method_not_allowed")
