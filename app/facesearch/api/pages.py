"""Serves the console, the guest page and the API reference. None loads from another host."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_CONSOLE_DIRECTORY = Path(__file__).parents[1] / "console"
_BASE_CSP = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
# `trusted-types 'none'` makes the browser reject any assignment of a string as HTML.
_CONSOLE_CSP = (
    f"{_BASE_CSP}; style-src 'self'; img-src 'self' data:; frame-src 'self'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_DOCS_CSP = f"{_BASE_CSP}; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
# The file names have no version, so browsers must revalidate their cached copies.
_COMMON_HEADERS = {
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _StaticFilesWithHeaders(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_build_headers(_CONSOLE_CSP))
        return response


def add_pages(app: FastAPI) -> None:
    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def get_console_page() -> Response:
        return FileResponse(_CONSOLE_DIRECTORY / "index.html", headers=_build_headers(_CONSOLE_CSP))

    @app.api_route("/find", methods=["GET", "HEAD"], include_in_schema=False)
    async def get_guest_page() -> Response:
        return FileResponse(_CONSOLE_DIRECTORY / "find.html", headers=_build_headers(_CONSOLE_CSP))

    @app.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
    async def get_docs_page() -> Response:
        return FileResponse(_CONSOLE_DIRECTORY / "docs.html", headers=_build_headers(_DOCS_CSP))

    app.mount("/console", _StaticFilesWithHeaders(directory=_CONSOLE_DIRECTORY))
    app.mount("/swagger", _StaticFilesWithHeaders(packages=[("fastapi_offline", "static")]))


def _build_headers(content_security_policy: str) -> dict[str, str]:
    return {**_COMMON_HEADERS, "Content-Security-Policy": content_security_policy}
